"""Trades DLPack tensors with NumPy in both directions, through the `numpy_bridge` example.

Usage: check_dlpack.py LIBRARY (needs the package numpy)
"""

import ctypes
import itertools
import sys
import time
from collections.abc import Callable
from ctypes import c_bool, c_char_p, c_size_t, c_void_p, py_object
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]

DTYPES = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "?"]
SHAPES = [(), (7,), (2, 1, 3), (3, 0)]
CPU = (1, 0)
# A capsule keeps a pointer to its name, so these must stay alive. The key is "legacy".
FRESH = {False: b"dltensor_versioned", True: b"dltensor"}
USED = {False: b"used_dltensor_versioned", True: b"used_dltensor"}

python = ctypes.pythonapi
python.PyCapsule_New.argtypes = [c_void_p, c_char_p, c_void_p]
python.PyCapsule_New.restype = py_object
python.PyCapsule_GetPointer.argtypes = [py_object, c_char_p]
python.PyCapsule_GetPointer.restype = c_void_p
python.PyCapsule_SetName.argtypes = [py_object, c_char_p]


class Refused(Exception):
    """The library gave null."""


class Exported:
    """Offers one of the library's tensors to `np.from_dlpack`."""

    def __init__(self, pointer: int, legacy: bool) -> None:
        self.capsule = python.PyCapsule_New(pointer, FRESH[legacy], None)

    def __dlpack__(self, **_: object) -> Any:
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return CPU


class Bridge:
    """The library, with arrays in place of pointers."""

    def __init__(self, path: str, pinned: bool, legacy: bool) -> None:
        self.pinned, self.legacy = pinned, legacy
        self.library = ctypes.CDLL(path)
        self.library.count.argtypes = [c_size_t, c_size_t, c_bool, c_bool]
        self.library.reverse.argtypes = [c_void_p, c_bool, c_bool]
        self.library.count.restype = self.library.reverse.restype = c_void_p
        self.library.last_error.restype = c_char_p
        self.library.live_buffers.restype = c_size_t

    def count(self, rows: int, columns: int) -> Array:
        return self.receive(self.library.count(rows, columns, self.pinned, self.legacy))

    def reverse(self, array: Array) -> Array:
        capsule = array.__dlpack__(max_version=None if self.legacy else (1, 0))
        pointer = python.PyCapsule_GetPointer(capsule, FRESH[self.legacy])
        python.PyCapsule_SetName(capsule, USED[self.legacy])
        return self.receive(self.library.reverse(pointer, self.pinned, self.legacy))

    def receive(self, pointer: int | None) -> Array:
        if pointer is None:
            raise Refused(self.library.last_error().decode())
        return np.from_dlpack(Exported(pointer, self.legacy))


def require(holds: bool, what: str) -> None:
    if not holds:
        sys.exit(f"failed: {what}")


def require_soon(condition: Callable[[], bool], what: str) -> None:
    """A deleter may run on one of the library's threads."""
    deadline = time.monotonic() + 10
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.001)
    require(condition(), what)


def check_export(bridge: Bridge) -> None:
    array = bridge.count(300, 400)
    expected = np.arange(120_000, dtype="f4").reshape(300, 400)
    np.testing.assert_array_equal(array, expected, strict=True)
    require(bridge.library.live_buffers() == 1, "the array keeps its buffer")
    del array
    require(bridge.library.live_buffers() == 0, "NumPy's deleter call frees the buffer")


def check_round_trip(bridge: Bridge, dtype: str, shape: tuple[int, ...], writable: bool) -> None:
    array = np.random.default_rng(0).integers(0, 2 if dtype == "?" else 99, shape).astype(dtype)
    array.flags.writeable = writable
    before, references = array.copy(), sys.getrefcount(array)
    result = bridge.reverse(array)
    np.testing.assert_array_equal(result, before.ravel()[::-1].reshape(shape), strict=True)
    np.testing.assert_array_equal(array, result if writable else before)
    if writable:
        require(array.size == 0 or np.shares_memory(array, result), "nothing was copied")
        require(sys.getrefcount(array) == references + 1, "the buffer keeps NumPy's array")
    del result
    require_soon(lambda: sys.getrefcount(array) == references, "NumPy's deleter ran once")


def check_refusal(bridge: Bridge, array: Array, words: str) -> None:
    references = sys.getrefcount(array)
    try:
        bridge.reverse(array)
    except Refused as refusal:
        require(words in str(refusal), f"{refusal} should say {words!r}")
    else:
        require(False, f"refusing {words}")
    require(sys.getrefcount(array) == references, "a refused tensor is deleted once")


def main(path: str) -> None:
    trips = 0
    for pinned, legacy in itertools.product([False, True], repeat=2):
        bridge = Bridge(path, pinned, legacy)
        check_export(bridge)
        writability = [True] if legacy else [True, False]
        for dtype, shape, writable in itertools.product(DTYPES, SHAPES, writability):
            check_round_trip(bridge, dtype, shape, writable)
            trips += 1
        check_refusal(bridge, np.ones((2, 3), "f4").T, "strides [1, 3]")
        check_refusal(bridge, np.ones(4, "i2")[::-1], "strides [-1]")
        check_refusal(bridge, np.ones(2, "c8"), "complex64")
        require(bridge.library.live_buffers() == 0, "no buffer is left")
    print(f"DLPack: {trips} round trips agree with NumPy {np.__version__}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
