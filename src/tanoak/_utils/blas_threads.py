"""Limit the thread pools of BLAS and OpenMP, to avoid oversubscription and keep rounding reproducible."""

import functools
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import LibController, OpenBLASController, ThreadpoolController


@functools.lru_cache(maxsize=1)
def _find_libraries(module_count: int) -> ThreadpoolController:
    """Find the loaded libraries. That takes milliseconds, so it is repeated only after an import."""
    return ThreadpoolController()


def _is_per_thread(library: LibController) -> bool:
    """Return whether each Python thread has its own thread count for `library`."""
    return library.internal_api in ("openmp", "mkl") or (
        library.internal_api == "openblas" and library.threading_layer == "openmp"
    )


def _set_shared_thread_count(library: LibController, thread_count: int) -> None:
    # threadpoolctl ignores all threads but the first to set a limit, and that one may be the first to exit.
    OpenBLASController.clear_controlling_thread(force=True)
    library.set_num_threads(thread_count)
    OpenBLASController.clear_controlling_thread()


class _SharedBlasLimit:
    """Limits process-wide thread counts, which only the last of overlapping blocks may restore."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._block_count = 0
        self._original_counts: dict[str, tuple[LibController, int]] = {}

    @contextmanager
    def apply_limit(self, libraries: list[LibController]) -> Iterator[None]:
        with self._lock:
            self._block_count += 1
            for library in libraries:
                self._original_counts.setdefault(library.filepath, (library, library.num_threads))
                _set_shared_thread_count(library, 1)
        try:
            yield
        finally:
            with self._lock:
                self._block_count -= 1
                while not self._block_count and self._original_counts:
                    library, thread_count = self._original_counts.popitem()[1]
                    _set_shared_thread_count(library, thread_count)


_blas_limit = _SharedBlasLimit()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Within this block BLAS and OpenMP use one thread, so their rounding is the same on any core count."""
    controller = _find_libraries(len(sys.modules))
    per_thread_paths = [library.filepath for library in controller.lib_controllers if _is_per_thread(library)]
    shared_libraries = [library for library in controller.lib_controllers if not _is_per_thread(library)]
    with (
        controller.select(filepath=per_thread_paths).limit(limits=1),
        _blas_limit.apply_limit(shared_libraries),
    ):
        yield
