"""Load a kernel's machine code from the disk cache, compiling it on first use."""

import functools
import logging
import re
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tanoak._gpu.linker import BuildOptions
from tanoak._jit.cache import CacheEntry

_compiler_lock = threading.Lock()


def flatten_arguments(values: tuple[Any, ...]) -> Iterator[Any]:
    """Yield the arrays and NumPy scalars that a kernel receives for nested tuples of arguments."""
    for value in values:
        if isinstance(value, tuple):
            yield from flatten_arguments(value)
        elif isinstance(value, float):
            yield np.float64(value)
        else:
            yield np.int64(value) if isinstance(value, int | np.integer) else value


def load_machine_code(
    kernel: Callable[..., None],
    arguments: tuple[object, ...],
    capability: tuple[int, int],
    options: BuildOptions,
) -> tuple[str, bytes]:
    """Return a kernel's entry name and its cubin."""
    signature = [(value.dtype.name, value.ndim > 0) for value in flatten_arguments(arguments)]
    source_files = kernel.__code__.co_filename, Path(__file__).with_name("compiler.py")
    entry = CacheEntry(kernel.__name__, ".cubin", (signature, capability, options), source_files)
    with _compiler_lock:
        if (payload := entry.read()) is None:
            _announce_compilation()
            from tanoak._gpu.compiler import assemble_ptx, compile_ptx

            ptx = compile_ptx(kernel, arguments, capability, options)
            payload = re.findall(r"\.entry (\w+)", ptx)[0].encode() + b"\n" + assemble_ptx(ptx, capability)
            entry.write(payload)
    name, _, code = payload.partition(b"\n")
    return name.decode(), code


@functools.cache
def _announce_compilation() -> None:
    logging.getLogger("tanoak").warning("tanoak: compiling for this GPU. This happens once.")
