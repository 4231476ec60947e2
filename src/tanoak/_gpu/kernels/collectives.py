"""Block-wide loops, reductions and scans. Every thread of the block must make the call.

Floats are summed in a fixed order, so blocks of one size always round alike. Warps exchange partial results
through the first word of shared memory per warp.
"""

from tanoak._gpu.kernels.intrinsics import (
    INT32_SUMS,
    SINGLE_WARP,
    WARP_SIZE,
    atomic_add,
    ballot_votes,
    count_set_bits,
    get_block_index,
    get_block_size,
    get_grid_size,
    get_shared_float64,
    get_shared_int32,
    get_shared_sums,
    get_thread_index,
    reduce_warp_max,
    shuffle_value,
    sync_threads,
    to_int32,
    to_sum_type,
)
from tanoak._utils.arrays import Array

_LOW_32_BITS = 2**32 - 1


def iterate_in_block(start: int, stop: int) -> range:
    """Return this thread's indices of a block-stride loop."""
    return range(to_int32(start + get_thread_index()), to_int32(stop), to_int32(get_block_size()))


def iterate_in_grid(start: int, stop: int) -> range:
    """Return this thread's indices of a grid-stride loop."""
    first = start + get_block_index() * get_block_size() + get_thread_index()
    return range(first, stop, get_grid_size() * get_block_size())


def get_lane_index() -> int:
    """Return this thread's index in its warp."""
    return get_thread_index() & WARP_SIZE - 1


def count_lower_lanes(votes: int) -> int:
    """Return how many bits of a ballot belong to lanes below this one."""
    return to_int32(count_set_bits(votes & (1 << get_lane_index()) - 1))


def find_lowest_bit(mask: int) -> int:
    """Return the index of the lowest set bit of a non-zero `mask`, up to 32."""
    return to_int32(count_set_bits((mask & -mask) - 1))


def _publish_warp_value(exchange: Array, value: float) -> None:
    sync_threads()
    if get_lane_index() == 0:
        exchange[get_thread_index() // WARP_SIZE] = value
    sync_threads()


def _reduce_warp_floats(value: float, is_sum: bool) -> float:
    step = WARP_SIZE >> 1
    while step:
        other = shuffle_value(value, get_lane_index() ^ step)
        value = value + other if is_sum else other if other > value else value
        step >>= 1
    return value


def _reduce_floats(value: float, is_sum: bool) -> float:
    value = _reduce_warp_floats(value, is_sum)
    if SINGLE_WARP:
        return value
    _publish_warp_value(get_shared_float64(), value)
    lane, identity = get_lane_index(), 0.0 if is_sum else value
    return _reduce_warp_floats(
        get_shared_float64()[lane] if lane * WARP_SIZE < get_block_size() else identity, is_sum
    )


def reduce_sum(value: float) -> float:
    """Return the sum of the threads' floats."""
    return _reduce_floats(value, True)


def reduce_max(value: float) -> float:
    """Return the maximum of the threads' floats."""
    return _reduce_floats(value, False)


def reduce_max_int(value: int) -> int:
    """Return the maximum of the threads' 32-bit integers."""
    warp_max = reduce_warp_max(to_int32(value))
    if SINGLE_WARP:
        return warp_max
    _publish_warp_value(get_shared_int32(), warp_max)
    return reduce_warp_max(get_shared_int32()[min(get_lane_index(), get_block_size() // WARP_SIZE - 1)])


def reduce_min_int(value: int) -> int:
    """Return the minimum of the threads' 32-bit integers."""
    return to_int32(-reduce_max_int(-value))


def reduce_any(vote: bool) -> bool:
    """Return whether `vote` is true in any thread."""
    return ballot_votes(vote) != 0 if SINGLE_WARP else reduce_max_int(int(vote)) != 0


def _scan_warp(value: int) -> int:
    inclusive, step, lane = to_sum_type(value), 1, to_int32(get_lane_index())
    while step < WARP_SIZE:
        earlier = shuffle_value(inclusive, lane - step & WARP_SIZE - 1)
        inclusive = to_sum_type(inclusive + earlier) if lane >= step else inclusive
        step <<= 1
    return inclusive


def scan_sum(value: int) -> tuple[int, int]:
    """Return the exclusive prefix sum of the threads' integers and their total, in the type of the sums."""
    inclusive = _scan_warp(value)
    exclusive, warp_total = to_sum_type(inclusive - value), shuffle_value(inclusive, WARP_SIZE - 1)
    if SINGLE_WARP:
        return exclusive, warp_total
    _publish_warp_value(get_shared_sums(), warp_total)
    lane = get_lane_index()
    inclusive = _scan_warp(get_shared_sums()[lane] if lane * WARP_SIZE < get_block_size() else 0)
    earlier_warps = shuffle_value(inclusive, get_thread_index() // WARP_SIZE) - warp_total
    return to_sum_type(exclusive + earlier_warps), shuffle_value(inclusive, WARP_SIZE - 1)


def add_to_shared_sum(index: int, value: int) -> None:
    """Atomically add to `get_shared_sums()[index]`. A single thread may call this."""
    if INT32_SUMS:
        atomic_add(get_shared_int32(), index, value)
        return
    # Shared memory has no native 64-bit atomic addition, so the carry is added separately.
    low, high = int(value) & _LOW_32_BITS, int(value) >> 32
    high += (atomic_add(get_shared_int32(), 2 * index, low) & _LOW_32_BITS) + low >> 32
    if high:
        atomic_add(get_shared_int32(), 2 * index + 1, high)
