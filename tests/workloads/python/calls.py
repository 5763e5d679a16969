"""Calls short functions in each way that the interpreter has, in threads and in a forked child.

usage: python calls.py CPU_SECONDS

Every line that calls a function names it, so a caller's line says who its callee may be. It starts
at a line of input.
"""

import os
import sys
import threading
import time


def leaf(x):
    return x + 1


def größe(x):
    return leaf(x) * 2


def 函数(x):
    return größe(x) - 1


def by_key(x):
    return -leaf(x)


def produce(count):
    for x in range(count):
        yield leaf(x)


def relay(count):
    yield from produce(count)


def refuse(x):
    raise ValueError(leaf(x))


class Point:
    def __init__(self, x):
        self.x = leaf(x)

    @property
    def norm(self):
        return leaf(self.x)


def descend(depth):
    return descend(depth - 1) if depth else leaf(depth)


def plain():
    for x in range(200):
        函数(x)
    descend(150)


def through_c():
    sorted(range(200), key=by_key)


def generators():
    for x in relay(100):
        Point(x)  # __init__
    sum(produce(100))


def objects():
    for x in range(100):
        try:
            refuse(Point(x).norm)  # __init__
        except ValueError:
            pass


def without_the_lock(zero):
    os.read(zero, 1 << 20)


def drive(seconds):
    zero, end = os.open("/dev/zero", os.O_RDONLY), time.thread_time() + seconds
    while time.thread_time() < end:
        plain()
        through_c()
        generators()
        objects()
        without_the_lock(zero)


def main(seconds):
    print("START", os.getpid(), flush=True)
    sys.stdin.readline()
    # The sampler must find each busy thread's state among the others.
    done = threading.Event()
    idle = [threading.Thread(target=done.wait) for _ in range(150)]
    busy = threading.Thread(target=drive, args=(seconds / 4,))
    if os.fork() == 0:
        drive(seconds / 4)
        os._exit(0)
    for thread in [busy, *idle]:
        thread.start()
    drive(seconds / 2)
    busy.join()
    done.set()
    os.wait()


main(float(sys.argv[1]))
