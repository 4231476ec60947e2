"""The part of CuPy that tanoak uses, on NumPy, and as strict: host and device arrays do not mix.

New memory is poisoned, allocations count against the pool's limit, and a copy on a stream is made only when
the stream is waited for.
"""

import contextlib
import ctypes
import functools
import weakref
from types import SimpleNamespace

import numpy as np

_POISON_BYTE = 0x5A


class OutOfMemoryError(MemoryError):
    pass


def allocate_poisoned(shape, dtype=np.float64, order="C"):
    array = np.empty(shape, dtype, order)
    array.ravel("K").view(np.uint8).fill(_POISON_BYTE)
    return array


class _Pool:
    def __init__(self, size):
        self.size, self._limit, self._used = size, 0, 0

    def track_allocation(self, owner):
        if self._used + owner.nbytes > (self._limit or self.size):
            raise OutOfMemoryError(f"Out of memory allocating {owner.nbytes:,} bytes.")
        self._add_usage(owner.nbytes)
        weakref.finalize(owner, self._add_usage, -owner.nbytes)

    def _add_usage(self, size):
        self._used += size

    def used_bytes(self):
        return self._used

    total_bytes = used_bytes

    def free_bytes(self):
        return 0

    def free_all_blocks(self):
        pass

    def get_limit(self):
        return self._limit

    def set_limit(self, size):
        self._limit = size


class _Stream(contextlib.nullcontext):
    def __init__(self, non_blocking=False):
        super().__init__()
        self.copies = []

    def synchronize(self):
        while self.copies:
            ctypes.memmove(*self.copies.pop(0))


class _Pinned(np.ndarray):
    ptr = property(lambda self: self.ctypes.data)


class _Pointer:
    def __init__(self, array, offset=0):
        self._array, self._offset = array, offset

    def __add__(self, offset):
        return _Pointer(self._array, self._offset + offset)

    def _get_address(self, size):
        assert self._array.flags.forc and self._offset + size <= self._array.nbytes
        return self._array.ctypes.data + self._offset

    def copy_from_host_async(self, source, size, stream):
        stream.copies.append((self._get_address(size), source, size))

    def copy_to_host_async(self, target, size, stream):
        stream.copies.append((target, self._get_address(size), size))


class DeviceArray:
    __cuda_array_interface__ = None
    __array_priority__ = 100

    def __init__(self, cupy, contents):
        self._cupy, self.contents = cupy, contents

    data = property(lambda self: _Pointer(self.contents))

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __getattr__(self, name):
        value = getattr(self.contents, name)
        if callable(value):
            return functools.partial(self._cupy.call_function, value)
        return self._cupy.wrap_value(value) if name == "T" else value

    def __len__(self):
        return len(self.contents)

    def __iter__(self):
        return map(self.__getitem__, range(len(self)))

    def __bool__(self):
        return bool(self.contents)

    def __float__(self):
        return float(self.contents)

    def get(self):
        return np.array(self.contents, order="C")

    def set(self, source):
        assert (source.shape, source.dtype) == (self.shape, self.dtype)
        self.contents[...] = source


def _forward_method(name):
    setattr(
        DeviceArray,
        name,
        lambda self, *others: self._cupy.call_function(getattr(self.contents, name), *others),
    )


for _name in "getitem", "setitem", "neg", "invert", "eq", "ne", "lt", "le", "gt", "ge":
    _forward_method(f"__{_name}__")
for _name in "add", "sub", "mul", "truediv", "pow", "matmul", "and", "or":
    for _form in "", "r", "i":
        _forward_method(f"__{_form}{_name}__")


def _unwrap_value(value):
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type numpy.ndarray: it is on the host.")
    if isinstance(value, list | tuple):
        return type(value)(map(_unwrap_value, value))
    return value.contents if isinstance(value, DeviceArray) else value


class SimulatedCuPy:
    def __init__(self, memory):
        self._pool, self._owners = _Pool(memory), weakref.WeakValueDictionary()
        device, _Stream.null = contextlib.nullcontext(), _Stream()
        device.compute_capability, device.attributes = "90", {"MultiProcessorCount": 1}
        self.cuda = SimpleNamespace(
            Device=lambda number: device,
            Stream=_Stream,
            get_current_stream=lambda: _Stream.null,
            alloc_pinned_memory=lambda size: allocate_poisoned(size, np.uint8).view(_Pinned),
            memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
            runtime=SimpleNamespace(memGetInfo=lambda: (memory - self._pool.used_bytes(), memory)),
        )

    def __getattr__(self, name):
        return functools.partial(
            self.call_function, allocate_poisoned if name == "empty" else getattr(np, name)
        )

    def get_default_memory_pool(self):
        return self._pool

    def asarray(self, array):
        return array if isinstance(array, DeviceArray) else self.wrap_value(np.array(array))

    def call_function(self, function, *arguments, **options):
        options = {name: _unwrap_value(value) for name, value in options.items()}
        return self.wrap_value(function(*_unwrap_value(arguments), **options))

    def wrap_value(self, value):
        if isinstance(value, list | tuple):
            return type(value)(map(self.wrap_value, value))
        if not isinstance(value, np.ndarray | np.generic):
            return value
        # What NumPy gives as a scalar stays on the device, as an array of no dimensions.
        array = np.asarray(value)
        owner = array if array.base is None else array.base
        if id(owner) not in self._owners:
            self._pool.track_allocation(owner)
            self._owners[id(owner)] = owner
        return DeviceArray(self, array)
