"""A GPU in Python. It runs the real kernels and the real host code, on a simulated CuPy.

Each thread is a greenlet that runs until it must wait for others. Threads are scheduled in random order and
new memory is poisoned, so a missing barrier or an uninitialised read changes the result. A block whose
threads disagree about a barrier fails, and so does any index past the end of an array. Unlike on hardware,
a shuffle is also a memory fence, so a missing barrier next to one is found only by compute-sanitizer.
"""

import random

import numpy as np
from greenlet import getcurrent, greenlet

from tanoak._gpu.device import MAX_SHARED_WORDS, Device
from tanoak._gpu.linker import BuildOptions, Linker
from tests.gpu.simulated_cupy import DeviceArray, SimulatedCuPy, allocate_poisoned

WARP_SIZE = 4


def _wrap_signed(value, bits):
    return (int(value) + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def _define_checked_cast(bits):
    def cast_value(value):
        assert _wrap_signed(value, bits) == value, f"{value} does not fit in {bits} bits"
        return int(value)

    return cast_value


def _define_atomic(operation):
    def apply_atomic(array, index, value):
        old = int(array[index])
        array[index] = _wrap_signed(operation(old, int(value)), 8 * array.itemsize)
        return old

    return apply_atomic


def _offset_pointer(array, index):
    assert 0 <= index <= len(array)
    return array[index:]


def _convert_to_pointers(value):
    if isinstance(value, DeviceArray):
        assert value.flags.forc
        return value.contents.reshape(-1, order="A")
    if isinstance(value, tuple):
        return getattr(type(value), "_make", tuple)(map(_convert_to_pointers, value))
    assert not isinstance(value, np.ndarray), "a kernel was given an array on the host"
    return value if isinstance(value, float) else int(value)


def _adapt_callee(function):
    # The random generator relies on 64-bit wraparound, which Python's integers lack.
    if function.__name__ == "draw_random_bits":
        return lambda seed, counter: int(function(np.int64(seed), np.int64(counter)))
    return function


class SimulatedDevice(Device):
    def __init__(self, seed=0, memory=2**30):
        super().__init__(SimulatedCuPy(memory), 0)
        self._random = random.Random(seed)
        #: The arguments of each (kernel, options) that was bound.
        self.bound_arguments = {}
        self._intrinsics = {
            "to_int32": _define_checked_cast(32),
            "get_thread_index": lambda: getcurrent().index,
            "get_block_size": lambda: self._block_size,
            "get_block_index": lambda: self._block_index,
            "get_grid_size": lambda: self._grid_size,
            "sync_threads": lambda: self._wait_for_group(self._block_size, None),
            "shuffle_value": lambda value, lane: self._wait_for_group(WARP_SIZE, value)[lane],
            "reduce_warp_max": lambda value: int(max(self._wait_for_group(WARP_SIZE, value))),
            "ballot_votes": lambda vote: sum(
                bool(other) << lane for lane, other in enumerate(self._wait_for_group(WARP_SIZE, vote))
            ),
            "count_set_bits": lambda value: (int(value) & 2**32 - 1).bit_count(),
            "get_bit_length": lambda value: int(value).bit_length(),
            "decode_float32": lambda bits: np.int32(_wrap_signed(bits, 32)).view(np.float32),
            "encode_float32": lambda value: int(np.float32(value).view(np.int32)),
            "atomic_add": _define_atomic(int.__add__),
            "atomic_min": _define_atomic(min),
            "atomic_max": _define_atomic(max),
            "atomic_or": _define_atomic(int.__or__),
            "offset_pointer": _offset_pointer,
            "get_shared_int64": lambda: self._shared[0],
            "get_shared_float64": lambda: self._shared[1],
            "get_shared_int32": lambda: self._shared[2],
        }

    def _link_kernel(self, kernel, options):
        sums = {
            "to_sum_type": _define_checked_cast(32 if options.int32_sums else 64),
            "get_shared_sums": lambda: self._shared[2 * options.int32_sums],
        }
        return Linker(self._intrinsics | options.get_constants() | sums, _adapt_callee).link_function(kernel)

    def bind_kernel(self, kernel, *leading, options=None, block_size=None, shared_words=0, concurrent=False):
        options, block_size = options or BuildOptions(), block_size or WARP_SIZE
        assert shared_words <= MAX_SHARED_WORDS
        assert block_size == WARP_SIZE or not options.single_warp
        function, pointers = self._link_kernel(kernel, options), _convert_to_pointers(leading)
        self.bound_arguments[kernel, options] = (
            *leading,
            *[0] * (kernel.__code__.co_argcount - len(leading)),
        )

        def launch_kernel(grid_size, *integers):
            self._grid_size, self._block_size = grid_size, block_size
            for self._block_index in self._random.sample(range(grid_size), grid_size):  # noqa: B020
                memory = allocate_poisoned(shared_words, np.int64)
                self._shared = memory, memory.view(np.float64), memory.view(np.int32)
                self._run_block(function, (*pointers, *map(int, integers)))

        return launch_kernel

    def _run_block(self, function, arguments):
        def run_thread():
            with np.errstate(over="ignore"):
                function(*arguments)

        self._runnable, self._barriers = [greenlet(run_thread) for _ in range(self._block_size)], {}
        for index, thread in enumerate(self._runnable):
            thread.index = index
        while self._runnable:
            self._runnable.pop(self._random.randrange(len(self._runnable))).switch()
        assert not self._barriers, "deadlock: some threads did not reach a barrier"

    def _wait_for_group(self, size, value):
        """Wait for the thread's warp or block, and return the value that each of its threads passed."""
        thread = getcurrent()
        key = size, thread.index // size, value is None
        threads, values = self._barriers.setdefault(key, ([], [None] * size))
        threads.append(thread)
        values[thread.index % size] = value
        if len(threads) == size:
            del self._barriers[key]
            self._runnable += threads
        thread.parent.switch()
        return values
