"""Float64 vectors that span several SIMD registers, so that one pass of a loop handles many values.

They have the arithmetic operators of `simd` between two operands of one width. A width is the length of a
tuple, which is part of its type: a kernel is compiled once for each width that Python passes.
"""

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.types import Type
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, models, register_model

from tanoak._jit.codegen import INT32, Definition, Values, tag_memory_access
from tanoak._jit.simd import SIMD_WIDTH, LanesType
from tanoak._jit.span import FlatArrayType, get_element_pointer

#: One entry per `SIMD_WIDTH` lanes. The values are ignored.
type Width = tuple[int, ...]


class WideLanesType(LanesType):
    """`count` float64 values."""

    def __init__(self, count: int) -> None:
        self.dtype, self.count = types.float64, count
        Type.__init__(self, f"wide_lanes({count})")


@register_model(WideLanesType)
class _WideLanesModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, lanes: WideLanesType) -> None:
        super().__init__(manager, lanes, ir.VectorType(ir.DoubleType(), lanes.count))


def _emit_broadcast(builder: IRBuilder, scalar: Value, count: int) -> Value:
    undefined = ir.Constant(ir.VectorType(scalar.type, count), ir.Undefined)
    first_lane = ir.Constant(ir.VectorType(INT32, count), None)
    return builder.shuffle_vector(builder.insert_element(undefined, scalar, INT32(0)), undefined, first_lane)


@intrinsic
def fill_wide(_: Context, width: types.BaseTuple, value: Type) -> Definition:
    """Return the scalar `value` in every lane."""
    lanes = WideLanesType(len(width) * SIMD_WIDTH)

    def emit_code(context: BaseContext, builder: IRBuilder, signature: Signature, args: Values) -> Value:
        return _emit_broadcast(builder, args[1], lanes.count)

    return lanes(width, types.float64), emit_code


@intrinsic
def load_wide(_: Context, width: types.BaseTuple, array: FlatArrayType, index: Type) -> Definition:
    """Read consecutive values from `array[index]` on."""
    lanes = WideLanesType(len(width) * SIMD_WIDTH)

    def emit_code(context: BaseContext, builder: IRBuilder, signature: Signature, args: Values) -> Value:
        pointer = get_element_pointer(context, builder, array, args[1], args[2], lanes.count)
        return builder.load(builder.bitcast(pointer, context.get_value_type(lanes).as_pointer()), align=1)

    return lanes(width, array, types.intp), emit_code


@intrinsic
def store_wide(_: Context, array: FlatArrayType, index: Type, lanes: WideLanesType) -> Definition:
    """Write consecutive values from `array[index]` on."""

    def emit_code(context: BaseContext, builder: IRBuilder, signature: Signature, args: Values) -> None:
        pointer = get_element_pointer(context, builder, array, args[0], args[1], lanes.count)
        tag_memory_access(
            builder.store(args[2], builder.bitcast(pointer, args[2].type.as_pointer()), align=1)
        )

    return types.none(array, types.intp, lanes), emit_code


@intrinsic
def select_by_bits(_: Context, bits: Type, if_set: WideLanesType, if_clear: WideLanesType) -> Definition:
    """Select each of up to 64 lanes by the bit of the integer `bits` at its index."""

    def emit_code(context: BaseContext, builder: IRBuilder, signature: Signature, args: Values) -> Value:
        if "+avx512f" in context.codegen().magic_tuple()[2].split(","):
            low_bits = builder.trunc(args[0], ir.IntType(if_set.count))
            mask = builder.bitcast(low_bits, ir.VectorType(ir.IntType(1), if_set.count))
        else:
            # Without mask registers, a blend reads sign bits. LLVM would unpack a bitcast at every use.
            words = _emit_broadcast(builder, args[0], if_set.count)
            shifted = builder.shl(words, ir.Constant(words.type, [63 - lane for lane in range(if_set.count)]))
            mask = builder.icmp_signed("<", shifted, ir.Constant(words.type, None))
        return builder.select(mask, args[1], args[2])

    return if_set(types.int64, if_set, if_set), emit_code
