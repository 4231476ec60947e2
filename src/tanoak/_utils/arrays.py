"""Array type aliases, aligned allocation and incremental concatenation."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Bools = NDArray[np.bool_]
UInt8s = NDArray[np.uint8]
Int32s = NDArray[np.int32]
Int64s = NDArray[np.int64]
UInt64s = NDArray[np.uint64]
Floats = NDArray[np.float64]

_CACHE_LINE_BYTES, _HUGE_PAGE_BYTES = 64, 2**21
_MAX_ESTIMATED_BYTES = 2**29


def allocate_aligned(length: int, dtype: DTypeLike, row_shape: tuple[int, ...] = ()) -> Array:
    """Return an uninitialized array that is aligned to a cache line, or to a huge page if it is large.

    The first write to a huge page is several times cheaper per byte. NumPy requests them only from 4 MB.
    """
    n_bytes = length * math.prod(row_shape) * np.dtype(dtype).itemsize
    alignment = _HUGE_PAGE_BYTES if n_bytes >= _HUGE_PAGE_BYTES // 2 else _CACHE_LINE_BYTES
    buffer = np.empty(max(n_bytes, alignment) + alignment, np.uint8)
    return np.ndarray((length, *row_shape), dtype, buffer, -buffer.ctypes.data % alignment)


def concatenate_chunks(chunks: Iterator[tuple[Array, ...]], estimated_count: float = 1) -> list[Array]:
    """Concatenate tuples of arrays field by field, reserving capacity for `estimated_count` chunks."""
    buffers: list[Array] = []
    for n_chunks, chunk in enumerate(chunks, 1):
        if n_chunks == 1:
            buffers, sizes = [array[:0].copy() for array in chunk], [0] * len(chunk)
        for i, array in enumerate(chunk):
            start, sizes[i] = sizes[i], sizes[i] + len(array)
            if sizes[i] > len(buffers[i]):
                # Unwritten capacity uses no physical memory, but a large overestimate can fail to allocate.
                max_capacity = _MAX_ESTIMATED_BYTES // array[0].nbytes + 8 * start
                capacity = max(sizes[i], min(int(sizes[i] * estimated_count / n_chunks), max_capacity))
                buffer = allocate_aligned(capacity * 5 // 4, array.dtype, array.shape[1:])
                buffer[:start] = buffers[i][:start]
                buffers[i] = buffer
            buffers[i][start : sizes[i]] = array
    return [buffer[:size] for buffer, size in zip(buffers, sizes, strict=True)]
