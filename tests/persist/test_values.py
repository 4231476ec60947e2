"""Serialization of the value types that an object's state may contain."""

import datetime
import json

import numpy as np
import pytest
import scipy.sparse

from tanoak.persist._values import ValueReader, ValueWriter


def run_round_trip(value):
    writer = ValueWriter(write_object=pytest.fail)
    text = json.dumps(writer.write_value(value), allow_nan=False)
    return ValueReader(writer.chunks).read_value(json.loads(text))


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 2**70, 0.1, -0.0, float("nan"), float("-inf"), "煤\ud800", b"\x00\xff"],
        {1: (2, [3]), "tuple": {"array": frozenset({4})}, (5, 6): None},
        [
            np.float32(0.1),
            np.int8(-3),
            np.True_,
            np.datetime64("2020-02-03"),
            np.dtype("u2"),
            np.dtype(object),
        ],
        np.array([["a", None], [1.5, (1, 2)]], object),
        datetime.datetime(2020, 1, 2, 3, 4, 5, 6),
    ],
)
def test_a_value_keeps_its_type_and_content(value):
    assert repr(run_round_trip(value)) == repr(value)


def test_a_fortran_array_keeps_its_layout():
    array = run_round_trip(np.asfortranarray([[1.0, 2, 3], [4, 5, 6]]))
    assert array.flags.f_contiguous
    assert array.tolist() == [[1, 2, 3], [4, 5, 6]]


def test_a_random_state_continues_its_sequence():
    state = np.random.RandomState(1)
    state.normal()
    assert run_round_trip(state).normal(size=3).tolist() == state.normal(size=3).tolist()


def test_a_random_state_with_an_out_of_range_position_is_rejected():
    writer = ValueWriter(write_object=pytest.fail)
    serialized = writer.write_value(np.random.RandomState(1))
    serialized["random_state"]["tuple"][1] = 10**6
    with pytest.raises(ValueError, match="random state is invalid"):
        ValueReader(writer.chunks).read_value(serialized)


def test_a_sparse_matrix_keeps_its_values():
    matrix = scipy.sparse.csc_array([[0, 1.5], [2, 0]])
    assert run_round_trip(matrix).toarray().tolist() == [[0, 1.5], [2, 0]]


def test_a_sparse_matrix_with_an_out_of_range_index_is_rejected():
    matrix = scipy.sparse.csc_array([[0, 1.5], [2, 0]])
    matrix.indices[0] = 7
    with pytest.raises(ValueError, match="must be <"):
        run_round_trip(matrix)
