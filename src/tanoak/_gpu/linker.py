"""Bind a kernel, and every function that it calls, to one implementation of `kernels.intrinsics`."""

from collections.abc import Callable, Mapping
from types import FunctionType
from typing import NamedTuple


class BuildOptions(NamedTuple):
    """A kernel's compile-time constants, so that unused features cost no instructions or registers."""

    #: Whether the block size is one warp.
    single_warp: bool = False
    #: Whether every sum is of classes' integer weights, and fits in 32 bits.
    int32_sums: bool = False
    #: Whether the per-row arrays are in shared memory.
    shared_scratch: bool = False
    #: Whether nodes are searched by `small_node` instead of `branch_and_bound`.
    small_nodes: bool = False
    random_splits: bool = False
    category_bins: bool = False
    max_registers: int = 64

    def get_constants(self) -> dict[str, object]:
        """Return the options under their names in `kernels.intrinsics`."""
        return {name.upper(): value for name, value in self._asdict().items()}


class Linker:
    """Copies functions with `symbols` replaced. The originals, some shared with the CPU, stay intact."""

    def __init__(self, symbols: Mapping[str, object], wrap: Callable[[FunctionType], object]) -> None:
        self._symbols, self._wrap = symbols, wrap
        self._callees: dict[FunctionType, object] = {}

    def link_function(self, function: Callable[..., object]) -> FunctionType:
        """Return a copy of `function` whose callees are linked and wrapped."""
        known = {**function.__globals__, **self._symbols}
        used = {
            name: self._resolve_symbol(name, known[name])
            for name in function.__code__.co_names
            if name in known
        }
        return FunctionType(function.__code__, {"__name__": function.__module__, **used})

    def _resolve_symbol(self, name: str, value: object) -> object:
        if name in self._symbols or not isinstance(value, FunctionType):
            return value
        if value not in self._callees:
            self._callees[value] = self._wrap(self.link_function(value))
        return self._callees[value]
