"""A process that stores numbered models and prints each one that was acknowledged.

python -m tests.store.writer URL FIRST COUNT
"""

import sys

from trellisd.hmm import HMM
from trellisd.store import ModelStore


def numbered_model(number):
    return HMM([f"state {number}"], [[1]], [1])


if __name__ == "__main__":
    store, first, count = ModelStore(sys.argv[1], timeout=60), *map(int, sys.argv[2:])
    for number in range(first, first + count):
        store.put("shared", numbered_model(number))
        print(number, flush=True)
