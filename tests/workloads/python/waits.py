"""usage: python waits.py ROUNDS. After a line of input, it waits, and prints each function's microseconds off the CPU."""

import os
import sys
import threading
import time


def long_waits():
    time.sleep(0.06)


def short_waits():
    for _ in range(60):
        time.sleep(0.001)


def one_very_long_wait():
    time.sleep(2.2)


def off_cpu(function):
    start = time.monotonic_ns() - time.thread_time_ns()
    function()
    return (time.monotonic_ns() - time.thread_time_ns() - start) // 1000


def stuck():
    threading.Event().wait()


threading.Thread(target=stuck, daemon=True).start()
print("START", os.getpid(), flush=True)
input()
totals = {long_waits: 0, short_waits: 0}
for _ in range(int(sys.argv[1])):
    for function in totals:
        totals[function] += off_cpu(function)
totals[one_very_long_wait] = off_cpu(one_very_long_wait)
print("WAITED", *(f"{it.__name__}={total}" for it, total in totals.items()), flush=True)
input()
