"""Makes, runs and drops functions, whose memory is then reused.

usage: python churn.py GENERATIONS CPU_MILLISECONDS_EACH

One generation differs from the last in one thing: its name, its file or a line. The thread's
name gives all three, so each sample says what its frames must be. It starts at a line of input.
"""

import gc
import os
import sys
import threading
import time

SOURCE = """\
class Job{name:03}:
    def run{method:03}(self, clock, end):{blank_lines}
        while clock() < end: sum(range(300))
        {padding}
"""


def work(generations, seconds):
    comm = os.open(f"/proc/self/task/{threading.get_native_id()}/comm", os.O_WRONLY)
    numbers = [0, 0, 0, 0]
    for generation in range(generations):
        numbers[generation // 10 % 4] += 1
        name, method, file, line = (number % 100 for number in numbers)
        os.write(comm, f"g {name} {method} {file} {line}".encode())
        source = SOURCE.format(name=name, method=method, blank_lines="\n" * line, padding="end = 0; " * 40)
        scope: dict = {}
        exec(compile(source, f"<made {file:03}>", "exec"), scope)  # noqa: S102
        job = scope[f"Job{name:03}"]()
        getattr(job, f"run{method:03}")(time.thread_time, time.thread_time() + seconds)
        del job, scope
        gc.collect(1)


print("START", os.getpid(), flush=True)
sys.stdin.readline()
gc.disable()
worker = threading.Thread(target=work, args=(int(sys.argv[1]), float(sys.argv[2]) / 1000))
worker.start()
worker.join()
