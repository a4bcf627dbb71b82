"""Prints how long fastsafetensors takes to load a checkpoint into new memory on the CPU."""

import json
import os
import statistics
import sys
import time

from fastsafetensors import fastsafe_open

ROUNDS = 5


def load_nanoseconds(path: str) -> int:
    """Freeing the tensors is timed too, as on the other sides."""
    started = time.perf_counter_ns()
    with fastsafe_open(path, device="cpu", nogds=True) as checkpoint:
        tensors = [checkpoint.get_tensor(name) for name in checkpoint.keys()]
    if tensors[-1][-1] == 0:
        raise ValueError("the last tensor was not read")
    del tensors, checkpoint
    return time.perf_counter_ns() - started


if __name__ == "__main__":
    # It would otherwise bypass the page cache, which the other sides read from.
    os.environ["FASTSAFETENSORS_ODIRECT"] = "0"
    median = statistics.median(load_nanoseconds(sys.argv[1]) for _ in range(ROUNDS))
    print(json.dumps({"id": "load_weights/fastsafetensors", "nanoseconds": median}))
