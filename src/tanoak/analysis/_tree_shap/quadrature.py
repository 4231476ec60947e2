"""Gauss-Legendre rules on [0, 1]."""

import functools
import math

import numpy as np
from scipy.special import roots_legendre

from tanoak._jit.simd import SIMD_WIDTH
from tanoak._jit.struct import Struct
from tanoak._utils.arrays import Floats, Int32s


class QuadratureRules(Struct):
    """Row `n` of each array is the rule for paths of `n` players, padded with points of zero weight."""

    n_points: Int32s
    points: Floats
    weights: Floats
    absent_slopes: Floats  #: -1 / (1 - point): the logarithmic derivative of a factor whose indicator is 0.
    max_points: int  #: The length of a row, in whole vectors.


def _count_quadrature_points(n_players: int) -> int:
    """Return the number of points that integrate a path of `n_players` players to rounding error."""
    # Half the degree d is exact. For such products the error of n points also decays like
    # exp(-2 n^2 / d), which requires fewer points for d > 80.
    return max(1, math.ceil(min(n_players / 2, math.sqrt(20 * n_players))))


@functools.lru_cache(16)
def get_quadrature_rules(max_players: int) -> QuadratureRules:
    """Return the rules for paths of up to `max_players` players."""
    n_points = np.array([_count_quadrature_points(count) for count in range(max_players + 1)], np.int32)
    shape = max_players + 1, int(n_points[-1] + -n_points[-1] % SIMD_WIDTH)
    points, weights = np.full(shape, 0.5), np.zeros(shape)
    for count in np.unique(n_points):
        roots, root_weights = roots_legendre(count)
        points[n_points == count, :count] = (roots + 1) / 2
        weights[n_points == count, :count] = root_weights / 2
    return QuadratureRules(
        n_points=n_points,
        points=points,
        weights=weights,
        absent_slopes=-1 / (1 - points),
        max_points=shape[1],
    )
