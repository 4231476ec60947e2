"""Declarations of the CUDA primitives that kernels use. `compiler` supplies each one by name."""

from collections.abc import Callable

from tanoak._utils.arrays import Array, Floats, Int32s, Int64s

WARP_SIZE = 32
# Compile-time constants; see `linker.BuildOptions`.
SINGLE_WARP = INT32_SUMS = SHARED_SCRATCH = SMALL_NODES = RANDOM_SPLITS = CATEGORY_BINS = False


def device_kernel[Function: Callable[..., None]](function: Function) -> Function:
    """Mark a function as an entry point that the host launches."""
    vars(function)["is_device_kernel"] = True
    return function


def to_int32(value: int) -> int:
    """Narrow an integer that fits in 32 bits. Numba would use 64-bit arithmetic, at twice the cost."""
    raise NotImplementedError


def to_sum_type(value: int) -> int:
    """Convert an integer to int32 if `INT32_SUMS`, and otherwise to int64."""
    raise NotImplementedError


def get_thread_index() -> int:
    """Return `threadIdx.x`."""
    raise NotImplementedError


def get_block_size() -> int:
    """Return `blockDim.x`, a multiple of `WARP_SIZE`."""
    raise NotImplementedError


def get_block_index() -> int:
    """Return `blockIdx.x`."""
    raise NotImplementedError


def get_grid_size() -> int:
    """Return `gridDim.x`."""
    raise NotImplementedError


def sync_threads() -> None:
    """Wait for the whole block, after which each thread sees the others' writes."""
    raise NotImplementedError


def shuffle_value[Number](value: Number, lane: int) -> Number:
    """Return the `value` that `lane` passed. The whole warp must call this."""
    raise NotImplementedError


def reduce_warp_max(value: int) -> int:
    """Return the maximum of the lanes' 32-bit integers. The whole warp must call this."""
    raise NotImplementedError


def ballot_votes(vote: bool) -> int:
    """Return one bit for each lane's vote. The whole warp must call this."""
    raise NotImplementedError


def count_set_bits(value: int) -> int:
    """Return the population count of a 32-bit integer."""
    raise NotImplementedError


def get_bit_length(value: int) -> int:
    """Return `int.bit_length` of a non-negative 32-bit integer."""
    raise NotImplementedError


def decode_float32(bits: int) -> float:
    """Reinterpret the low 32 bits as a float32."""
    raise NotImplementedError


def encode_float32(value: float) -> int:
    """Round `value` to float32 and return its bits."""
    raise NotImplementedError


def atomic_add(array: Array, index: int, value: int) -> int:
    """Add `value` to `array[index]` with wraparound, and return the previous value."""
    raise NotImplementedError


def atomic_min(array: Array, index: int, value: int) -> int:
    """Lower `array[index]` to `value`."""
    raise NotImplementedError


def atomic_max(array: Array, index: int, value: int) -> int:
    """Raise `array[index]` to `value`."""
    raise NotImplementedError


def atomic_or(array: Array, index: int, value: int) -> int:
    """Set the bits of `value` in `array[index]`."""
    raise NotImplementedError


def offset_pointer(array: Array, index: int) -> Array:
    """Return `array[index:]`."""
    raise NotImplementedError


def get_shared_int64() -> Int64s:
    """Return the block's dynamic shared memory. Its layout is in units of these 8-byte words."""
    raise NotImplementedError


def get_shared_float64() -> Floats:
    """Return the same memory as float64."""
    raise NotImplementedError


def get_shared_int32() -> Int32s:
    """Return the same memory as int32, with the low half of each word first."""
    raise NotImplementedError


def get_shared_sums() -> Array:
    """Return the same memory in the type of `to_sum_type`."""
    raise NotImplementedError
