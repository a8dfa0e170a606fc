"""Prints the GB/s at which PyTorch reads the memory of the device that is its argument: the best of some passes."""

import sys
import time

import torch

_BYTES, _SUMS, _PASSES = 2**31, 10, 5


def read_gbps(device):
    numbers = torch.ones(_BYTES // 4, dtype=torch.float32, device=device)
    seconds = []
    for _ in range(_PASSES):
        start = time.perf_counter()
        # To ask for the value waits until the device has finished.
        sum(numbers.sum() for _ in range(_SUMS)).item()
        seconds.append(time.perf_counter() - start)
    return _BYTES * _SUMS / min(seconds) / 1e9


if __name__ == "__main__":
    print(read_gbps(sys.argv[1]))
