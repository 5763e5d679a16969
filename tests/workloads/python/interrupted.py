"""Spins below 50 different functions, for as many seconds as each line of input says.

It then prints the percentage by which interruptions have lengthened its loop.
"""

import os
import sys
import time

DEPTH = 50
# A turn of the loop only reads the clock.
LONGEST_TURN = 2e-6


def level0(seconds):
    clock, lost = time.perf_counter, 0.0
    start = last = clock()
    while last < start + seconds:
        now = clock()
        if now - last > LONGEST_TURN:
            lost += now - last
        last = now
    return 100 * lost / (last - start - lost)


for level in range(1, DEPTH):
    exec(f"def level{level}(seconds): return level{level - 1}(seconds)")  # noqa: S102
for number, line in enumerate(sys.stdin):
    share = globals()[f"level{DEPTH - 1}"](float(line))
    # A profiler's first sample in a system call has a cost of its own, which belongs in its warm-up.
    for _ in range(64):
        os.urandom(1 << 20)
    print("LOST", number, share, flush=True)
