"""usage: python -X perf hot.py CPU_SECONDS"""

import os
import sys
import time


def hot_a(n, x):
    for _ in range(n):
        x = (x * 75 + 74) % 65537
    return x


def hot_b(n, x):
    for _ in range(n):
        x = (x * 75 + 73) % 65537
    return x


def driver(seconds):
    end, x = time.process_time() + seconds, 1
    while time.process_time() < end:
        x = hot_b(30000, hot_a(90000, x))


print("START", os.getpid(), flush=True)
driver(float(sys.argv[1]))
