"""Type aliases and LLVM helpers for the modules that emit code."""

from collections.abc import Callable, Sequence

from llvmlite.ir import Instruction, IntType, IRBuilder, Value
from numba.core.base import BaseContext
from numba.core.typing import Signature

INT32, INT64 = IntType(32), IntType(64)

type Values = Sequence[Value]
#: What an `@intrinsic` function returns: its signature, and the function that emits its code.
type Definition = tuple[Signature, Callable[[BaseContext, IRBuilder, Signature, Values], Value | None]]


def tag_memory_access(access: Instruction, alias_class: str = "element") -> Instruction:
    """Attach type-based alias metadata to a load or a store, so that LLVM can keep a field in a register."""
    add_metadata = access.module.add_metadata
    descriptor = add_metadata([alias_class, add_metadata(["tanoak"]), INT64(0)])
    access.set_metadata("tbaa", add_metadata([descriptor, descriptor, INT64(0)]))
    return access
