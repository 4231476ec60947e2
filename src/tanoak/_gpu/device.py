"""One GPU: its arrays, its memory, transfers and kernel launches."""

import contextlib
import functools
import importlib.util
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np

from tanoak._gpu.kernel_cache import flatten_arguments, load_machine_code
from tanoak._gpu.linker import BuildOptions
from tanoak._utils.arrays import Array
from tanoak._utils.thread_pool import run_for_each, split_range

#: A CuPy array. CuPy has no type annotations.
type DeviceArray = Any

#: The shared memory that a block can have without opting in to more, in 8-byte words.
MAX_SHARED_WORDS = 48 * 1024 // 8
DEFAULT_BLOCK_SIZE = 256
_RESIDENT_THREADS_PER_MULTIPROCESSOR = 2048
_MIN_CAPABILITY = (7, 5)
_STAGING_BYTES, _MAX_COPY_THREADS = 2**22, 16


class NoGPUError(OSError):
    """device='cuda' was requested, and this machine or installation cannot provide it."""


class BoundKernel(Protocol):
    """A kernel with its leading arguments bound."""

    def __call__(self, grid_size: int, *integers: int) -> None:
        """Launch the kernel with its remaining arguments, and return without waiting."""


class Device:
    """One GPU. Work runs in the order of submission, except that `concurrent` kernels may overlap."""

    def __init__(self, cupy: Any, index: int) -> None:
        self.xp, self.index = cupy, index
        properties = cupy.cuda.Device(index)
        self.capability = divmod(int(properties.compute_capability), 10)
        self.n_multiprocessors: int = properties.attributes["MultiProcessorCount"]
        self._functions: dict[object, Callable[..., None]] = {}

    def get_free_bytes(self) -> int:
        """Return how much can still be allocated, within any limit on CuPy's memory pool."""
        pool = self.xp.get_default_memory_pool()
        free = self.xp.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
        return int(min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free)

    def get_grid_size(self, n_items: int) -> int:
        """Return the number of default blocks for a grid-stride loop over `n_items`."""
        n_resident = self.n_multiprocessors * _RESIDENT_THREADS_PER_MULTIPROCESSOR
        return max(1, -(-min(n_items, n_resident) // DEFAULT_BLOCK_SIZE))

    def upload(self, array: Array | DeviceArray, threads: int = 1) -> DeviceArray:
        """Return `array` on the device. A matrix keeps its row-major or column-major order."""
        if not isinstance(array, np.ndarray):
            return self.xp.asarray(array)
        source = array if array.flags.forc else np.ascontiguousarray(array)
        result = self.xp.empty(source.shape, source.dtype, "C" if source.flags.c_contiguous else "F")
        if source.nbytes <= _STAGING_BYTES:
            result.set(source)
        else:
            self._copy_in_chunks(source, result, True, threads)
        return result

    def download(self, array: DeviceArray, threads: int = 1) -> Array:
        """Return `array` on the host, in row-major order."""
        if array.nbytes <= _STAGING_BYTES:
            return np.asarray(array.get())
        result = np.empty(array.shape, array.dtype)
        self._copy_in_chunks(result, self.xp.ascontiguousarray(array), False, threads)
        return result

    def _copy_in_chunks(
        self, host_array: Array, device_array: DeviceArray, is_upload: bool, threads: int
    ) -> None:
        """Copy through one page-locked buffer per thread, since one core cannot saturate the bus."""
        host_bytes, local, cuda = host_array.ravel("K").view(np.uint8), threading.local(), self.xp.cuda
        cuda.Stream.null.synchronize()

        def copy_chunk(chunk: slice) -> None:
            size, pointer = chunk.stop - chunk.start, device_array.data + chunk.start
            with cuda.Device(self.index):
                if not hasattr(local, "stream"):
                    local.stream = cuda.Stream(non_blocking=True)
                    local.buffer = cuda.alloc_pinned_memory(_STAGING_BYTES)
                staged = np.frombuffer(local.buffer, np.uint8, size)
                if is_upload:
                    staged[:] = host_bytes[chunk]
                transfer = pointer.copy_from_host_async if is_upload else pointer.copy_to_host_async
                transfer(local.buffer.ptr, size, local.stream)
                local.stream.synchronize()
                if not is_upload:
                    host_bytes[chunk] = staged

        chunks = split_range(len(host_bytes), _STAGING_BYTES)
        run_for_each(copy_chunk, chunks, min(threads, len(chunks), _MAX_COPY_THREADS))

    def bind_kernel(
        self,
        kernel: Callable[..., None],
        *leading: object,
        options: BuildOptions = BuildOptions(),  # noqa: B008
        block_size: int | None = None,
        shared_words: int = 0,
        concurrent: bool = False,
    ) -> BoundKernel:
        """Compile `kernel` if need be, and bind its leading arguments. The others must be integers."""
        bound = tuple(flatten_arguments(leading))
        key = (kernel, options, *(value.dtype.char for value in bound))
        if key not in self._functions:
            arguments = (*leading, *[0] * (kernel.__code__.co_argcount - len(leading)))
            name, code = load_machine_code(kernel, arguments, self.capability, options)
            module = self.xp.cuda.Module()
            module.load(code)
            self._functions[key] = module.get_function(name)
        function, block = self._functions[key], (block_size or DEFAULT_BLOCK_SIZE,)
        stream = self.xp.cuda.Stream() if concurrent else self.xp.cuda.Stream.null

        def launch_kernel(grid_size: int, *integers: int) -> None:
            function((grid_size,), block, (*bound, *map(np.int64, integers)), 8 * shared_words, stream)

        return launch_kernel


def get_current_device() -> Device:
    """Return the GPU that CuPy has selected, or raise `NoGPUError` naming what is missing."""
    for module, name in ("cupy", "CuPy"), ("numba_cuda", "numba-cuda"):
        if importlib.util.find_spec(module) is not None:
            continue
        if sys.version_info >= (3, 15):
            raise NoGPUError(
                "device='cuda' needs Python 3.14: numba-cuda has no build for 3.15 or later, so the gpu "
                "extra installs nothing there. Install 'tanoak[gpu]' on Python 3.14, or use device='cpu'."
            )
        raise NoGPUError(
            f"device='cuda' needs the gpu extra, but {name} is not installed. "
            "Install 'tanoak[gpu]', or use device='cpu'."
        )
    try:
        import cupy

        device = _get_device(cupy, cupy.cuda.runtime.getDevice())
    except (ImportError, RuntimeError) as error:
        raise NoGPUError(
            "device='cuda' found no usable NVIDIA GPU. It needs one, with a driver for CUDA 13; "
            f"check nvidia-smi, or use device='cpu'. CUDA reports: {' '.join(str(error).split())}"
        ) from None
    if device.capability < _MIN_CAPABILITY:
        raise NoGPUError(
            "device='cuda' needs compute capability {}.{} or higher, but this GPU has {}.{}. "
            "Use device='cpu'.".format(*_MIN_CAPABILITY, *device.capability)
        )
    return device


@contextlib.contextmanager
def use_device() -> Iterator[Device]:
    """Yield the current GPU, after the caller's own stream has finished.

    Work goes to the legacy default stream, which waits for `concurrent` kernels.
    """
    device = get_current_device()
    cuda = device.xp.cuda
    cuda.get_current_stream().synchronize()
    try:
        with cuda.Stream.null:
            yield device
    except cuda.memory.OutOfMemoryError as error:
        raise MemoryError(
            f"The GPU has too little free memory for this job ({str(error).rstrip('.')}). "
            "Free some, use fewer rows or trees, or use device='cpu'."
        ) from None


_get_device = functools.cache(Device)
