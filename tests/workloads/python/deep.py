"""usage: python -X perf deep.py CPU_SECONDS"""

import sys
import time


def descend(calls: int, end: float) -> None:
    if calls > 1:
        descend(calls - 1, end)
    while time.process_time() < end:
        sum(range(100_000))


def owner() -> None:
    descend(100, time.process_time() + float(sys.argv[1]))


owner()
