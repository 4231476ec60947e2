"""Every kernel compiles to machine code for a real GPU, with the arguments that the host passes."""

import importlib.util
import pkgutil
from types import SimpleNamespace

import numpy as np
import pytest

from tanoak._engine.sampling import Sampler
from tanoak._gpu import kernels, predict
from tanoak._gpu.kernels.node_queue import split_nodes
from tanoak._gpu.linker import BuildOptions
from tests.gpu.builders import grow_trees

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("numba_cuda"), reason="needs numba-cuda")


def list_kernels():
    names = [f"{kernels.__name__}.{module.name}" for module in pkgutil.iter_modules(kernels.__path__)]
    members = [member for name in names for member in vars(importlib.import_module(name)).values()]
    return {member for member in members if getattr(member, "is_device_kernel", False)}


@pytest.fixture
def bound_arguments(simulate_device, monkeypatch):
    """Return the arguments of each (kernel, options) that a regressor and a classifier launch."""
    device, X = simulate_device(), np.random.default_rng(0).integers(0, 3, (60, 3)).astype(float)
    for y in np.arange(60.0), np.arange(60) % 2:
        forest = grow_trees(X, y, sampler=Sampler(0, 60, (60,)))
    predict.predict_means(forest, X, 1)
    # Compile with the constants of real hardware.
    monkeypatch.undo()
    return device.bound_arguments


def assert_compiles(monkeypatch, kernel, arguments, options, capability):
    from tanoak._gpu.compiler import assemble_ptx, compile_ptx

    # numba-cuda queries the device even when it is given a compute capability.
    device = SimpleNamespace(compute_capability=capability)
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: device)
    ptx = compile_ptx(kernel, arguments, capability, options)
    assert ".target sm_{}{}".format(*capability) in ptx
    assert "call.uni" not in ptx, "a function was not inlined"
    assert ".local" not in ptx, "a value is kept in local memory"
    assert "fma." not in ptx, "a fused multiply-add rounds differently from the CPU"
    assert assemble_ptx(ptx, capability).startswith(b"\x7fELF")


def test_the_other_kernels_compile_for_hopper(bound_arguments, monkeypatch):
    latest = {kernel: (arguments, options) for (kernel, options), arguments in bound_arguments.items()}
    assert latest.keys() == list_kernels()
    del latest[split_nodes]
    for kernel, (arguments, options) in latest.items():
        assert_compiles(monkeypatch, kernel, arguments, options, (9, 0))


@pytest.mark.parametrize(
    ("options", "capability"),
    [
        (BuildOptions(True, True, True, small_nodes=True, random_splits=True, category_bins=True), (9, 0)),
        (BuildOptions(int32_sums=True), (9, 0)),
        (BuildOptions(single_warp=True, shared_scratch=True), (7, 5)),
    ],
)
def test_the_splitter_compiles_with_each_option(bound_arguments, monkeypatch, options, capability):
    keys = [
        key for key in bound_arguments if key[0] is split_nodes and key[1].int32_sums == options.int32_sums
    ]
    assert_compiles(monkeypatch, split_nodes, bound_arguments[keys[0]], options, capability)
