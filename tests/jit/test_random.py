from tanoak._jit.decorators import jit_kernel
from tanoak._jit.random import draw_random_bits, draw_random_index, to_unit_interval


def test_random_bits_match_the_splitmix64_reference_sequence():
    def draw_bits(counter):
        return draw_random_bits(0, counter)

    actual = [bits % 2**64 for bits in map(jit_kernel(draw_bits), range(3))]
    assert actual == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]


def test_the_upper_bounds_are_exclusive():
    assert (to_unit_interval(0), to_unit_interval(-1)) == (0, 1 - 2**-53)
    assert (draw_random_index(0, 2**31), draw_random_index(-1, 2**31)) == (0, 2**31 - 1)
