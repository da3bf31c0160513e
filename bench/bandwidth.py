#!/usr/bin/env python3
"""Measure how fast this machine's threads read memory, which bounds decoding on the CPU.

Each thread finds the largest of its own array of integers, with NumPy's vector code. The arrays
are far larger than any cache. It prints the median pass and the best, in GB/s.
"""

import argparse
import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

BYTES = 4 << 30
PASSES = 15


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-t", "--threads", type=int, default=len(os.sched_getaffinity(0)))
    threads = parser.parse_args().threads
    if threads < 1:
        parser.error("it takes at least one thread")
    speeds = []
    with ThreadPoolExecutor(threads) as pool:
        arrays = list(pool.map(lambda _: np.ones(BYTES // 4 // threads, np.int32), range(threads)))
        for _ in range(PASSES):
            start = time.perf_counter()
            list(pool.map(np.max, arrays))
            speeds.append(BYTES / (time.perf_counter() - start) / 1e9)
    print(f"{threads} threads read {statistics.median(speeds):.1f} GB/s, at best {max(speeds):.1f}")


if __name__ == "__main__":
    main()
