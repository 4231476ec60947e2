"""Detect sentinels: codes such as -9999 that stand for a missing value in a numeric column."""

import re
from collections.abc import Sequence
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tanoak._model.schema import format_category
from tanoak._utils.text import format_count
from tanoak.tables._arrow_types import is_all_null, is_numeric_type
from tanoak.tables._diagnostics import Finding, TableDiagnostics, quote_value
from tanoak.tables._schema.training_ranges import convert_to_floats

_REPEATED_DIGIT = re.compile(r"-99(\.9+)?|-?(9{3,}(\.9+|\.25)?|9{3,}8|8{4,}|7{4,})")
_INTEGER_LIMITS = frozenset({2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1})
#: The fill values of netCDF, GIS rasters and instruments are at least this large.
_MIN_FILL_VALUE, _MIN_FILL_RATIO = 0.99e30, 1e15
_MAX_CODES_PER_SIDE = 3
#: No measurement or label is a code at or below this by coincidence, so such a code needs less evidence.
_MAX_UNAMBIGUOUS_CODE = -999
_MIN_DISTINCT_VALUES = 10
#: The minimum distance from a repeated code to the other values, in units of their range.
_MIN_NEGATIVE_DISTANCE, _MIN_POSITIVE_DISTANCE = 1, 5
_SINGLE_OCCURRENCE_FACTOR = 4


def find_sentinels(name: str, column: pa.Array, is_label: bool = False) -> Finding | None:
    """Find the extreme values of `column` that have the form of a code and are far from all other values."""
    if not is_numeric_type(column.type) or is_all_null(column):
        return None
    values = convert_to_floats(column.drop_null() if column.null_count else column)
    if not (_is_code(values.item(values.argmin())) or _is_code(values.item(values.argmax()))):
        return None
    distinct, counts = np.unique(values, return_counts=True)
    low_count, high_count = (
        len(list(takewhile(_is_code, side[:_MAX_CODES_PER_SIDE]))) for side in (distinct, distinct[::-1])
    )
    others = distinct[low_count : len(distinct) - high_count]
    if not len(others):
        return None
    is_measurement = len(others) >= _MIN_DISTINCT_VALUES and not is_label
    codes, row_count = [], 0
    for index in (*range(low_count), *range(-high_count, 0)):
        code, count = float(distinct[index]), int(counts[index])
        # A positive code is a state of its own if it is the usual value, or if "missing" has another form.
        is_state = code > 0 and (2 * count >= len(column) or column.null_count > 0)
        is_eligible = code <= _MAX_UNAMBIGUOUS_CODE or (is_measurement and not is_state)
        if is_eligible and _is_distant(code, count, others[0], others[-1]):
            codes.append(code)
            row_count += count
    if not codes:
        return None
    message = (
        f"{quote_value(name)} is {' or '.join(map(_format_code, codes))} in "
        f"{format_count(row_count, 'row')}: a code for a missing value, far from the other values "
        f"({others[0]:g} to {others[-1]:g})."
    )
    return Finding("sentinel", name, row_count, message, values=tuple(codes))


def find_unseen_sentinels(column: pa.Array, low: float, high: float) -> list[float]:
    """Return the unambiguous codes in `column` that are far below the training range `low` to `high`."""
    values = convert_to_floats(column)
    extremes = np.unique(values[values <= _MAX_UNAMBIGUOUS_CODE]).tolist()
    # Each value is judged as a single occurrence, so that the result does not depend on the other rows.
    return [
        value for value in extremes if value < low and _is_code(value) and _is_distant(value, 1, low, high)
    ]


def mask_sentinels(
    name: str, column: pa.Array, codes: Sequence[float], diagnostics: TableDiagnostics
) -> pa.Array:
    """Set `codes` to null in a numeric `column`, and report their count."""
    if not codes or not is_numeric_type(column.type):
        return column
    values = convert_to_floats(column)
    # The tolerance matches a code such as 999.9 between float32 and float64.
    is_code = np.any([np.isclose(values, code, rtol=1e-7, atol=0) for code in codes], axis=0)
    message = "Codes far from all other values were treated as missing (--gaps overrides)"
    diagnostics.add_count(message, int(is_code.sum()), _format_code(values[is_code.argmax()]), name)
    return pc.if_else(pa.array(is_code), None, column)


def _format_code(code: float) -> str:
    return format_category(float(code)) if abs(code) < 2**53 and code % 1 == 0 else f"{code:.7g}"


def _is_code(value: float) -> bool:
    if not (value <= -99 or value >= 999):
        return False
    is_limit = abs(value) in _INTEGER_LIMITS or _MIN_FILL_VALUE <= abs(value) < np.inf
    return is_limit or bool(_REPEATED_DIGIT.fullmatch(_format_code(value)))


def _is_distant(code: float, count: int, low: float, high: float) -> bool:
    if abs(code) >= _MIN_FILL_VALUE:
        # Any large magnitude has this form, so the distance must exceed that in a heavy tail.
        return abs(code) > _MIN_FILL_RATIO * max(abs(low), abs(high))
    if code < 0 <= low and (count > 1 or code <= _MAX_UNAMBIGUOUS_CODE):
        return True
    distance, minimum = (
        (low - code, _MIN_NEGATIVE_DISTANCE) if code < 0 else (code - high, _MIN_POSITIVE_DISTANCE)
    )
    return distance > minimum * (1 if count > 1 else _SINGLE_OCCURRENCE_FACTOR) * (high - low)
