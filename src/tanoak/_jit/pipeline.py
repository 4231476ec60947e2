"""Compile a kernel with few of Numba's passes, and optimize it and its callees once, as one LLVM module.

By default Numba optimizes each function and generates its machine code, and repeats both inside every
caller. For deep call graphs of small functions, that is most of the compile time.

Mark each overridden Numba method with `@override`: `tests/jit/test_numba_hooks.py` checks that it is called.
"""

import copy
import functools
import gc
from collections.abc import Callable, Mapping, Sequence
from typing import override

import llvmlite.binding as llvm
from numba.core import typed_passes, untyped_passes
from numba.core.codegen import CodeLibrary, JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult
from numba.core.compiler_machinery import PassManager
from numba.core.types import Type
from numba.core.typing import Context, Signature

from tanoak._jit.span import CheckSpanSlices

#: Numba's other passes handle closures, array expressions and reference counts, which kernels do not use.
_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.DeadBranchPrune,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    CheckSpanSlices,
    typed_passes.PreLowerStripPhis,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)


class _DeferredLibrary(JITCodeLibrary):
    """A library that skips Numba's per-function optimization."""

    @override
    def _optimize_functions(self, ll_module: llvm.ModuleRef) -> None:
        pass


class _FunctionLibrary(_DeferredLibrary):
    """One function's unoptimized code, which runs only when linked into a kernel."""

    @override
    def finalize(self) -> None:
        self._finalized = True


class _KernelLibrary(_DeferredLibrary):
    """A kernel and all its callees."""

    @override
    def finalize(self) -> None:
        self._exported_names = {function.name for function in self.get_defined_functions()}
        # Callers come first, because the linker drops a function that is not yet referenced.
        self._linking_libraries = list(reversed(_collect_libraries(self, {})))[1:]
        super().finalize()

    @override
    def _optimize_final_module(self) -> None:
        for function in self.get_defined_functions():
            if function.name not in self._exported_names:
                function.linkage = llvm.Linkage.internal
        pass_manager, pass_builder = self._codegen._module_pass_manager()
        pass_manager.run(self._final_module, pass_builder)


def _collect_libraries(library: CodeLibrary, visited: dict[CodeLibrary, None]) -> dict[CodeLibrary, None]:
    """Add `library` and its dependencies to `visited`, in post-order."""
    if library not in visited:
        if not library._finalized or isinstance(library, _FunctionLibrary):
            for callee in library._linking_libraries:
                _collect_libraries(callee, visited)
        visited[library] = None
    return visited


@functools.cache
def _memoize_typing_context(context: Context) -> Context:
    """Return a copy of `context` that resolves each call signature once, not at every call site."""
    resolve_cached = functools.cache(lambda callee, args: context.resolve_function_type(callee, args, {}))

    def resolve_call(callee: Type | str, args: Sequence[Type], keywords: Mapping[str, Type]) -> Signature:
        if keywords or isinstance(callee, str):
            return context.resolve_function_type(callee, args, keywords)
        return resolve_cached(callee, tuple(args))

    memoized = copy.copy(context)
    memoized.resolve_function_type = resolve_call
    memoized.resolve_getattr = functools.cache(context.resolve_getattr)
    return memoized


class FunctionCompiler(Compiler):
    """A pipeline that stops at unoptimized LLVM IR."""

    library_class: type[_DeferredLibrary] = _FunctionLibrary

    @override
    def define_pipelines(self) -> list[PassManager]:
        """Replace Numba's code library, typing context and passes."""
        state = self.state
        state.library = self.library_class(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        state.typingctx = _memoize_typing_context(state.typingctx)
        pipeline = PassManager("kernel")
        pipeline._ENFORCING = False
        for compiler_pass in _PASSES:
            pipeline.add_pass(compiler_pass)
        pipeline.finalize()
        return [pipeline]


class KernelCompiler(FunctionCompiler):
    """A pipeline that links the callees, and then optimizes once."""

    library_class = _KernelLibrary

    @override
    def compile_extra(self, function: Callable[..., object]) -> CompileResult:
        """Compile with garbage collection disabled: it would repeatedly scan millions of live objects."""
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_enabled:
                gc.enable()
