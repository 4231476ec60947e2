"""Methods on structs, which kernels resolve at compile time."""

import inspect
from collections.abc import Callable

from numba import types
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, Signature, infer_getattr

from tanoak._jit.source_digest import record_version
from tanoak._jit.struct import Struct, StructType

_CLASSES: dict[StructType, type[Struct]] = {}


class PolymorphicStruct(Struct):
    """A struct whose `jit_function` and `jit_inline` methods kernels can call.

    A kernel is compiled once per subclass that it receives, so an override costs no dispatch at run time.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _CLASSES[cls._numba_type_] = cls
        record_version(inspect.getfile(cls))


def list_method_files(numba_type: object) -> list[str]:
    """Return the source file of a polymorphic struct, which a kernel's own file need not import."""
    return [inspect.getfile(_CLASSES[numba_type])] if numba_type in _CLASSES else []


@infer_getattr
class _MethodTypes(AttributeTemplate):
    key = StructType

    def generic_resolve(self, struct: StructType, name: str) -> types.BoundFunction | None:
        method = getattr(_CLASSES.get(struct), name, None)
        return _bind_method(struct, method) if inspect.isfunction(method) else None


def _bind_method(struct: StructType, method: Callable[..., object]) -> types.BoundFunction:
    class MethodCall(AbstractTemplate):
        key = staticmethod(method)

        def generic(self, args: tuple[types.Type, ...], keywords: dict[str, types.Type]) -> Signature:
            function = self.context.resolve_value_type(method)
            unbound = self.context.resolve_function_type(function, (struct, *args), keywords)
            return unbound.replace(args=unbound.args[1:], recvr=struct)

    return types.BoundFunction(MethodCall, struct)
