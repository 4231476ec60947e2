"""Format numbers and names for a report."""

import math
from collections.abc import Sequence

import numpy as np

from tanoak._utils.arrays import Array


class Percentage(float):
    """A fraction that a table shows as a percentage."""


class Lines(str):
    """A table cell with one item per line, which gets the table's remaining width."""


def format_value(value: object, pad_zeros: bool = False) -> str:
    """Format an integer in full and a float to four significant digits."""
    if isinstance(value, Percentage):
        return format_percent(value)
    if isinstance(value, float | np.floating):
        value = float(value)
        if math.isnan(value):
            return "–"
        if pad_zeros and (value == 0 or 0.01 <= abs(value) <= 1):
            return f"{value:.4f}"
        if 999.95 <= abs(value) < 1e15:
            return f"{value:,.0f}"
        return format(value, "#.4g" if pad_zeros else ".4g")
    is_integer = isinstance(value, int | np.integer) and not isinstance(value, bool)
    return f"{value:,}" if is_integer else "–" if value is None else str(value)


def format_percent(fraction: float) -> str:
    """Format a fraction with enough digits that a value below 1 does not round to 100%."""
    if math.isnan(fraction):
        return "–"
    digits = 1 if fraction <= 0.999 or fraction >= 1 else -math.floor(math.log10(100 * (1 - fraction)))
    return f"{fraction:.{digits}%}"


def join_names(names: Sequence[str]) -> str:
    """Return 'a, b and c'."""
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def quote_name(name: object) -> str:
    """Enclose a column name or class label in typographic quotes."""
    return f"“{name}”"


def format_timestamps(values: Array) -> list[str]:
    """Format times in the coarsest unit, from days on, that represents all of them."""
    is_missing = np.isnat(values)
    units = (
        unit
        for unit in ("D", "m", "s", "ms")
        if (is_missing | (values.astype(f"M8[{unit}]") == values)).all()
    )
    texts = values.astype(f"M8[{next(units, 'us')}]").astype(str).tolist()
    return ["" if text == "NaT" else text.replace("T", " ") for text in texts]
