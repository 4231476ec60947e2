"""A counter-based random number generator: any draw can be reproduced from its seed and counter."""

import numpy as np

from tanoak._jit.decorators import jit_inline


@jit_inline
def draw_random_bits(seed: int, counter: int) -> int:
    """Return 64 random bits from the SplitMix64 mixer. The result can be used as another seed."""
    z = np.uint64(seed) + np.uint64(counter + 1) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(z ^ (z >> np.uint64(31)))  # type: ignore[return-value]


@jit_inline
def to_unit_interval(random_bits: int) -> float:
    """Map `random_bits` to a uniform float in [0, 1)."""
    return (random_bits & 0x1FFFFFFFFFFFFF) * 2.0**-53


@jit_inline
def draw_random_index(random_bits: int, size: int) -> int:
    """Map `random_bits` to a uniform integer in [0, size)."""
    return int(to_unit_interval(random_bits) * size)
