"""Spins below 50 different functions, for as many seconds as each line of input says.

It then prints the percentage by which interruptions have lengthened its loop.
"""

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
    print("LOST", number, globals()[f"level{DEPTH - 1}"](float(line)), flush=True)
