"""A Numba release that removes or bypasses a hook would only slow compilation. These tests fail instead."""

import functools
import inspect
import re
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core import registry
from numba.core.caching import NullCache
from numba.core.compiler_machinery import PassManager

import tanoak
from tanoak._jit import cache, pipeline, span
from tanoak._jit.decorators import jit_function, jit_kernel, specialize_kernel
from tanoak._jit.struct import Struct
from tanoak._utils.arrays import Floats

OVERRIDES = [
    pytest.param(cls, name, id=f"{cls.__name__}.{name}")
    for module in (cache, pipeline, span)
    for _, cls in inspect.getmembers(module, inspect.isclass)
    if cls.__module__ == module.__name__
    for name, method in vars(cls).items()
    if getattr(method, "__override__", False)
]


class Vector(Struct):
    values: Floats


def compile_new_kernel():
    """Compile and run a kernel and a callee that no in-memory cache contains."""

    @jit_function
    def get_second_value(vector):
        return vector.values[1:][0]

    @jit_kernel
    def double_second_value(vector):
        return 2 * get_second_value(vector)

    assert double_second_value(Vector(values=np.arange(3.0))) == 2
    return double_second_value


def test_the_overrides_are_discovered():
    assert len(OVERRIDES) == 9


@pytest.mark.parametrize(("cls", "name"), OVERRIDES)
def test_numba_defines_each_overridden_method(cls, name):
    numba_base = next(base for base in cls.__mro__ if base.__module__.startswith("numba."))
    assert callable(getattr(numba_base, name, None))


@pytest.mark.parametrize(("cls", "name"), OVERRIDES)
def test_numba_calls_each_overriding_method(cls, name, monkeypatch):
    method, calls = vars(cls)[name], []

    @functools.wraps(method)
    def record_call(*args, **kwargs):
        calls.append(name)
        return method(*args, **kwargs)

    monkeypatch.setattr(cls, name, record_call)
    compile_new_kernel()
    assert calls


def test_numba_defines_each_assigned_private_attribute():
    library = registry.cpu_target.target_context.codegen().create_library("probe")
    assert (library._finalized, library._linking_libraries) == (False, [])
    assert hasattr(PassManager, "_ENFORCING")
    assert isinstance(numba.njit(lambda: 0)._cache, NullCache)


@pytest.mark.parametrize("name", ["resolve_function_type", "resolve_getattr"])
def test_type_inference_uses_the_memoized_context(name, monkeypatch):
    context = pipeline._memoize_typing_context(registry.cpu_target.typing_context)
    resolve, calls = vars(context)[name], []
    monkeypatch.setattr(context, name, lambda *args: calls.append(name) or resolve(*args))
    compile_new_kernel()
    assert calls


def test_a_callee_is_linked_into_its_kernel_with_internal_linkage():
    (code,) = compile_new_kernel().inspect_llvm().values()
    assert re.search(r"^define internal .*get_second_value", code, re.MULTILINE)


def test_a_specialized_kernel_gives_the_same_result():
    vector = Vector(values=np.array([0.0, 4.0]))
    assert specialize_kernel(compile_new_kernel(), vector)(vector) == 8


def test_only_the_jit_and_gpu_packages_import_numba():
    root, pattern = Path(tanoak.__file__).parent, re.compile(r"^\s*(from|import) (numba|llvmlite)", re.M)
    importers = [path for path in root.rglob("*.py") if pattern.search(path.read_text(encoding="utf-8"))]
    assert {path.relative_to(root).parts[0] for path in importers} == {"_jit", "_gpu"}
