"""Checks that NumPy and safetensors read back what the `write_samples` example wrote.

Usage: check_readback.py DIRECTORY (needs the packages numpy and safetensors)
"""

import math
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import numpy.typing as npt
import safetensors

Array = npt.NDArray[np.generic]

# For each element type, its dtype in NumPy (V is opaque bytes) and in safetensors.
DTYPES: dict[str, tuple[str, str | None]] = {
    "pred": ("?", "BOOL"),
    **{f"s{8 * size}": (f"<i{size}", f"I{8 * size}") for size in (1, 2, 4, 8)},
    **{f"u{8 * size}": (f"<u{size}", f"U{8 * size}") for size in (1, 2, 4, 8)},
    **{f"f{8 * size}": (f"<f{size}", f"F{8 * size}") for size in (2, 4, 8)},
    "bf16": ("V2", "BF16"),
    "c64": ("<c8", "C64"),
    "c128": ("<c16", None),
    "f8e3m4": ("V1", None),
    "f8e4m3": ("V1", None),
    "f8e4m3b11fnuz": ("V1", None),
    "f8e4m3fn": ("V1", "F8_E4M3"),
    "f8e4m3fnuz": ("V1", "F8_E4M3FNUZ"),
    "f8e5m2": ("V1", "F8_E5M2"),
    "f8e5m2fnuz": ("V1", "F8_E5M2FNUZ"),
    "f8e8m0fnu": ("V1", "F8_E8M0"),
}


def element_type(name: str) -> str:
    return name.partition("[")[0]


def expected(name: str) -> Array:
    """The array that a name such as `f32[2,3]{1,0}` stands for."""
    dims = [int(dim) for dim in re.findall(r"\d+", name[name.index("[") : name.index("]")])]
    dtype = np.dtype(DTYPES[element_type(name)][0])
    modulus = 2 if dtype.kind == "b" else 251
    data = bytes(index % modulus for index in range(math.prod(dims) * dtype.itemsize))
    return np.frombuffer(data, dtype).reshape(dims)


def matches(name: str, found: Array) -> bool:
    wanted = expected(name)
    return (found.dtype, found.shape, found.tobytes()) == (wanted.dtype, wanted.shape, wanted.tobytes())


def verdicts(directory: Path) -> Iterator[tuple[str, bool]]:
    names = set()
    for path in sorted(directory.glob("*.npy")):
        names.add(path.name.partition(".")[0])
        yield path.name, matches(path.name, np.load(path))
    yield "every element type", {element_type(name) for name in names} == DTYPES.keys()

    for file in ("plain.npz", "compressed.npz"):
        with np.load(directory / file) as archive:
            yield f"{file}: names", set(archive.files) == names
            for name in archive.files:
                yield f"{file}: {name}", matches(name, archive[name])

    path = directory / "all.safetensors"
    tensors = dict(safetensors.deserialize(path.read_bytes()))
    yield f"{path.name}: names", tensors.keys() == {name for name in names if DTYPES[element_type(name)][1]}
    with safetensors.safe_open(path, "numpy") as opened:
        yield f"{path.name}: metadata", opened.metadata() == {"arrays": str(len(tensors))}
        for name, tensor in tensors.items():
            numpy_dtype, dtype = DTYPES[element_type(name)]
            if numpy_dtype.startswith("V"):
                array = np.frombuffer(tensor["data"], numpy_dtype).reshape(tensor["shape"])
            else:
                array = opened.get_tensor(name)
            yield f"{path.name}: {name}", tensor["dtype"] == dtype and matches(name, array)


def main() -> int:
    if len(sys.argv) != 2:
        print(__doc__, file=sys.stderr)
        return 2
    results = list(verdicts(Path(sys.argv[1])))
    failures = [what for what, passed in results if not passed]
    for what in failures:
        print(f"differs: {what}", file=sys.stderr)
    print(f"{len(results) - len(failures)} of {len(results)} checks passed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
