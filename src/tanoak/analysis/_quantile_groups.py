"""Divide rows into named groups of about equal size by a prediction."""

import numpy as np

from tanoak._utils.arrays import Array, Floats

_LEVELS = {
    1: ("equal",),
    2: ("lower", "higher"),
    3: ("lowest", "middle", "highest"),
    4: ("lowest", "lower", "higher", "highest"),
}


def group_by_quantile(values: Floats) -> dict[str, Array]:
    """Return the row indices of each quartile, lowest first. Equal values share a group."""
    edges = np.quantile(values, (0.25, 0.5, 0.75), method="lower")
    levels, codes = np.unique(np.searchsorted(edges, values), return_inverse=True)
    return {name: np.flatnonzero(codes == code) for code, name in enumerate(_LEVELS[len(levels)])}
