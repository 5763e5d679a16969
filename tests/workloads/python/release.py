"""usage: python release.py FACTOR. `price` does FACTOR times its usual work."""

import os
import sys


def parse(x):
    for _ in range(3000):
        x = (x * 75 + 74) % 65537
    return x


def price(x):
    for _ in range(2000 * int(sys.argv[1])):
        x = (x * 75 + 73) % 65537
    return x


def render(x):
    for _ in range(4000):
        x = (x * 75 + 72) % 65537
    return x


print("START", os.getpid(), flush=True)
for turn in range(1_000_000):
    render(price(parse(turn)))
