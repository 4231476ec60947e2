"""One stable sort for all kernels: distribute the keys by their leading bits, then insertion sort."""

import numpy as np

from tanoak._jit.decorators import jit_function, jit_inline
from tanoak._jit.intrinsics import get_bit_length, shift_right_unsigned
from tanoak._jit.simd import SIMD_WIDTH, load_lanes, select_lanes, store_lanes
from tanoak._jit.struct import Struct
from tanoak._utils.arrays import Int32s, Int64s

_MAX_BUCKET_BITS = 11
#: Insertion sort finishes ranges up to this long.
_MAX_INSERTION_SORT = 12
#: Up to this many keys, comparing all pairs with SIMD is faster, as it mispredicts no branch.
_MAX_ALL_PAIRS = 128


class Sorter(Struct):
    """Fill `keys` and `items`, then call `sort_by_key`."""

    keys: Int64s
    items: Int32s
    key_buffer: Int64s
    item_buffer: Int32s
    bucket_end: Int32s
    n_lower: Int64s
    #: The start and length of each range that is still to be distributed.
    ranges: Int32s


def allocate_sorter(capacity: int) -> Sorter:
    """Allocate a sorter for up to `capacity` items."""
    return Sorter(
        keys=np.empty(capacity + SIMD_WIDTH, np.int64),
        items=np.empty(capacity + SIMD_WIDTH, np.int32),
        key_buffer=np.empty(capacity + SIMD_WIDTH, np.int64),
        item_buffer=np.empty(capacity + SIMD_WIDTH, np.int32),
        bucket_end=np.empty(2**_MAX_BUCKET_BITS + 1, np.int32),
        n_lower=np.empty(_MAX_ALL_PAIRS + SIMD_WIDTH, np.int64),
        ranges=np.empty(2 * (capacity // _MAX_INSERTION_SORT + 1), np.int32),
    )


@jit_function
def sort_by_key(sorter: Sorter, count: int) -> None:
    """Put the first `count` keys in order, and their items with them."""
    if count <= _MAX_ALL_PAIRS:
        _sort_by_counting(sorter, count)
        return
    keys, items, ranges = sorter.keys, sorter.items, sorter.ranges
    ranges[0], ranges[1] = 0, count
    stack_size = 2
    while stack_size:
        stack_size -= 2
        stack_size = _distribute_range(sorter, ranges[stack_size], ranges[stack_size + 1], stack_size)
    for i in range(1, count):
        key, item, j = keys[i], items[i], i
        while j and keys[j - 1] > key:
            keys[j], items[j] = keys[j - 1], items[j - 1]
            j -= 1
        keys[j], items[j] = key, item


@jit_inline
def _sort_by_counting(sorter: Sorter, count: int) -> None:
    """Move each key to the index given by the number of lower keys and of earlier equal ones."""
    keys, items, n_equal = sorter.keys, sorter.items, sorter.bucket_end
    for block in range(0, count, SIMD_WIDTH):
        block_keys = load_lanes(keys, block)
        lower, one = block_keys & 0, block_keys & 0 | 1
        for i in range(count):
            lower += select_lanes(keys[i] < block_keys, one, 0)
        store_lanes(sorter.n_lower, block, lower)
        store_lanes(sorter.key_buffer, block, block_keys)
        store_lanes(sorter.item_buffer, block, load_lanes(items, block))
        store_lanes(n_equal, block, 0)
    for i in range(count):
        index = sorter.n_lower[i] + n_equal[sorter.n_lower[i]]
        n_equal[sorter.n_lower[i]] += 1
        keys[index], items[index] = sorter.key_buffer[i], sorter.item_buffer[i]


@jit_function
def _distribute_range(sorter: Sorter, start: int, count: int, stack_size: int) -> int:
    """Distribute one range over buckets, and push the buckets that are still long."""
    keys, items, bucket_end = sorter.keys[start:], sorter.items[start:], sorter.bucket_end
    low = high = keys[0]
    for i in range(count):
        low, high = min(low, keys[i]), max(high, keys[i])
        sorter.key_buffer[i], sorter.item_buffer[i] = keys[i], items[i]
    if low == high:
        return stack_size
    shift = max(0, get_bit_length(high - low) - min(_MAX_BUCKET_BITS, get_bit_length(count)))
    n_buckets = shift_right_unsigned(high - low, shift) + 1
    for bucket in range(n_buckets):
        bucket_end[bucket] = 0
    for i in range(count):
        bucket_end[shift_right_unsigned(keys[i] - low, shift)] += 1
    filled = 0
    for bucket in range(n_buckets):
        size, bucket_end[bucket] = bucket_end[bucket], filled
        if size > _MAX_INSERTION_SORT and shift:
            sorter.ranges[stack_size], sorter.ranges[stack_size + 1] = start + filled, size
            stack_size += 2
        filled += size
    for i in range(count):
        bucket = shift_right_unsigned(sorter.key_buffer[i] - low, shift)
        index = bucket_end[bucket]
        keys[index], items[index], bucket_end[bucket] = sorter.key_buffer[i], sorter.item_buffer[i], index + 1
    return stack_size
