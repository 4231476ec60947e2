"""Eight-lane SIMD vectors for kernels. LLVM lowers them to AVX-512, AVX2 or NEON.

Arithmetic, bitwise operators and comparisons are elementwise, and a scalar operand is broadcast to every
lane. Every comparison with NaN is false, even `!=`.
No operation is fused or reordered, so results are bit-identical on every processor.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.errors import TypingError
from numba.core.imputils import lower_builtin
from numba.core.types import Type
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, models, register_model, type_callable

from tanoak._jit.codegen import INT32, INT64, Definition, Values, tag_memory_access
from tanoak._jit.span import FlatArrayType, get_element_pointer

SIMD_WIDTH = 8
#: For annotations: lanes exist only in compiled code.
Lanes = Any

type _BinaryEmitter = Callable[[IRBuilder, Value, Value], Value]
type _ScalarType = types.Integer | types.Float


class LanesType(Type):
    """`SIMD_WIDTH` values of one scalar type."""

    def __init__(self, dtype: Type) -> None:
        self.dtype = dtype
        super().__init__(f"lanes({dtype})")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, lanes: LanesType) -> None:
        element_type = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element_type, SIMD_WIDTH))


_INTS, _FLOATS, _MASK = LanesType(types.int32), LanesType(types.float64), LanesType(types.boolean)


def _emit_shuffle(builder: IRBuilder, a: Value, b: Value, indices: Iterable[int]) -> Value:
    indices = list(indices)
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(INT32, len(indices)), indices))


def _broadcast_value(
    context: BaseContext, builder: IRBuilder, value: Value, value_type: Type, lanes: LanesType
) -> Value:
    if isinstance(value_type, LanesType):
        return value
    undefined = ir.Constant(context.get_value_type(lanes), ir.Undefined)
    vector = builder.insert_element(
        undefined, context.cast(builder, value, value_type, lanes.dtype), INT32(0)
    )
    return _emit_shuffle(builder, vector, undefined, [0] * SIMD_WIDTH)


def _find_lanes_type(*operand_types: Type) -> LanesType | None:
    """Return the only lanes type among `operand_types`, or None if there is not exactly one."""
    lanes_types = {operand_type for operand_type in operand_types if isinstance(operand_type, LanesType)}
    return lanes_types.pop() if len(lanes_types) == 1 else None


def _require_lanes_type(*operand_types: Type) -> LanesType:
    if (lanes := _find_lanes_type(*operand_types)) is None:
        raise TypingError(f"Expected operands of exactly one lanes type, got {operand_types}.")
    return lanes


def _broadcast_operands(
    context: BaseContext, builder: IRBuilder, operand_types: Sequence[Type], operands: Values
) -> Values:
    lanes = _require_lanes_type(*operand_types)
    return [
        _broadcast_value(context, builder, *pair, lanes) for pair in zip(operands, operand_types, strict=True)
    ]


def _is_float(vector: Value) -> bool:
    return not isinstance(vector.type.element, ir.IntType)


def _emit_comparison(symbol: str, builder: IRBuilder, a: Value, b: Value) -> Value:
    return (builder.fcmp_ordered if _is_float(a) else builder.icmp_signed)(symbol, a, b)


def _emit_arithmetic(opcode: str, builder: IRBuilder, a: Value, b: Value) -> Value:
    return getattr(builder, f"f{opcode}" if _is_float(a) else opcode)(a, b)


def _emit_extremum(symbol: str, builder: IRBuilder, a: Value, b: Value) -> Value:
    return builder.select(_emit_comparison(symbol, builder, a, b), a, b)


_emit_add = functools.partial(_emit_arithmetic, "add")
_emit_min, _emit_max = functools.partial(_emit_extremum, "<"), functools.partial(_emit_extremum, ">")


def _emit_elementwise(
    emit: _BinaryEmitter, context: BaseContext, builder: IRBuilder, signature: Signature, args: Values
) -> Value:
    return emit(builder, *_broadcast_operands(context, builder, signature.args, args))


def _define_operator(name: str, emit: _BinaryEmitter, result_type: LanesType | None = None) -> None:
    """Register `operator.<name>` for lanes, and its in-place form if it has one."""

    def infer_type(a: Type, b: Type) -> Type | None:
        return (lanes := _find_lanes_type(a, b)) and (result_type or lanes)

    def emit_code(context: BaseContext, builder: IRBuilder, signature: Signature, args: Values) -> Value:
        return _emit_elementwise(emit, context, builder, signature, args)

    for function in filter(None, (getattr(operator, name), getattr(operator, f"i{name.strip('_')}", None))):
        type_callable(function)(lambda _: infer_type)
        for pair in ((LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType)):
            lower_builtin(function, *pair)(emit_code)


_OPCODES = {"truediv": "fdiv", "and_": "and_", "or_": "or_", "xor": "xor", "lshift": "shl", "rshift": "ashr"}
for _name in "add", "sub", "mul":
    _define_operator(_name, functools.partial(_emit_arithmetic, _name))
for _name, _opcode in _OPCODES.items():
    _define_operator(_name, getattr(IRBuilder, _opcode))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define_operator(_name, functools.partial(_emit_comparison, _symbol), _MASK)


def _create_intrinsic(definition: Callable[..., Definition]) -> Callable[..., Lanes]:
    function: Callable[..., Lanes] = intrinsic(definition)
    return function


def _define_elementwise(emit: _BinaryEmitter) -> Callable[..., Lanes]:
    def apply_elementwise(_: Context, a: Type, b: Type) -> Definition:
        return _require_lanes_type(a, b)(a, b), lambda *arguments: _emit_elementwise(emit, *arguments)

    return _create_intrinsic(apply_elementwise)


def _define_reduction(emit: _BinaryEmitter) -> Callable[..., Lanes]:
    def emit_code(context: BaseContext, builder: IRBuilder, signature: Signature, args: Values) -> Value:
        vector = args[0]
        for half in (4, 2, 1):
            halves = (
                _emit_shuffle(builder, vector, vector, range(start, start + half)) for start in (0, half)
            )
            vector = emit(builder, *halves)
        result = builder.extract_element(vector, INT32(0))
        return context.cast(builder, result, signature.args[0].dtype, signature.return_type)

    def reduce_lanes(_: Context, lanes: LanesType) -> Definition:
        return (types.int64 if lanes == _INTS else lanes.dtype)(lanes), emit_code

    return _create_intrinsic(reduce_lanes)


select_min, select_max = map(_define_elementwise, (_emit_min, _emit_max))
reduce_min, reduce_max, reduce_sum = map(_define_reduction, (_emit_min, _emit_max, _emit_add))


def _define_conversion(target: LanesType, source: LanesType, opcode: str) -> Callable[..., Lanes]:
    def emit_code(context: BaseContext, builder: IRBuilder, signature: Signature, args: Values) -> Value:
        if signature.args[0] == source:
            return getattr(builder, opcode)(args[0], context.get_value_type(target))
        return _broadcast_value(context, builder, args[0], signature.args[0], target)

    def convert_lanes(_: Context, value: Type) -> Definition:
        return target(value), emit_code

    return _create_intrinsic(convert_lanes)


#: Return int32 lanes: a broadcast scalar, or truncated float lanes.
to_int_lanes = _define_conversion(_INTS, _FLOATS, "fptosi")
#: Return float64 lanes: a broadcast scalar, or converted int32 lanes.
to_float_lanes = _define_conversion(_FLOATS, _INTS, "sitofp")


@intrinsic
def get_lane_indices(_: Context) -> Definition:
    """Return the int32 lanes 0, 1, ... 7."""
    return _INTS(), lambda *_: ir.Constant(ir.VectorType(INT32, SIMD_WIDTH), list(range(SIMD_WIDTH)))


@intrinsic
def select_lanes(_: Context, mask: Type, if_true: Type, if_false: Type) -> Definition:
    """Select elementwise, or without a branch between two scalars of one type."""
    if mask == types.boolean:
        return if_true(mask, if_true, if_true), lambda context, builder, signature, args: builder.select(
            *args
        )

    def emit_code(context: BaseContext, builder: IRBuilder, signature: Signature, args: Values) -> Value:
        return builder.select(args[0], *_broadcast_operands(context, builder, signature.args[1:], args[1:]))

    return _require_lanes_type(if_true, if_false)(mask, if_true, if_false), emit_code


@intrinsic
def to_bitmask(_: Context, mask: Type) -> Definition:
    """Return the result of a comparison as an integer with one bit per lane."""

    def emit_code(context: BaseContext, builder: IRBuilder, signature: Signature, args: Values) -> Value:
        return builder.zext(builder.bitcast(args[0], ir.IntType(SIMD_WIDTH)), INT64)

    return types.int64(mask), emit_code


def _get_vector_pointer(
    context: BaseContext,
    builder: IRBuilder,
    array_type: FlatArrayType,
    array: Value,
    index: Value,
    count: int,
) -> Value:
    pointer = get_element_pointer(context, builder, array_type, array, index, count)
    return builder.bitcast(
        pointer, ir.VectorType(context.get_data_type(array_type.dtype), count).as_pointer()
    )


@intrinsic
def load_lanes(_: Context, array: FlatArrayType, index: Type) -> Definition:
    """Read `array[index : index + SIMD_WIDTH]`."""

    def emit_code(context: BaseContext, builder: IRBuilder, signature: Signature, args: Values) -> Value:
        return builder.load(
            _get_vector_pointer(context, builder, array, args[0], args[1], SIMD_WIDTH), align=1
        )

    return LanesType(array.dtype)(array, types.intp), emit_code


@intrinsic
def store_lanes(_: Context, array: FlatArrayType, index: Type, value: Type) -> Definition:
    """Write `array[index : index + SIMD_WIDTH]`."""

    def emit_code(context: BaseContext, builder: IRBuilder, signature: Signature, args: Values) -> None:
        vector = _broadcast_value(context, builder, args[2], value, LanesType(array.dtype))
        pointer = _get_vector_pointer(context, builder, array, args[0], args[1], SIMD_WIDTH)
        tag_memory_access(builder.store(vector, pointer, align=1))

    return types.none(array, types.intp, value), emit_code


@intrinsic
def load_pairs(_: Context, pairs: FlatArrayType, pair_index: Type) -> Definition:
    """Read `SIMD_WIDTH` interleaved pairs, and return the lanes of the first and of the second members."""

    def emit_code(context: BaseContext, builder: IRBuilder, signature: Signature, args: Values) -> Value:
        start = builder.add(args[1], args[1])
        pointer = _get_vector_pointer(context, builder, pairs, args[0], start, 2 * SIMD_WIDTH)
        vector = builder.load(pointer, align=1)
        members = [_emit_shuffle(builder, vector, vector, range(i, 2 * SIMD_WIDTH, 2)) for i in (0, 1)]
        return context.make_tuple(builder, signature.return_type, members)

    return types.UniTuple(LanesType(pairs.dtype), 2)(pairs, types.intp), emit_code


@intrinsic
def store_pairs(_: Context, pairs: FlatArrayType, pair_index: Type, first: Type, second: Type) -> Definition:
    """Interleave the lanes `first` and `second`, and write them as `SIMD_WIDTH` pairs."""

    def emit_code(context: BaseContext, builder: IRBuilder, signature: Signature, args: Values) -> None:
        indices = [i // 2 + i % 2 * SIMD_WIDTH for i in range(2 * SIMD_WIDTH)]
        vector, start = _emit_shuffle(builder, args[2], args[3], indices), builder.add(args[1], args[1])
        pointer = _get_vector_pointer(context, builder, pairs, args[0], start, 2 * SIMD_WIDTH)
        tag_memory_access(builder.store(vector, pointer, align=1))

    return types.none(pairs, types.intp, first, second), emit_code


@intrinsic
def add_pair(_: Context, target: FlatArrayType, i: Type, source: FlatArrayType, j: Type) -> Definition:
    """Compute `target[i : i + 2] += source[j : j + 2]` with one addition."""

    def emit_code(context: BaseContext, builder: IRBuilder, signature: Signature, args: Values) -> None:
        pointer = _get_vector_pointer(context, builder, target, args[0], args[1], 2)
        addend = builder.load(_get_vector_pointer(context, builder, source, args[2], args[3], 2), align=1)
        total = _emit_add(builder, builder.load(pointer, align=1), addend)
        tag_memory_access(builder.store(total, pointer, align=1))

    return types.none(target, types.intp, source, types.intp), emit_code


def _emit_gather(
    context: BaseContext,
    builder: IRBuilder,
    array_type: FlatArrayType,
    array: Value,
    dtype: _ScalarType,
    offsets: Values,
) -> Value:
    """Emit one unaligned load of `dtype` per lane, at the element `offsets` of `array`."""
    vector = ir.Constant(context.get_value_type(LanesType(dtype)), ir.Undefined)
    element_count = dtype.bitwidth // array_type.dtype.bitwidth
    for lane, offset in enumerate(offsets):
        pointer = get_element_pointer(context, builder, array_type, array, offset, element_count)
        value = builder.load(builder.bitcast(pointer, vector.type.element.as_pointer()), align=1)
        vector = builder.insert_element(vector, value, INT32(lane))
    return vector


def _define_gather(dtype: _ScalarType) -> Callable[..., Lanes]:
    def emit_code(context: BaseContext, builder: IRBuilder, signature: Signature, args: Values) -> Value:
        array, indices, start, stride = args
        offsets = []
        for lane in range(SIMD_WIDTH):
            position = builder.add(start, INT64(lane))
            index = builder.load(get_element_pointer(context, builder, signature.args[1], indices, position))
            offsets.append(builder.mul(builder.zext(index, INT64), stride))
        return _emit_gather(context, builder, signature.args[0], array, dtype, offsets)

    def gather_lanes(
        _: Context, array: FlatArrayType, indices: Type, start: Type, stride: Type
    ) -> Definition:
        return LanesType(dtype)(array, indices, types.intp, types.intp), emit_code

    return _create_intrinsic(gather_lanes)


#: `gather_ints(array, indices, start, stride)` reads an int32 at `array[indices[start + lane] * stride]`.
gather_ints, gather_floats = _define_gather(types.int32), _define_gather(types.float64)


@intrinsic
def read_as_float(
    _: Context, scalar_class: types.NumberClass, array: FlatArrayType, offset: Type
) -> Definition:
    """Read a NumPy scalar type at `offset` of a byte array, as float64. `offset` may be int64 lanes."""
    dtype, is_vector = scalar_class.instance_type, isinstance(offset, LanesType)

    def emit_code(context: BaseContext, builder: IRBuilder, signature: Signature, args: Values) -> Value:
        offsets = args[2:]
        if is_vector:
            offsets = [builder.extract_element(args[2], INT32(lane)) for lane in range(SIMD_WIDTH)]
        vector = _emit_gather(context, builder, array, args[1], dtype, offsets)
        convert = builder.fpext if _is_float(vector) else builder.sitofp if dtype.signed else builder.uitofp
        vector = convert(vector, context.get_value_type(_FLOATS))
        return vector if is_vector else builder.extract_element(vector, INT32(0))

    return (_FLOATS if is_vector else types.float64)(scalar_class, array, offset), emit_code


@intrinsic
def get_compress_indices(_: Context, bitmask: Type) -> Definition:
    """Return the indices of the lanes that are set in `bitmask`, then those of the others, both ascending."""

    def emit_code(context: BaseContext, builder: IRBuilder, signature: Signature, args: Values) -> Value:
        is_clear = ~np.arange(2**SIMD_WIDTH)[:, None] >> np.arange(SIMD_WIDTH) & 1
        table = cgutils.make_bytearray(np.argsort(is_clear, kind="stable").astype(np.uint8).tobytes())
        table = context.insert_unique_const(builder.module, "compress_indices", table)
        rows = builder.bitcast(table, ir.VectorType(ir.IntType(8), SIMD_WIDTH).as_pointer())
        row = builder.load(builder.gep(rows, [args[0]]), align=1)
        return builder.zext(row, ir.VectorType(INT32, SIMD_WIDTH))

    return _INTS(types.int64), emit_code


@intrinsic
def permute_lanes(_: Context, lanes: LanesType, indices: Type) -> Definition:
    """Return `lanes[indices]`."""

    def emit_code(context: BaseContext, builder: IRBuilder, signature: Signature, args: Values) -> Value:
        # LLVM has no portable variable permute, and inside a loop it fails to recognize the expanded form.
        if "+avx2" in context.codegen().magic_tuple()[2].split(",") and lanes == _INTS:
            function_type = ir.FunctionType(args[0].type, [args[0].type] * 2)
            function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.x86.avx2.permd")
            return builder.call(function, args)
        result = ir.Constant(args[0].type, ir.Undefined)
        for lane in map(INT32, range(SIMD_WIDTH)):
            value = builder.extract_element(args[0], builder.extract_element(args[1], lane))
            result = builder.insert_element(result, value, lane)
        return result

    return lanes(lanes, indices), emit_code


@intrinsic
def scan_sum(_: Context, lanes: LanesType) -> Definition:
    """Return the inclusive prefix sums."""

    def emit_code(context: BaseContext, builder: IRBuilder, signature: Signature, args: Values) -> Value:
        vector, zeros = args[0], ir.Constant(args[0].type, None)
        for step in (1, 2, 4):
            # In each block of 2 * step lanes, add the total of the first half to the second half.
            indices = [i // step * step - 1 if i & step else SIMD_WIDTH for i in range(SIMD_WIDTH)]
            vector = _emit_add(builder, vector, _emit_shuffle(builder, vector, zeros, indices))
        return vector

    return lanes(lanes), emit_code
