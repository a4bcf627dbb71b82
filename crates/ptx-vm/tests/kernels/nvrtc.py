"""Rebuilds the PTX that comes from NVRTC: `python3 nvrtc.py PATH/TO/libnvrtc.so.13`.

The library is in NVIDIA's `nvidia-cuda-nvrtc` wheel. Its folder must be on LD_LIBRARY_PATH.
"""

import ctypes
import sys
from pathlib import Path


def compile_to_ptx(library: str, source: bytes, name: bytes, *flags: bytes) -> bytes:
    nvrtc = ctypes.CDLL(library)

    def call(function: str, *arguments: object) -> None:
        if status := getattr(nvrtc, function)(*arguments):
            sys.exit(f"{function} failed with status {status}")

    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    options = (ctypes.c_char_p * len(flags))(*flags)
    call("nvrtcCreateProgram", ctypes.byref(program), source, name, 0, None, None)
    call("nvrtcCompileProgram", program, len(options), options)
    call("nvrtcGetPTXSize", program, ctypes.byref(size))
    ptx = ctypes.create_string_buffer(size.value)
    call("nvrtcGetPTX", program, ptx)
    return ptx.value


if __name__ == "__main__":
    here = Path(__file__).parent
    header = (here / "common.cuh").read_bytes()
    text = (here / "parallel.cu").read_bytes().replace(b'#include "common.cuh"', header)
    flags = (b"-arch=compute_80", b"--use_fast_math")
    ptx = compile_to_ptx(sys.argv[1], text, b"parallel.cu", *flags)
    (here / "parallel_nvrtc.ptx").write_bytes(ptx)

    bench = here / "../../benches/kernels"
    text = (bench / "kernels.cuh").read_bytes()
    ptx = compile_to_ptx(sys.argv[1], text, b"kernels.cu", b"-arch=compute_75")
    (bench / "kernels_nvrtc.ptx").write_bytes(ptx)
