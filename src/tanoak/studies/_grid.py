"""Expand parameter grids."""

import itertools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

Grid = Mapping[str, Iterable[object]]
_MAX_GRID_SIZE = 100_000


def expand_grid(grid: Grid | Sequence[Grid]) -> list[dict[str, object]]:
    """Return every parameter combination of `grid`. The last parameter varies fastest."""
    settings: list[dict[str, object]] = []
    for subgrid in [grid] if isinstance(grid, Mapping) else grid:
        if not isinstance(subgrid, Mapping):
            raise ValueError(f"grid must be a dict such as {{'max_depth': [3, None]}}. Got {grid!r}.")
        product = itertools.product(*itertools.starmap(list_parameter_values, subgrid.items()))
        combinations = itertools.islice(product, _MAX_GRID_SIZE + 1)
        settings += [dict(zip(subgrid, values, strict=True)) for values in combinations]
    if not 0 < len(settings) <= _MAX_GRID_SIZE:
        size = "more" if settings else "0"
        raise ValueError(f"grid must have from 1 to {_MAX_GRID_SIZE:,} combinations. Got {size}.")
    return settings


def list_parameter_values(name: str, values: Iterable[object]) -> list[object]:
    """Validate the values of parameter `name`, and convert NumPy scalars to Python scalars."""
    if isinstance(values, str | Mapping) or not np.iterable(values) or not (value_list := list(values)):
        raise ValueError(f"The values of {name!r} must be a non-empty list. Got {values!r}.")
    return [value.item() if isinstance(value, np.generic) else value for value in value_list]
