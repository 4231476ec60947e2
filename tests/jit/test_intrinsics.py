"""The bit primitives agree with Python's integers and NumPy's views."""

import numpy as np
import pytest
from numba.core.errors import TypingError

from tanoak._jit import intrinsics
from tanoak._jit.decorators import jit_kernel
from tanoak._jit.simd import load_lanes, store_lanes
from tanoak._jit.struct import Struct
from tanoak._utils.arrays import Floats

WORDS = [0, 1, 6, 2**31, 2**40 + 2**7, 2**63 - 1, -1, -(2**63)]
SORTED_FLOATS = [-np.inf, -1e308, -1.0, -5e-324, 0.0, 5e-324, 1.0, np.nextafter(1, 2), np.inf]


class FloatBuffer(Struct):
    values: Floats


@jit_kernel
def inspect_bits(word):
    return (
        intrinsics.count_set_bits(word),
        intrinsics.get_bit_length(word),
        intrinsics.find_lowest_bit(word),
        intrinsics.shift_right_unsigned(word, 5),
    )


@jit_kernel
def encode_and_decode_key(value):
    key = intrinsics.to_sort_key(value)
    return key, intrinsics.from_sort_key(key)


@pytest.mark.parametrize("word", WORDS)
def test_bit_operations_treat_a_word_as_unsigned(word):
    unsigned = word % 2**64
    lowest_bit = (unsigned & -unsigned).bit_length() - 1 if word else 64
    assert inspect_bits(word) == (unsigned.bit_count(), unsigned.bit_length(), lowest_bit, unsigned >> 5)


def test_bitcasts_match_a_numpy_view():
    def cast_values(values, out):
        store_lanes(out, 0, intrinsics.float_to_bits(load_lanes(values, 0)))
        return intrinsics.float_to_bits(values[2]), intrinsics.bits_to_float(out[3])

    values, actual = np.array(SORTED_FLOATS[:8]), np.empty(8, np.int64)
    assert jit_kernel(cast_values)(values, actual) == (values.view(np.int64)[2], values[3])
    np.testing.assert_array_equal(actual, values.view(np.int64))


def test_sort_keys_are_strictly_monotonic_and_invertible():
    keys, decoded = zip(*map(encode_and_decode_key, SORTED_FLOATS), strict=True)
    assert list(keys) == sorted(set(keys))
    assert list(decoded) == SORTED_FLOATS


def test_both_zeros_have_the_same_sort_key():
    assert encode_and_decode_key(-0.0)[0] == encode_and_decode_key(0.0)[0]


def test_unaligned_access_uses_native_byte_order():
    def write_and_read(data):
        intrinsics.write_unaligned_int32(data, 1, -2)
        return intrinsics.read_unaligned(np.int32, data, 1), intrinsics.read_unaligned(np.uint16, data, 3)

    data = np.zeros(6, np.uint8)
    actual = jit_kernel(write_and_read)(data)
    assert data.tobytes() == b"\0" + np.int32(-2).tobytes() + b"\0"
    assert actual == (-2, data[3:5].view(np.uint16)[0])


def test_a_prefetch_may_be_out_of_bounds():
    def prefetch_and_read(buffer):
        intrinsics.prefetch_element(buffer.values, 2**40, True)
        intrinsics.prefetch_element(buffer.values, -(2**40), False)
        return buffer.values[0]

    assert jit_kernel(prefetch_and_read)(FloatBuffer(values=np.ones(1))) == 1


def test_the_prefetch_level_must_be_a_constant():
    def prefetch_first(buffer, into_l1):
        intrinsics.prefetch_element(buffer.values, 0, into_l1)

    with pytest.raises(TypingError):
        jit_kernel(prefetch_first)(FloatBuffer(values=np.ones(1)), True)
