import numpy as np
import pytest

from tanoak.persist._arrays import PackedArray, pack_array


@pytest.mark.parametrize(
    "array",
    [
        np.array([0.0, -0.0, 3.0]),
        np.array([np.nan, np.inf, 0.5]),
        np.append(np.arange(100.0), 0.1),
        np.array([2**63, 1], np.uint64),
        np.array([-(2**40), 1]),
        np.array([1.5, 2], np.float16),
        np.zeros(100_000),
        np.zeros((0, 3)),
        np.array(7),
        np.arange(12).reshape(3, 4)[::2, ::-1],
        np.array([True, False]),
        np.array(["煤", "coal"]),
        np.array([b"a", b"bc"]),
        np.array(["2020-01-01", "NaT"], "datetime64[ns]"),
    ],
    ids=lambda array: f"{array.dtype}{array.shape}",
)
def test_a_round_trip_is_bit_identical(array):
    unpacked = pack_array(array).unpack_array()
    assert (unpacked.dtype, unpacked.shape, unpacked.tobytes()) == (array.dtype, array.shape, array.tobytes())
    assert unpacked.flags.writeable


def test_a_big_endian_array_keeps_its_values():
    assert pack_array(np.array([1.25, 1e-300], ">f8")).unpack_array().tolist() == [1.25, 1e-300]


def test_bytes_are_never_read_as_pointers():
    with pytest.raises(ValueError, match="does not support dtype"):
        PackedArray("|O", (1,), "|O", False, pack_array(np.array([0.1])).chunk).unpack_array()


def test_a_shape_beyond_the_expansion_limit_is_rejected():
    with pytest.raises(ValueError, match="cannot expand to"):
        pack_array(np.zeros(8))._replace(shape=(2**40,)).unpack_array()
