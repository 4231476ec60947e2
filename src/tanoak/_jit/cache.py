"""A disk cache of compiled kernels, keyed by every source file that they depend on.

Numba's own cache checks only a function's own file, so it returns stale code when a callee changes.
"""

import contextlib
import functools
import hashlib
import logging
import os
import pickle
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import override

import llvmlite
import numba
import platformdirs
from numba.core import compiler, serialize
from numba.core.base import BaseContext
from numba.core.caching import NullCache
from numba.core.codegen import CPUCodegen
from numba.core.types import Type

from tanoak._jit.methods import list_method_files
from tanoak._jit.source_digest import compute_source_digest, record_version
from tanoak._jit.struct import StructType
from tanoak._utils.atomic_write import write_atomically
from tanoak._utils.typing import PathLike

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_LOGGER = logging.getLogger("tanoak")


def get_cache_directory() -> Path:
    """Return the directory of the kernel cache."""
    configured_path = os.environ.get("TANOAK_CACHE_DIR") or os.environ.get("NUMBA_CACHE_DIR")
    return (
        Path(configured_path) if configured_path else platformdirs.user_cache_path("tanoak", appauthor=False)
    )


class CacheEntry:
    """One checksummed file of machine code, named `{name}-{hash}{suffix}`.

    The hash covers `repr(key)`, `source_files` and all that they import. If one of these files has changed
    since the import, the code in memory has no valid hash, and the entry is neither read nor written.
    """

    def __init__(self, name: str, suffix: str, key: object, source_files: Sequence[PathLike]) -> None:
        digests = [compute_source_digest(file) for file in source_files]
        self._hash = hashlib.sha256(repr((key, digests)).encode()).hexdigest()[:32]
        self._path = None if None in digests else get_cache_directory() / f"{name}-{self._hash}{suffix}"

    def read(self) -> bytes | None:
        """Return the payload, or None if the file is missing, unreadable or corrupt."""
        if self._path is None:
            return None
        try:
            content = self._path.read_bytes()
        except OSError:
            return None
        checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        return payload if checksum == self._compute_checksum(payload) else None

    def write(self, payload: bytes) -> None:
        """Store `payload` with the permissions that the umask allows. Do nothing in a read-only cache."""
        if self._path is None:
            return
        with contextlib.suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with write_atomically(self._path) as temporary_path:
                temporary_path.write_bytes(self._compute_checksum(payload) + payload)

    def _compute_checksum(self, payload: bytes) -> bytes:
        # Including the hash rejects an intact file that was stored under another entry's name.
        return hashlib.sha256(self._hash.encode() + payload).digest()


@functools.cache
def _log_compilation_once() -> None:
    _LOGGER.warning("tanoak: compiling for this machine. This happens once; later runs start at once.")


def _describe_layout(numba_type: Type) -> object:
    """Return a type with its struct fields, whose module the kernel's file need not import."""
    fields = numba_type.fields if isinstance(numba_type, StructType) else {}
    return numba_type, [(name, _describe_layout(field[1])) for name, field in fields.items()]


class KernelCache(NullCache):
    """One file per kernel and signature, so that concurrent processes cannot overwrite other entries."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._code = function.__code__
        record_version(self._code.co_filename)

    def _get_entry(self, signature: Sequence[Type], codegen: CPUCodegen) -> CacheEntry:
        code = self._code
        versions = numba.__version__, llvmlite.__version__, sys.implementation.cache_tag
        layouts = [_describe_layout(argument_type) for argument_type in signature]
        key = code.co_qualname, layouts, codegen.magic_tuple(), versions, numba.config.BOUNDSCHECK
        method_files = [file for argument_type in signature for file in list_method_files(argument_type)]
        return CacheEntry(code.co_name, ".kernel", key, [code.co_filename, *method_files])

    @override
    def load_overload(
        self, sig: Sequence[Type], target_context: BaseContext
    ) -> compiler.CompileResult | None:
        """Return the compiled kernel, or None if it has to be compiled."""
        payload = self._get_entry(sig, target_context.codegen()).read()
        if payload is None:
            _log_compilation_once()
            return None
        return compiler.CompileResult._rebuild(target_context, *pickle.loads(payload))

    @override
    def save_overload(self, sig: Sequence[Type], cres: compiler.CompileResult) -> None:
        """Store the compiled kernel, unless the cache directory is read-only."""
        self._get_entry(sig, cres.codegen).write(serialize.dumps(cres._reduce()))
