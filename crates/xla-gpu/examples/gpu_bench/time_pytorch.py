"""Times gpu_bench's plan through PyTorch. The arguments are a device's number and the plan as JSON."""

from __future__ import annotations

import faulthandler
import json
import sys
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

# A hang here must not cost gpu_bench its own figures.
TIME_LIMIT_SECONDS = 90
# As many as the infeed holds. Without a bound, the loader's pinned memory could grow to all items.
MAX_COPIES_QUEUED = 16


class Repeated(Dataset[torch.Tensor]):
    """One batch many times. It is in shared memory, so a worker passes it on without a copy."""

    def __init__(self, batch: torch.Tensor, count: int) -> None:
        self.batch = batch.share_memory_()
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.batch


def best_seconds(queue: Callable[[], object], count: int, rounds: int, includes_wait: bool) -> float:
    stream = torch.cuda.current_stream()
    stream.synchronize()
    times = []
    for _ in range(rounds):
        started = time.perf_counter()
        for _ in range(count):
            queue()
        queued = time.perf_counter()
        stream.synchronize()
        times.append((time.perf_counter() if includes_wait else queued) - started)
    return min(times) / count


def make_operations(device: torch.device, plan: dict[str, Any]) -> dict[str, Callable[[], object]]:
    x, y, z = (torch.zeros(1, dtype=torch.uint8, device=device) for _ in range(3))
    pageable = torch.ones(plan["copy_bytes"], dtype=torch.uint8)
    pinned, data = pageable.pin_memory(), pageable.to(device)
    allocation_bytes = plan["allocation_bytes"]

    # A kernel is loaded when it first runs, which must not be during the capture.
    torch.add(x, y, out=z)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(plan["graph_kernels"]):
            torch.add(x, y, out=z)

    return {
        "launch": lambda: torch.add(x, y, out=z),
        "allocate_and_free": lambda: torch.empty(allocation_bytes, dtype=torch.uint8, device=device),
        "replay": graph.replay,
        "pinned_upload": lambda: data.copy_(pinned, non_blocking=True),
        "pinned_download": lambda: pinned.copy_(data, non_blocking=True),
        "pageable_upload": lambda: data.copy_(pageable, non_blocking=True),
        "pageable_download": lambda: pageable.copy_(data),
    }


def loader_seconds(device: torch.device, batches: Repeated, workers: int) -> float:
    loader = DataLoader(
        batches, batch_size=None, pin_memory=True, num_workers=workers, persistent_workers=workers > 0
    )

    def upload_all() -> None:
        copies: deque[torch.cuda.Event] = deque()
        for batch in loader:
            batch.to(device, non_blocking=True)
            copies.append(torch.cuda.current_stream().record_event())
            if len(copies) == MAX_COPIES_QUEUED:
                copies.popleft().synchronize()

    return best_seconds(upload_all, count=1, rounds=2, includes_wait=True) / len(batches)


def main() -> None:
    faulthandler.dump_traceback_later(TIME_LIMIT_SECONDS, exit=True)
    if not torch.cuda.is_available():
        raise RuntimeError(f"torch {torch.__version__} finds no CUDA device")
    device, plan = torch.device("cuda", int(sys.argv[1])), json.loads(sys.argv[2])
    torch.cuda.set_device(device)
    with torch.cuda.stream(torch.cuda.Stream(device)):
        operations = make_operations(device, plan)
        seconds = {
            trial["key"]: best_seconds(
                operations[trial["operation"]], trial["count"], trial["rounds"], trial["includes_wait"]
            )
            for trial in plan["trials"]
        }
        batches = Repeated(torch.ones(plan["copy_bytes"], dtype=torch.uint8), plan["items"])
        # With a worker, a thread of the loader's does the pinning. Without, the caller does.
        seconds["loader"] = min(loader_seconds(device, batches, workers) for workers in (0, 1))
    print(json.dumps({"version": torch.__version__, "seconds": seconds}))


if __name__ == "__main__":
    main()
