"""Each SIMD primitive gives the same bits as NumPy."""

import operator

import numpy as np
import pytest

from tanoak._jit import simd
from tanoak._jit.decorators import jit_kernel
from tanoak._jit.simd import load_lanes, store_lanes

INTS = np.array([[5, -3, 0, 70_000, -9, 1, 2, 12], [1, 3, 0, 7, 2, 1, 14, 4]], np.int32)
FLOATS = np.array([[0.1, -2.5, 0, 1e30, -0.0, 3, 1 / 3, -7.9], [0.2, 4, 1, 1e-9, 5, 3, 0.7, -1]])
ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.iadd]
BITWISE = [operator.and_, operator.or_, operator.xor, operator.lshift, operator.rshift]
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]


def pack_bits(mask):
    return np.packbits(mask, bitorder="little")[0]


def assert_bits_equal(actual, expected):
    assert actual.tobytes() == np.asarray(expected, actual.dtype).tobytes(), (actual, expected)


@pytest.mark.parametrize(
    ("operands", "function"),
    [(INTS, function) for function in ARITHMETIC + BITWISE]
    + [(FLOATS, function) for function in [*ARITHMETIC, operator.truediv]],
)
def test_operators_are_elementwise_and_broadcast_a_scalar(operands, function):
    def apply_operator(a, b, out):
        store_lanes(out, 0, function(load_lanes(a, 0), load_lanes(b, 0)))
        store_lanes(out, 8, function(load_lanes(a, 0), 3))
        store_lanes(out, 16, function(3, load_lanes(b, 0)))

    (a, b), actual = operands, np.empty(24, operands.dtype)
    jit_kernel(apply_operator)(a, b, actual)
    assert_bits_equal(actual, [function(a.copy(), b), function(a.copy(), 3), function(3, b)])


@pytest.mark.parametrize("operands", [INTS, FLOATS])
@pytest.mark.parametrize("function", COMPARISONS)
def test_a_comparison_gives_one_bit_per_lane(operands, function):
    def compare_lanes(a, b):
        return simd.to_bitmask(function(load_lanes(a, 0), load_lanes(b, 0)))

    assert jit_kernel(compare_lanes)(*operands) == pack_bits(function(*operands))


def test_every_comparison_with_nan_is_false():
    def compare_to_itself(values):
        lanes = load_lanes(values, 0)
        return simd.to_bitmask(lanes == lanes), simd.to_bitmask(lanes != lanes), simd.to_bitmask(lanes < 2)

    values = np.array([np.nan, 1] * 4)
    assert jit_kernel(compare_to_itself)(values) == (0b10101010, 0, 0b10101010)


@pytest.mark.parametrize("operands", [INTS, FLOATS])
def test_selection_is_elementwise(operands):
    def select_values(a, b, out):
        x, y = load_lanes(a, 0), load_lanes(b, 0)
        store_lanes(out, 0, simd.select_min(x, y))
        store_lanes(out, 8, simd.select_max(x, y))
        store_lanes(out, 16, simd.select_lanes(x > y, x, -1))
        return simd.select_lanes(a[0] > b[0], a[1], b[1])

    (a, b), actual = operands, np.empty(24, operands.dtype)
    assert jit_kernel(select_values)(a, b, actual) == (a[1] if a[0] > b[0] else b[1])
    assert_bits_equal(actual, [np.minimum(a, b), np.maximum(a, b), np.where(a > b, a, -1)])


@pytest.mark.parametrize("values", [INTS[0], FLOATS[1]])
def test_reductions_combine_halves_in_a_fixed_order(values):
    def reduce_values(values):
        lanes = load_lanes(values, 0)
        return simd.reduce_min(lanes), simd.reduce_max(lanes), simd.reduce_sum(lanes)

    expected_sum = values.reshape(2, 2, 2).sum(axis=0).sum(axis=0).sum()
    assert jit_kernel(reduce_values)(values) == (values.min(), values.max(), expected_sum)


@pytest.mark.parametrize("dtype", [np.int32, np.float64])
def test_scan_sum_gives_inclusive_prefix_sums(dtype):
    def scan_values(values):
        store_lanes(values, 0, simd.scan_sum(load_lanes(values, 0)))

    actual = INTS[0].astype(dtype)
    jit_kernel(scan_values)(actual)
    assert_bits_equal(actual, INTS[0].cumsum())


def test_conversions_truncate_floats_and_broadcast_scalars():
    def convert_values(ints, floats):
        int_lanes, float_lanes = load_lanes(ints, 0), load_lanes(floats, 0)
        store_lanes(ints, 0, simd.to_int_lanes(float_lanes))
        store_lanes(ints, 8, simd.to_int_lanes(-4) + simd.get_lane_indices())
        store_lanes(floats, 0, simd.to_float_lanes(int_lanes))
        store_lanes(floats, 8, simd.to_float_lanes(2))

    values = np.linspace(-2.9, 3.9, 16)
    ints, floats = INTS.flatten(), values.copy()
    jit_kernel(convert_values)(ints, floats)
    assert_bits_equal(ints, [np.trunc(values[:8]), np.arange(-4, 4)])
    assert_bits_equal(floats, [INTS[0], [2] * 8])


def test_an_unaligned_load_and_store_access_only_eight_elements():
    def copy_lanes(source, target):
        store_lanes(target, 3, load_lanes(source, 1))

    actual = np.zeros(12)
    jit_kernel(copy_lanes)(np.arange(1.0, 11), actual)
    assert actual.tolist() == [0, 0, 0, *range(2, 10), 0]


def test_pairs_are_deinterleaved_and_interleaved():
    def swap_members(pairs, out):
        first, second = simd.load_pairs(pairs, 1)
        store_lanes(out, 0, first)
        simd.store_pairs(out, 4, second, first)

    pairs, actual = np.arange(18.0).reshape(-1, 2), np.empty(24)
    jit_kernel(swap_members)(pairs.ravel(), actual)
    assert_bits_equal(actual, np.r_[pairs[1:, 0], pairs[1:, ::-1].ravel()])


def test_add_pair_changes_two_elements():
    def add_second_pair(target, source):
        simd.add_pair(target, 1, source, 2)

    actual = np.ones(4)
    jit_kernel(add_second_pair)(actual, np.array([9, 9, 0.5, -3]))
    assert actual.tolist() == [1, 1.5, -2, 1]


@pytest.mark.parametrize(("gather", "dtype"), [(simd.gather_ints, "i4"), (simd.gather_floats, "f8")])
def test_a_gather_reads_strided_indices(gather, dtype):
    def gather_values(values, indices, out):
        store_lanes(out, 0, gather(values, indices, 1, 2))

    values, actual = np.arange(-20, 20).astype(dtype), np.empty(8, dtype)
    indices = np.array([0, 7, 7, 19, 0, 3, 12, 1, 5], np.int32)
    jit_kernel(gather_values)(values, indices, actual)
    assert_bits_equal(actual, values[2 * indices[1:]])


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64, np.uint8])
def test_read_as_float_converts_unaligned_values(dtype):
    def read_values(data, offsets, out):
        store_lanes(out, 0, simd.read_as_float(dtype, data, load_lanes(offsets, 0)))
        return simd.read_as_float(dtype, data, offsets[0])

    values, actual = np.arange(-4, 4).astype(dtype), np.empty(8)
    data = np.frombuffer(b"\0" + values.tobytes(), np.uint8).copy()
    offsets = 1 + values.itemsize * np.arange(7, -1, -1)
    assert jit_kernel(read_values)(data, offsets, actual) == values[-1]
    assert_bits_equal(actual, values[::-1])


@pytest.mark.parametrize("values", [INTS[0], FLOATS[0]])
def test_compress_indices_give_a_stable_partition_for_every_bitmask(values):
    def partition_values(values, out):
        for bitmask in range(256):
            indices = simd.get_compress_indices(bitmask)
            store_lanes(out, 8 * bitmask, simd.permute_lanes(load_lanes(values, 0), indices))

    actual = np.empty(256 * 8, values.dtype)
    jit_kernel(partition_values)(values, actual)
    masks = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little").astype(bool)
    assert_bits_equal(actual, [np.r_[values[mask], values[~mask]] for mask in masks])
