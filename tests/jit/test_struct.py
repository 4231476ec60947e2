import pickle

import numpy as np
import pytest
from numba.core.errors import TypingError

from tanoak._jit.decorators import jit_inline, jit_kernel
from tanoak._jit.struct import Struct
from tanoak._utils.arrays import Floats, Int64s, UInt8s


class Buffer(Struct):
    values: Int64s
    offset: int = 0


@jit_inline
def slice_in_callee(buffer, start):
    return len(buffer.values[start : start + 1])


def test_a_tail_slice_matches_numpy():
    def read_tails(buffer, start):
        return len(buffer.values[start:]), buffer.values[start:][1], buffer.values[2:][0]

    buffer = Buffer(values=np.arange(10, 20))
    assert jit_kernel(read_tails)(buffer, 3) == read_tails(buffer, 3)


@pytest.mark.parametrize(
    "function",
    [
        lambda buffer, i: len(buffer.values[i : i + 2]),
        lambda buffer, i: len(buffer.values[1:3]),
        lambda buffer, i: len(buffer.values[:i]),
        lambda buffer, i: len(buffer.values[i::2]),
        lambda buffer, i: len(buffer.values[::-1]),
        lambda buffer, i: len(buffer.values[slice(i)]),
        lambda buffer, i: slice_in_callee(buffer, i),
    ],
)
def test_a_span_slice_with_a_stop_or_a_step_does_not_compile(function):
    with pytest.raises(TypingError, match=r"only \[start:\]"):
        jit_kernel(function)(Buffer(values=np.arange(10)), 3)


def test_an_unknown_field_is_an_error():
    buffer = Buffer(values=np.arange(3))
    with pytest.raises(TypeError, match="Buffer has no field 'ofset'"):
        Buffer(values=buffer.values, ofset=1)
    with pytest.raises(TypeError, match="Buffer has no field 'ofset'"):
        buffer.replace_fields(ofset=1)


def test_python_cannot_assign_a_field():
    with pytest.raises(AttributeError, match="replace_fields"):
        Buffer(values=np.arange(3)).offset = 1


class Record(Struct):
    count: int = -(2**40)
    scale: float = -0.1
    is_enabled: bool = True
    absent: None = None
    weights: Floats
    flags: UInt8s
    buffer: Buffer


@pytest.fixture
def record():
    buffer = Buffer(values=np.arange(10, 20), offset=4)
    return Record(weights=np.array([[0.5, 1.5], [2.5, 3.5]]), flags=np.array([255], np.uint8), buffer=buffer)


@jit_kernel
def read_scalars(record):
    return record.count, record.scale, record.is_enabled, record.absent is None, record.buffer.offset


@jit_kernel
def assign_scalars(record):
    record.count, record.scale, record.is_enabled = 7, 2, False
    record.buffer.offset += 1


def test_a_kernel_reads_every_scalar_type(record):
    assert read_scalars(record) == (-(2**40), -0.1, True, True, 4)


def test_assigned_scalars_persist_between_kernel_calls(record):
    assign_scalars(record)
    assert read_scalars(record) == (7, 2.0, False, True, 5)


def test_a_span_is_a_flat_view_of_its_array(record):
    def update_arrays(record):
        record.weights[3] += record.buffer.values[1]
        return len(record.weights), record.flags[0] + 1

    assert jit_kernel(update_arrays)(record) == (4, 256)
    assert record.weights.tolist() == [[0.5, 1.5], [2.5, 14.5]]


def test_a_kernel_cannot_assign_an_array_field(record):
    def assign_array(record):
        record.weights = record.weights[1:]

    with pytest.raises(Exception, match="only scalar fields"):
        jit_kernel(assign_array)(record)


def test_replace_fields_keeps_the_other_fields(record):
    assert read_scalars(record.replace_fields(scale=3.0)) == (-(2**40), 3.0, True, True, 4)


def test_an_unpickled_struct_has_its_own_memory(record):
    copy = pickle.loads(pickle.dumps(record))
    assign_scalars(record)
    assert read_scalars(copy) == (-(2**40), -0.1, True, True, 4)


@pytest.mark.parametrize("values", [np.arange(4, dtype=np.int32), np.arange(4)[::2]])
def test_an_array_of_the_wrong_dtype_or_layout_is_rejected(values):
    with pytest.raises(TypeError, match=r"Buffer\.values must be a C-contiguous int64 array"):
        Buffer(values=values)
