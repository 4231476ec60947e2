"""Lossless array compression: downcasting, byte shuffling and Zstandard."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tanoak._utils.arrays import Array
from tanoak.persist._container import BytesLike, compress_chunk, decompress_chunk, require_valid

#: Booleans, integers, floats, strings, bytes and times: no dtype that contains pointers.
_SUPPORTED_DTYPE = re.compile(r"[<|](b1|[iu][1248]|f[248]|[US][1-9]\d{0,6}|[Mm]8(\[\d*[a-zA-Z]{1,2}\])?)")
_NARROW_INTEGERS = [np.iinfo(name) for name in ("u1", "i1", "u2", "i2", "u4", "i4")]


class PackedArray(NamedTuple):
    """An array's compressed bytes, and their metadata."""

    dtype: str
    shape: tuple[int, ...]
    #: The narrower type in which the values are stored.
    storage_dtype: str
    #: Whether the bytes are grouped by position: all first bytes, then all second bytes, and so on.
    is_shuffled: bool
    chunk: BytesLike

    def to_json(self, chunks: list[BytesLike]) -> list[object]:
        """Append the bytes to `chunks`, and return a description that refers to them."""
        chunks.append(self.chunk)
        return [self.dtype, self.shape, self.storage_dtype, self.is_shuffled, len(chunks) - 1]

    @classmethod
    def from_json(cls, description: Any, chunks: dict[int, BytesLike]) -> "PackedArray":
        """Invert `to_json`. The chunk is removed, because reuse would bypass the expansion limit."""
        dtype, shape, storage_dtype, is_shuffled, index = description
        require_valid(
            all(type(size) is int and size >= 0 for size in shape), f"an array has the shape {shape}"
        )
        return cls(dtype, tuple(shape), storage_dtype, is_shuffled, chunks.pop(index))

    def unpack_array(self) -> Array:
        """Return a new array in C order and this machine's byte order."""
        dtype, storage_dtype = parse_dtype(self.dtype), parse_dtype(self.storage_dtype)
        is_numeric = dtype.kind in "iuf" and storage_dtype.kind in "iuf"
        require_valid(storage_dtype == dtype or is_numeric, f"{self.dtype} is stored as {self.storage_dtype}")
        count, size = math.prod(self.shape), storage_dtype.itemsize
        data = np.frombuffer(decompress_chunk(self.chunk, count * size), np.uint8)
        if self.is_shuffled and size > 1:
            planes, data = data.reshape(size, count), np.empty(count * size, np.uint8)
            # Several times faster than copying the transpose, whose inner loop would be one element long.
            for index, plane in enumerate(planes):
                data[index::size] = plane
        require_valid(
            dtype.kind != "U" or data.view("<u4").max(initial=0) <= 0x10FFFF, "a string is not valid Unicode"
        )
        require_valid(dtype.kind != "b" or data.max(initial=0) <= 1, "a boolean is neither 0 nor 1")
        with np.errstate(all="ignore"):
            values = data.view(storage_dtype).astype(dtype.newbyteorder("="), copy=not data.flags.owndata)
        return values.reshape(self.shape)


def pack_array(array: Array) -> PackedArray:
    """Compress an array of a supported dtype."""
    dtype = parse_dtype(format_dtype(array.dtype))
    stored = _downcast_losslessly(np.ascontiguousarray(array, dtype.newbyteorder("=")).reshape(-1))
    stored = stored.astype(format_dtype(stored.dtype), copy=False)
    data, size = stored.view(np.uint8), stored.itemsize
    layouts = {}
    if dtype.kind in "iufMm":
        # The high bytes of consecutive values are similar, and compress well only if they are adjacent.
        layouts[True] = compress_chunk(np.concatenate([data[index::size] for index in range(size)]).data)
    if not layouts or array.size > len(np.atleast_1d(array)):
        # Entire rows of a matrix often repeat, which shuffling would hide from the compressor.
        layouts[False] = compress_chunk(data.data)
    is_shuffled = min(layouts, key=lambda layout: len(layouts[layout]))
    return PackedArray(dtype.str, array.shape, stored.dtype.str, is_shuffled, layouts[is_shuffled])


def format_dtype(dtype: np.dtype) -> str:
    """Return the name under which `dtype` is saved."""
    return dtype.newbyteorder("<").str


def parse_dtype(name: str) -> np.dtype:
    """Return the dtype called `name`, or raise if a model file does not support it."""
    require_valid(_SUPPORTED_DTYPE.fullmatch(name), f"a model file does not support dtype {name}")
    return np.dtype(name)


def view_as_unsigned(array: Array) -> Array:
    """View `array` as unsigned integers, which distinguish -0.0 from 0.0 and equate a NaN with itself."""
    return array.view(f"u{array.itemsize}")


def _downcast_losslessly(values: Array) -> Array:
    if values.dtype.kind not in "iuf" or not values.size:
        return values
    low, high = values.min().item(), values.max().item()
    candidates: Sequence[np.dtype] = [i.dtype for i in _NARROW_INTEGERS if i.min <= low and high <= i.max][:1]
    if values.dtype.kind != "f":
        return values.astype(candidates[0]) if candidates else values
    for dtype in (*candidates, np.dtype(np.float32)):
        # Checking a prefix first avoids a full pass over most arrays.
        if _is_lossless(values[:64], dtype) and _is_lossless(values, dtype):
            return values.astype(dtype)
    return values


def _is_lossless(values: Array, dtype: np.dtype) -> bool:
    with np.errstate(all="ignore"):
        return np.array_equal(
            view_as_unsigned(values.astype(dtype).astype(values.dtype)), view_as_unsigned(values)
        )
