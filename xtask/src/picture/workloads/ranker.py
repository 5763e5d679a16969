"""A service that spends its time ranking documents."""

import time


def score(document: int) -> int:
    total = document
    for term in range(300):
        total = (total * 75 + term) % 65537
    return total


def rank() -> list[int]:
    return sorted(range(200), key=score)


while True:
    rank()
    time.sleep(0.015)
