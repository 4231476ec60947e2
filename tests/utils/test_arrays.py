import numpy as np
import pytest

from tanoak._utils.arrays import allocate_aligned, concatenate_chunks


@pytest.mark.parametrize("estimated_count", [1, 6, 10**12])
def test_concatenation_does_not_depend_on_the_estimated_count(estimated_count):
    rng = np.random.default_rng(0)
    chunks = [(rng.random((n, 3)), np.arange(n // 2, dtype=np.uint8)) for n in (1, 0, 40, 90_000, 2, 500)]
    for actual, arrays in zip(
        concatenate_chunks(iter(chunks), estimated_count), zip(*chunks, strict=True), strict=True
    ):
        np.testing.assert_array_equal(actual, np.concatenate(arrays), strict=True)


@pytest.mark.parametrize(("length", "alignment"), [(1, 64), (1000, 64), (2**18, 2**21)])
def test_an_array_is_aligned_to_a_cache_line_or_a_huge_page(length, alignment):
    array = allocate_aligned(length, np.int64)
    assert (array.shape, array.ctypes.data % alignment, array.flags.writeable) == ((length,), 0, True)
