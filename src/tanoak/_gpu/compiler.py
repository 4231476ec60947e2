"""Compile kernels with numba-cuda. No other module knows which compiler is used.

CuPy loads and launches the result. Arrays are passed as raw pointers, which avoids Numba's check for a
negative index, and named tuples are passed field by field.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy as np
from llvmlite import ir
from numba import cuda
from numba.cuda import types
from numba.cuda.cudadrv import nvvm
from numba.cuda.extending import intrinsic

from tanoak._gpu.kernels.intrinsics import WARP_SIZE
from tanoak._gpu.linker import BuildOptions, Linker

_ALL_LANES = -1
_SHARED_ADDRESS_SPACE = 3
_REGISTERS_PER_MULTIPROCESSOR, _MAX_BLOCK_SIZE = 2**16, 1024
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_compile_inline = cuda.jit(device=True, forceinline=True)


def compile_ptx(
    kernel: Callable[..., None],
    arguments: tuple[object, ...],
    capability: tuple[int, int],
    options: BuildOptions,
) -> str:
    """Return a kernel's PTX for a compute capability, given arguments of the types that it will receive."""
    n_resident_threads = _REGISTERS_PER_MULTIPROCESSOR // options.max_registers
    if capability == (7, 5):
        n_resident_threads = min(n_resident_threads, _MAX_BLOCK_SIZE)
    with _patch_numba_cuda():
        ptx, _ = cuda.compile(
            _create_linker(capability, options).link_function(kernel),
            tuple(map(_get_numba_type, arguments)),
            device=False,
            abi="numba",
            cc=capability,
            launch_bounds=(_MAX_BLOCK_SIZE, max(1, n_resident_threads // _MAX_BLOCK_SIZE)),
        )
    # The compiler can leave a warp divergent at a barrier, which hangs `bar.sync` but not `barrier.sync`.
    return str(ptx).replace("\tbar.sync", "\tbarrier.sync")


def assemble_ptx(ptx: str, capability: tuple[int, int]) -> bytes:
    """Return the machine code for PTX. The driver could do this, but not if it is older than the compiler."""
    from cuda.core import Program, ProgramOptions

    options = ProgramOptions(arch="sm_{}{}".format(*capability))
    return bytes(Program(ptx, "ptx", options).compile("cubin").code)


@contextlib.contextmanager
def _patch_numba_cuda() -> Iterator[None]:
    # numba-cuda 0.30 looks up `np.row_stack`, which NumPy 2.5 removed. It has no option to turn off fused
    # multiply-add, which would round thresholds differently from the CPU.
    with (
        mock.patch.object(np, "row_stack", np.vstack, create=True),
        mock.patch.object(nvvm, "compile_ir", functools.partial(nvvm.compile_ir, fma=False)),
    ):
        yield


def _get_numba_type(value: Any) -> object:
    if isinstance(value, tuple):
        return types.BaseTuple.from_types([_get_numba_type(field) for field in value], type(value))
    if isinstance(value, float):
        return types.float64
    if isinstance(value, int | np.integer):
        return types.int64
    return types.CPointer(getattr(types, value.dtype.name))


def _define_atomic(operation: str) -> object:
    @intrinsic
    def apply_atomic(typing: Any, array: Any, index: Any, value: Any) -> Any:
        def generate_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            old = builder.atomic_rmw(operation, builder.gep(args[0], [args[1]]), args[2], "monotonic")
            return context.cast(builder, old, array.dtype, types.int64)

        return types.int64(array, types.int64, array.dtype), generate_ir

    return apply_atomic


def _define_shared_view(dtype: object) -> object:
    @intrinsic
    def get_shared(typing: Any) -> Any:
        def generate_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            words = builder.module.globals.get("shared_words")
            if words is None:
                words = ir.GlobalVariable(
                    builder.module, ir.ArrayType(_INT64, 0), "shared_words", _SHARED_ADDRESS_SPACE
                )
                words.linkage, words.align = "external", 8
            generic = builder.addrspacecast(words, words.value_type.as_pointer())
            return builder.bitcast(generic, context.get_value_type(signature.return_type))

        return types.CPointer(dtype)(), generate_ir

    return get_shared


def _define_register_read(register: str, limit: int) -> Callable[[], int]:
    """Return a function that reads a special register below `limit`, and marks its caller `optsize`.

    Otherwise the compiler unrolls every loop and hoists all that follows from the thread index, which spills
    registers to local memory.
    """

    @intrinsic
    def read_register(typing: Any) -> Any:
        def generate_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            builder.function.attributes.add("optsize")
            value = builder.asm(
                ir.FunctionType(_INT32, []), f"mov.u32 $0, %{register};", "=r", [], side_effect=True
            )
            return builder.zext(builder.and_(value, _INT32(limit - 1)), _INT64)

        return types.int64(), generate_ir

    reader: Callable[[], int] = read_register
    return reader


@intrinsic
def _offset_pointer(typing: Any, array: Any, index: Any) -> Any:
    return array(array, types.int64), lambda context, builder, _, args: builder.gep(args[0], [args[1]])


@intrinsic
def _decode_float32(typing: Any, bits: Any) -> Any:
    return types.float32(types.int32), lambda context, builder, _, args: builder.bitcast(
        *args, ir.FloatType()
    )


@intrinsic
def _encode_float32(typing: Any, value: Any) -> Any:
    def generate_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sext(builder.bitcast(args[0], _INT32), _INT64)

    return types.int64(types.float32), generate_ir


@intrinsic
def _reduce_max_by_instruction(typing: Any, value: Any) -> Any:
    def generate_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        text = f"redux.sync.max.s32 $0, $1, {_ALL_LANES};"
        call = builder.asm(ir.FunctionType(_INT32, [_INT32]), text, "=r,r", args, side_effect=True)
        call.attributes.add("convergent")
        return call

    return types.int32(types.int32), generate_ir


def _reduce_max_by_shuffles(value: int) -> int:
    for step in 16, 8, 4, 2, 1:
        value = max(value, cuda.shfl_xor_sync(_ALL_LANES, value, step))
    return value


@functools.cache
def _create_linker(capability: tuple[int, int], options: BuildOptions) -> Linker:
    """Callees are compiled once per linker, for one compute capability."""
    sum_type = types.int32 if options.int32_sums else types.int64
    views = {"int64": types.int64, "float64": types.float64, "int32": types.int32, "sums": sum_type}
    read_block_size = _define_register_read("ntid.x", 2 * _MAX_BLOCK_SIZE)
    symbols = {
        **options.get_constants(),
        **{f"get_shared_{name}": _define_shared_view(dtype) for name, dtype in views.items()},
        **{f"atomic_{name}": _define_atomic(name) for name in ("add", "min", "max", "or")},
        "get_thread_index": _define_register_read(
            "tid.x", WARP_SIZE if options.single_warp else _MAX_BLOCK_SIZE
        ),
        "get_block_index": _define_register_read("ctaid.x", 2**31),
        "get_block_size": _compile_inline(lambda: np.int64(WARP_SIZE))
        if options.single_warp
        else read_block_size,
        "get_grid_size": _define_register_read("nctaid.x", 2**31),
        "sync_threads": cuda.syncthreads,
        "shuffle_value": _compile_inline(lambda value, lane: cuda.shfl_sync(_ALL_LANES, value, lane)),
        "ballot_votes": _compile_inline(lambda vote: np.int64(np.uint32(cuda.ballot_sync(_ALL_LANES, vote)))),
        "reduce_warp_max": _reduce_max_by_instruction
        if capability >= (8, 0)
        else _compile_inline(_reduce_max_by_shuffles),
        # Numba's `int` would leave a 32-bit integer unchanged.
        "int": np.int64,
        "to_int32": np.int32,
        "to_sum_type": getattr(np, sum_type.name),
        "count_set_bits": _compile_inline(lambda value: np.int64(cuda.popc(np.uint32(value)))),
        "get_bit_length": _compile_inline(lambda value: 32 - np.int64(cuda.clz(np.int32(value)))),
        "decode_float32": _decode_float32,
        "encode_float32": _encode_float32,
        "offset_pointer": _offset_pointer,
    }
    return Linker(symbols, _compile_inline)
