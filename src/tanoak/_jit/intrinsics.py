"""Bit manipulation, unaligned access and prefetch instructions that Numba does not expose."""

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.types import Type
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from tanoak._jit.codegen import INT32, INT64, Definition, Values, tag_memory_access
from tanoak._jit.decorators import jit_inline
from tanoak._jit.simd import LanesType
from tanoak._jit.span import FlatArrayType, get_element_pointer

_INT_TO_INT = types.int64(types.int64)


@intrinsic
def find_lowest_bit(_: Context, word: Type) -> Definition:
    """Return the index of the lowest set bit, or 64 if there is none."""
    return _INT_TO_INT, lambda context, builder, signature, args: builder.cttz(args[0], cgutils.false_bit)


@intrinsic
def count_set_bits(_: Context, word: Type) -> Definition:
    """Return the population count."""
    return _INT_TO_INT, lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def get_bit_length(_: Context, word: Type) -> Definition:
    """Return `int.bit_length` of `word`, interpreted as unsigned."""

    def emit_code(context: BaseContext, builder: IRBuilder, signature: Signature, args: Values) -> Value:
        return builder.sub(INT64(64), builder.ctlz(args[0], cgutils.false_bit))

    return _INT_TO_INT, emit_code


@intrinsic
def shift_right_unsigned(_: Context, word: Type, bit_count: Type) -> Definition:
    """Shift right, filling with zeros."""
    return types.int64(types.int64, types.int64), lambda context, builder, signature, args: builder.lshr(
        *args
    )


def _emit_bitcast(context: BaseContext, builder: IRBuilder, signature: Signature, args: Values) -> Value:
    return builder.bitcast(args[0], context.get_value_type(signature.return_type))


@intrinsic
def float_to_bits(_: Context, value: Type) -> Definition:
    """Reinterpret a float64, or float64 lanes, as int64."""
    signature = LanesType(types.int64)(value) if isinstance(value, LanesType) else types.int64(types.float64)
    return signature, _emit_bitcast


@intrinsic
def bits_to_float(_: Context, word: Type) -> Definition:
    """Reinterpret an int64 as a float64."""
    return types.float64(types.int64), _emit_bitcast


@intrinsic
def write_unaligned_int32(_: Context, array: FlatArrayType, offset: Type, value: Type) -> Definition:
    """Write an int32 at any `offset` of a byte array."""

    def emit_code(context: BaseContext, builder: IRBuilder, signature: Signature, args: Values) -> None:
        pointer = get_element_pointer(context, builder, array, args[0], args[1], 4)
        tag_memory_access(builder.store(args[2], builder.bitcast(pointer, INT32.as_pointer()), align=1))

    return types.none(array, types.intp, types.int32), emit_code


@intrinsic
def read_unaligned(
    _: Context, scalar_class: types.NumberClass, array: FlatArrayType, offset: Type
) -> Definition:
    """Read a value of a NumPy scalar type at any `offset` of a byte array."""
    dtype = scalar_class.instance_type

    def emit_code(context: BaseContext, builder: IRBuilder, signature: Signature, args: Values) -> Value:
        pointer = get_element_pointer(context, builder, array, args[1], args[2], dtype.bitwidth // 8)
        return builder.load(builder.bitcast(pointer, context.get_data_type(dtype).as_pointer()), align=1)

    return dtype(scalar_class, array, types.intp), emit_code


@intrinsic
def prefetch_element(_: Context, span: FlatArrayType, index: Type, into_l1: Type) -> Definition | None:
    """Prefetch `span[index]` into L1 or L2, by the constant `into_l1`. `index` may be out of bounds."""
    if not isinstance(into_l1, types.BooleanLiteral):
        return None

    def emit_code(context: BaseContext, builder: IRBuilder, signature: Signature, args: Values) -> None:
        pointer = builder.gep(builder.extract_value(args[0], 0), [args[1]])
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT32, INT32, INT32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        locality = INT32(2 + into_l1.literal_value)
        builder.call(function, [builder.bitcast(pointer, cgutils.voidptr_t), INT32(0), locality, INT32(1)])

    return types.none(span, types.intp, into_l1), emit_code


@jit_inline
def _invert_negative_magnitude(word: int) -> int:
    return word ^ ((word >> 63) & 0x7FFFFFFFFFFFFFFF)


@jit_inline
def to_sort_key(value: float) -> int:
    """Return an integer with the same ordering as the float `value`. Both zeros have the same key."""
    return _invert_negative_magnitude(float_to_bits(value + 0.0))


@jit_inline
def from_sort_key(key: int) -> float:
    """Invert `to_sort_key`."""
    value: float = bits_to_float(_invert_negative_magnitude(key))
    return value
