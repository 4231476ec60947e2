"""The decorators that compile Python functions to machine code.

Compiled code cannot allocate and does not raise: Python passes in every array, and division by zero
gives infinity or NaN. Set NUMBA_BOUNDSCHECK=1 to check every index.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import cast

import numba
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import compiler, registry
from numba.core.base import BaseContext
from numba.core.dispatcher import Dispatcher
from numba.core.imputils import lower_builtin
from numba.core.typing.templates import AbstractTemplate, Signature, infer_global

from tanoak._jit.cache import KernelCache
from tanoak._jit.codegen import Values
from tanoak._jit.pipeline import FunctionCompiler, KernelCompiler

_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def jit_kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile an entry point that Python calls. It releases the GIL and is cached on disk."""
    dispatcher = numba.njit(nogil=True, pipeline_class=KernelCompiler, **_OPTIONS)(function)
    dispatcher._cache = KernelCache(function)
    return cast(Function, dispatcher)


def specialize_kernel[Function: Callable[..., object]](kernel: Function, *arguments: object) -> Function:
    """Return the entry point of `kernel` for the types of `arguments`, which skips type dispatch."""
    return cast(Function, cast(Dispatcher, kernel).compile(tuple(map(numba.typeof, arguments))))


def jit_function[Function: Callable[..., object]](function: Function) -> Function:
    """Make `function` callable from kernels, never inlined. A call from Python runs it uncompiled."""
    _register_function(function, inline=False)
    return function


def jit_inline[Function: Callable[..., object]](function: Function) -> Function:
    """Like `jit_function`, but always inlined: for a small function in a hot loop."""
    _register_function(function, inline=True)
    return function


def _register_function(function: Callable[..., object], inline: bool) -> None:
    """Register `function` with Numba. Unlike `register_jitable`, this compiles it once for all callers."""

    @functools.cache
    def compile_function(argument_types: tuple[types.Type, ...]) -> compiler.CompileResult:
        flags, cpu = compiler.Flags(), registry.cpu_target
        cpu.options.parse_as_flags(flags, {"nopython": True, "forceinline": inline, **_OPTIONS})
        flags.no_compile = flags.no_cpython_wrapper = True
        pipeline = FunctionCompiler(
            cpu.typing_context, cpu.target_context, None, argument_types, None, flags, {}
        )
        return pipeline.compile_extra(function)

    class CallTemplate(AbstractTemplate):
        key = staticmethod(function)

        def generic(self, args: Sequence[types.Type], keywords: Mapping[str, types.Type]) -> Signature | None:
            return None if keywords else compile_function(tuple(map(types.unliteral, args))).signature

    infer_global(function, types.Function(CallTemplate))

    @lower_builtin(function, types.VarArg(types.Any))
    def emit_call(context: BaseContext, builder: IRBuilder, signature: Signature, args: Values) -> Value:
        result = compile_function(signature.args)
        context.add_linking_libs([result.library])
        callee = context.declare_function(builder.module, result.fndesc)
        status, value = context.call_conv.call_function(
            builder, callee, signature.return_type, signature.args, args, () if inline else ("noinline",)
        )
        if context.enable_boundscheck:
            with builder.if_then(status.is_error):
                context.call_conv.return_status_propagate(builder, status)
        return value
