"""Spans: a struct's arrays in compiled code. They are flat, without negative indices or slice stops."""

import operator
from collections.abc import Callable
from typing import override

from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.compiler import StateDict
from numba.core.compiler_machinery import AnalysisPass, register_pass
from numba.core.datamodel import DataModelManager
from numba.core.errors import TypingError
from numba.core.imputils import lower_builtin
from numba.core.ir import Const, Var
from numba.core.ir_utils import get_definition, guard
from numba.core.typing import Context, Signature
from numba.extending import models, register_model, type_callable

from tanoak._jit.codegen import INT64, Values, tag_memory_access

type _Typer = Callable[..., types.Type | None]


class SpanType(types.Type):
    """A pointer and a length."""

    def __init__(self, dtype: types.Number) -> None:
        self.dtype = dtype
        super().__init__(f"span({dtype})")


#: The type of an argument that is a span or a flat NumPy array.
type FlatArrayType = SpanType | types.Array


@register_model(SpanType)
class _SpanModel(models.StructModel):
    def __init__(self, manager: DataModelManager, span: SpanType) -> None:
        super().__init__(manager, span, [("data", types.CPointer(span.dtype)), ("size", types.intp)])


def get_element_pointer(
    context: BaseContext,
    builder: IRBuilder,
    array_type: FlatArrayType,
    array: Value,
    index: Value,
    count: int = 1,
) -> Value:
    """Emit the address of `count` elements of a span or a flat array, with a bounds check if enabled."""
    if isinstance(array_type, SpanType):
        data, size = builder.extract_value(array, 0), builder.extract_value(array, 1)
    else:
        view = context.make_array(array_type)(context, builder, array)
        data, size = view.data, view.nitems
    if context.enable_boundscheck:
        exceeds_size = builder.icmp_signed(">", builder.add(index, INT64(count)), size)
        with cgutils.if_unlikely(builder, builder.or_(cgutils.is_neg_int(builder, index), exceeds_size)):
            message = f"out of bounds in {builder.function.name}"
            context.call_conv.return_user_exc(builder, IndexError, (message,))
    return builder.gep(data, [index], inbounds=True)


@type_callable(operator.getitem)
def _type_getitem(_: Context) -> _Typer:
    def infer_type(span: types.Type, index: types.Type) -> types.Type | None:
        if isinstance(span, SpanType) and isinstance(index, types.Integer):
            # With one integer type, a function is compiled once, whichever arrays its arguments came from.
            return types.int64 if isinstance(span.dtype, types.Integer) else span.dtype
        return span if isinstance(span, SpanType) and isinstance(index, types.SliceType) else None

    return infer_type


@type_callable(operator.setitem)
def _type_setitem(_: Context) -> _Typer:
    return lambda span, index, value: types.none if isinstance(span, SpanType) else None


@type_callable(len)
def _type_len(_: Context) -> _Typer:
    return lambda span: types.intp if isinstance(span, SpanType) else None


def _get_item_pointer(context: BaseContext, builder: IRBuilder, signature: Signature, args: Values) -> Value:
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    return get_element_pointer(context, builder, signature.args[0], args[0], index)


@lower_builtin(operator.getitem, SpanType, types.Integer)
def _get_item(context: BaseContext, builder: IRBuilder, signature: Signature, args: Values) -> Value:
    value = tag_memory_access(builder.load(_get_item_pointer(context, builder, signature, args)))
    return context.cast(builder, value, signature.args[0].dtype, signature.return_type)


@lower_builtin(operator.setitem, SpanType, types.Integer, types.Any)
def _set_item(context: BaseContext, builder: IRBuilder, signature: Signature, args: Values) -> None:
    value = context.cast(builder, args[2], signature.args[2], signature.args[0].dtype)
    tag_memory_access(builder.store(value, _get_item_pointer(context, builder, signature, args)))


@lower_builtin(operator.getitem, SpanType, types.SliceType)
def _get_tail(context: BaseContext, builder: IRBuilder, signature: Signature, args: Values) -> Value:
    start = context.make_helper(builder, signature.args[1], args[1]).start
    data = get_element_pointer(context, builder, signature.args[0], args[0], start, 0)
    size = builder.sub(builder.extract_value(args[0], 1), start)
    return cgutils.make_anonymous_struct(builder, [data, size])


@lower_builtin(len, SpanType)
def _get_length(context: BaseContext, builder: IRBuilder, signature: Signature, args: Values) -> Value:
    return builder.extract_value(args[0], 1)


@register_pass(mutates_CFG=False, analysis_only=True)
class CheckSpanSlices(AnalysisPass):
    """Rejects a span slice with a stop or a step. Type inference cannot: `[a:]` and `[a:b]` have one type."""

    _name = "check_span_slices"

    def __init__(self) -> None:
        super().__init__()

    @override
    def run_pass(self, state: StateDict) -> bool:
        """Raise `TypingError` at the first such slice. Return False, because the IR is unchanged."""
        for block in state.func_ir.blocks.values():
            for access in (*block.find_exprs("getitem"), *block.find_exprs("static_getitem")):
                index = access.index if access.op == "getitem" else access.index_var
                if (
                    isinstance(state.typemap[access.value.name], SpanType)
                    and index is not None
                    and isinstance(state.typemap[index.name], types.SliceType)
                    and not _is_tail_slice(state, index)
                ):
                    raise TypingError("A span supports only [start:], without a stop or a step.", access.loc)
        return False


def _is_tail_slice(state: StateDict, index: Var) -> bool:
    definition = guard(get_definition, state.func_ir, index)
    if isinstance(definition, Const):
        return definition.value.stop is None and definition.value.step is None
    if getattr(definition, "op", None) != "call" or len(definition.args) < 2:
        return False
    return all(state.typemap[argument.name] == types.none for argument in definition.args[1:])
