"""Runs a kernel through NVIDIA's cuda-bindings, on whichever driver is loaded.

Usage: add.py KERNELS.ptx [--forget-to-wait]
"""

import ctypes
import sys
from pathlib import Path
from typing import Any

from cuda.bindings import driver as cu

COUNT = 1000
BLOCK = 256
AMOUNT = 5


def check(reply: tuple[Any, ...]) -> Any:
    """Returns the result of a driver call, if it has one."""
    status, *results = reply
    if status != cu.CUresult.CUDA_SUCCESS:
        raise RuntimeError(cu.cuGetErrorName(status)[1].decode())
    return results[0] if results else None


def add_on_device(ptx: bytes, values: list[int], waits: bool) -> list[int]:
    """Uploads on one stream, then adds and downloads on another."""
    size = len(values) * ctypes.sizeof(ctypes.c_uint32)
    module = check(cu.cuModuleLoadData(ptx + b"\0"))
    kernel = check(cu.cuModuleGetFunction(module, b"add"))
    upload, compute = (check(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING)) for _ in range(2))
    uploaded = check(cu.cuEventCreate(0))
    source, target = (check(cu.cuMemAlloc(size)) for _ in range(2))
    pinned = check(cu.cuMemAllocHost(size))
    host = (ctypes.c_uint32 * len(values)).from_address(pinned)

    host[:] = [*values]
    check(cu.cuMemcpyHtoDAsync(source, pinned, size, upload))
    check(cu.cuEventRecord(uploaded, upload))
    if waits:
        check(cu.cuStreamWaitEvent(compute, uploaded, 0))
    arguments = ((target, source, AMOUNT, len(values)), (None, None, ctypes.c_uint32, ctypes.c_uint32))
    blocks = -(-len(values) // BLOCK)
    check(cu.cuLaunchKernel(kernel, blocks, 1, 1, BLOCK, 1, 1, 0, compute, arguments, 0))
    check(cu.cuMemcpyDtoHAsync(pinned, target, size, compute))
    check(cu.cuStreamSynchronize(compute))
    sums = list(host)

    check(cu.cuMemFreeHost(pinned))
    for buffer in (source, target):
        check(cu.cuMemFree(buffer))
    for stream in (upload, compute):
        check(cu.cuStreamDestroy(stream))
    check(cu.cuEventDestroy(uploaded))
    check(cu.cuModuleUnload(module))
    return sums


def main() -> None:
    check(cu.cuInit(0))
    device = check(cu.cuDeviceGet(0))
    name = check(cu.cuDeviceGetName(64, device)).split(b"\0")[0].decode()
    check(cu.cuCtxSetCurrent(check(cu.cuDevicePrimaryCtxRetain(device))))
    sums = add_on_device(Path(sys.argv[1]).read_bytes(), list(range(COUNT)), "--forget-to-wait" not in sys.argv)
    check(cu.cuDevicePrimaryCtxRelease(device))
    if sums != list(range(AMOUNT, AMOUNT + COUNT)):
        sys.exit(f"wrong sums on {name}: {sums[:8]}...")
    print(f"cuda-bindings added {COUNT} numbers correctly on {name}")


if __name__ == "__main__":
    main()
