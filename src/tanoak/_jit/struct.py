"""Named, mutable state that kernels pass as one pointer.

Numba passes a NamedTuple of arrays by value, at seven words per array, and checks every index for
wraparound. A `Struct` costs one word per call, and in compiled code its arrays are spans (see `span`).
Python initializes a struct; kernels may then assign its scalar fields.
"""

import array
from collections.abc import Callable
from typing import Any, ClassVar, Self, dataclass_transform, get_args, get_type_hints

import numba
import numpy as np
from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.imputils import lower_getattr, lower_setattr
from numba.core.pythonapi import _UnboxContext
from numba.core.typing import Signature
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, models, register_model, unbox
from numba.mviewbuf import memoryview_get_buffer

from tanoak._jit.codegen import INT64, Values, tag_memory_access
from tanoak._jit.span import SpanType
from tanoak._utils.arrays import Array

#: Converts a field's value to its two words.
type _FieldEncoder = Callable[[Any], tuple[int, int]]
_SCALAR_TYPES: dict[type, types.Type] = {int: types.int64, float: types.float64, bool: types.boolean}


class StructType(types.Type):
    """A pointer to words. `fields` maps a name to its word offset and its type."""

    def __init__(self, name: str, fields: dict[str, tuple[int, types.Type]]) -> None:
        self.fields = fields
        super().__init__(name)


@dataclass_transform(kw_only_default=True)
class Struct:
    """Base class. Annotate fields as int, float, bool, a contiguous array, another struct or None."""

    _numba_type_: ClassVar[StructType]
    _encoders: ClassVar[dict[str, _FieldEncoder]]

    def __init_subclass__(cls) -> None:
        hints = {name: hint for name, hint in get_type_hints(cls).items() if not name.startswith("_")}
        fields = {name: (2 * i, _resolve_field_type(hint)) for i, (name, hint) in enumerate(hints.items())}
        cls._numba_type_ = StructType(f"{cls.__module__}.{cls.__name__}", fields)
        cls._encoders = {
            name: _create_encoder(f"{cls.__name__}.{name}", field_type)
            for name, (_, field_type) in fields.items()
        }

    def __init__(self, **values: object) -> None:
        if unknown_names := values.keys() - self._encoders.keys():
            raise TypeError(f"{type(self).__name__} has no field {min(unknown_names)!r}.")
        self.__dict__.update(values)
        words: list[int] = []
        for name, encode_field in self._encoders.items():
            words += encode_field(getattr(self, name))
        buffer = array.array("q", words)
        self.__dict__.update(_words=buffer, _address=buffer.buffer_info()[0])

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__}.{name} is read-only in Python. Use replace_fields.")

    def replace_fields(self, **values: object) -> Self:
        """Return a copy with `values` replaced. Assignments that kernels made to scalars are not copied."""
        return type(self)(**{**self.__getstate__(), **values})

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self._encoders}

    def __setstate__(self, values: dict[str, object]) -> None:
        Struct.__init__(self, **values)


def _resolve_field_type(hint: type) -> types.Type:
    if hint in _SCALAR_TYPES:
        return _SCALAR_TYPES[hint]
    if hint is type(None):
        return types.none
    if hasattr(hint, "_numba_type_"):
        return hint._numba_type_
    element = get_args(hint)[-1]
    return SpanType(numba.from_dtype((get_args(element) or [element])[0]))


def _create_encoder(field_name: str, field_type: types.Type) -> _FieldEncoder:
    if isinstance(field_type, StructType):
        return lambda struct: (struct._address, 0)
    if field_type is types.float64:
        return lambda value: (np.float64(value).view(np.int64).item(), 0)
    if field_type is types.none:
        return lambda _: (0, 0)
    if not isinstance(field_type, SpanType):
        return lambda value: (int(value), 0)
    dtype = np.dtype(field_type.dtype.name)

    def encode_array(values: Array) -> tuple[int, int]:
        if values.dtype != dtype or not values.flags.c_contiguous:
            raise TypeError(
                f"{field_name} must be a C-contiguous {dtype} array, got dtype={values.dtype} "
                f"and strides={values.strides}."
            )
        # Several times faster than `values.ctypes.data`.
        return memoryview_get_buffer(values, True), values.size

    return encode_array


@register_model(StructType)
class _StructModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, struct: StructType) -> None:
        super().__init__(manager, struct, INT64.as_pointer())


@unbox(StructType)
def _unbox_struct(_: StructType, instance: Value, context: _UnboxContext) -> NativeValue:
    address = context.pyapi.object_getattr_string(instance, "_address")
    pointer = context.builder.bitcast(context.pyapi.long_as_voidptr(address), INT64.as_pointer())
    context.pyapi.decref(address)
    return NativeValue(pointer)


@infer_getattr
class _FieldTemplate(AttributeTemplate):
    key = StructType

    def generic_resolve(self, struct: StructType, name: str) -> types.Type | None:
        return struct.fields[name][1] if name in struct.fields else None


def _get_word_pointer(builder: IRBuilder, struct: Value, offset: int, value_type: ir.Type) -> Value:
    return builder.bitcast(builder.gep(struct, [INT64(offset)]), value_type.as_pointer())


def _load_invariant_word(builder: IRBuilder, struct: Value, offset: int, value_type: ir.Type) -> Value:
    # Kernels never reassign arrays or nested structs, so LLVM may hoist these loads out of loops.
    value = builder.load(_get_word_pointer(builder, struct, offset, value_type))
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


@lower_getattr(StructType, None)
def _get_field(
    context: BaseContext, builder: IRBuilder, struct_type: StructType, struct: Value, name: str
) -> Value:
    offset, field_type = struct_type.fields[name]
    if field_type is types.none:
        return context.get_dummy_value()
    if field_type in _SCALAR_TYPES.values():
        value = builder.load(_get_word_pointer(builder, struct, offset, context.get_data_type(field_type)))
        tag_memory_access(value, f"{struct_type}.{name}")
        return context.data_model_manager[field_type].from_data(builder, value)
    if isinstance(field_type, StructType):
        return _load_invariant_word(builder, struct, offset, INT64.as_pointer())
    data = _load_invariant_word(builder, struct, offset, context.get_data_type(field_type.dtype).as_pointer())
    size = _load_invariant_word(builder, struct, offset + 1, INT64)
    return cgutils.make_anonymous_struct(builder, [data, size])


@lower_setattr(StructType, None)
def _set_field(
    context: BaseContext, builder: IRBuilder, signature: Signature, args: Values, name: str
) -> None:
    offset, field_type = signature.args[0].fields[name]
    if field_type not in _SCALAR_TYPES.values():
        raise TypeError(f"A kernel can assign only scalar fields, but {name} has type {field_type}.")
    value = context.cast(builder, args[1], signature.args[1], field_type)
    value = context.data_model_manager[field_type].as_data(builder, value)
    pointer = _get_word_pointer(builder, args[0], offset, value.type)
    tag_memory_access(builder.store(value, pointer), f"{signature.args[0]}.{name}")
