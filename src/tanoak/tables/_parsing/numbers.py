"""Parse formatted numbers: 1,234.5, 1.234,5, (12), 45% or 3 kg."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tanoak.tables._arrow_types import has_match, is_all_null
from tanoak.tables._parsing.patterns import PLAIN_NUMBER
from tanoak.tables.options import DecimalMark

_TRIAL_CAST_SIZE = 256
_EXPONENT = r"(?:[eE][+-]?\d+)?"
_POINT_NUMBER = rf"^[+-]?(?:(?:[1-9]\d{{0,2}}(?:,\d{{2,3}})*,\d{{3}}|\d+)(?:\.\d*)?|\.\d+){_EXPONENT}$"
_COMMA_NUMBER = rf"^[+-]?(?:(?:[1-9]\d{{0,2}}(?:\.\d{{3}})+|\d+)(?:,\d+)?|,\d+){_EXPONENT}$"
_CASTABLE_NUMBER = rf"{PLAIN_NUMBER}|^[+-]?(?i:inf|infinity)$"
_CURRENCY = (
    r"[A-Z]{0,2}\p{Sc}|Rs\.?|Rp\.?|kr\.?|AED|ARS|AUD|BDT|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR|GBP|HKD|HUF|IDR|ILS"
    r"|INR|JPY|KES|KRW|MXN|MYR|NGN|NOK|NZD|PHP|PKR|PLN|RMB|RON|RUB|SAR|SEK|SGD|THB|TRY|TWD|UAH|USD|VND|ZAR"
)
_DURATION = r"^(?P<sign>-?)(?P<hours>\d+):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:[.,]\d+)?))?$"
_SUBSTITUTIONS = (
    ("[−–]", "-"),
    (r"^\((.*\d.*)\)$", r"-\1"),
    (r"^([^-]*\d) ?-$", r"-\1"),
    (r"^(-?)[$€£¥] ?", r"\1"),
    # Applied twice, because the matches of consecutive digit groups overlap.
    *[(r"(\d)[ '’](\d{3})", r"\1\2")] * 2,
    # A leading currency becomes a unit. Any other prefix, as in "Lot 12", makes a label.
    (rf"^(-?)({_CURRENCY}) ?(-?(?:[1-9][\d.,]*|0|0[.,]\d+))$", r"\1\3 \2"),
    (r"(\.\d+)[dD]([+-]\d+)$", r"\1e\2"),
)
_NUMBER_WITH_UNIT = r"^(?P<number>[+-]?[\d.,]*\d) ?(?P<unit>[^\d\s.,+\-][^\d\s]{0,7}[23]?)$"


class ParsedNumbers(NamedTuple):
    """The result of `parse_numbers`."""

    #: Null where a string is not a number.
    values: pa.Array
    decimal_mark: DecimalMark | None
    #: The suffix that was removed, such as 'kg' or '%'.
    unit: str
    #: A value such as 1,234, if the decimal mark could not be determined.
    ambiguous_value: str | None


def cast_numbers(strings: pa.Array) -> pa.Array | None:
    """Fast path: cast unformatted numbers to int64 or float64. Return None if any string is not one."""
    try:
        # A failing cast is slow, and a prefix nearly always predicts the failure.
        if len(strings) > _TRIAL_CAST_SIZE:
            strings.slice(0, _TRIAL_CAST_SIZE).cast(pa.float64())
        numbers = strings.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    try:
        return strings.cast(pa.int64()) if is_integer_valued(numbers) else numbers
    except pa.ArrowInvalid:
        return numbers


def is_integer_valued(numbers: pa.Array) -> bool:
    """Return whether no element of `numbers` has a fractional part."""
    if not pa.types.is_floating(numbers.type):
        return True
    values = (numbers.drop_null() if numbers.null_count else numbers).to_numpy()
    return bool((np.floor(values) == values).all())


def detect_decimal_mark(strings: pa.Array) -> DecimalMark | None:
    """Return the decimal mark of the majority of the unambiguous numbers in `strings`."""
    point_mask, comma_mask = _match_formats(strings)
    point_count = _count_true(pc.and_not(point_mask, comma_mask))
    return (
        "," if _count_true(pc.and_not(comma_mask, point_mask)) > point_count else "." if point_count else None
    )


def parse_numbers(
    strings: pa.Array, explicit: DecimalMark | None, default: DecimalMark | None
) -> ParsedNumbers:
    """Parse trimmed strings. 1,234 and 1.234 use the `explicit` mark, else the detected, else `default`."""
    unit, mark, ambiguous_value = "", explicit or default, None
    is_formatted = has_match(
        strings.filter(pc.invert(pc.match_substring_regex(strings, PLAIN_NUMBER))), r"\p{Nd}"
    )
    if is_formatted:
        strings = pc.utf8_normalize(strings, "NFKC")
        for pattern, replacement in _SUBSTITUTIONS:
            strings = pc.replace_substring_regex(strings, pattern, replacement)
        strings, unit = _strip_unit(strings)
    if is_formatted or mark == ",":
        mark = explicit or detect_decimal_mark(strings) or default
        point_mask, comma_mask = _match_formats(strings)
        if mark is None:
            ambiguous = strings.filter(
                pc.and_(pc.and_(point_mask, comma_mask), pc.match_substring(strings, ","))
            )
            ambiguous_value = ambiguous[0].as_py() if len(ambiguous) else None
        from_comma = pc.replace_substring(pc.replace_substring(strings, ".", ""), ",", ".")
        from_point = pc.if_else(point_mask, pc.replace_substring(strings, ",", ""), strings)
        use_comma = comma_mask if mark == "," else pc.and_not(comma_mask, point_mask)
        strings = pc.if_else(use_comma, from_comma, from_point)
    strings = pc.if_else(pc.match_substring_regex(strings, _CASTABLE_NUMBER), strings, None)
    if unit == "%":
        # An exponent parses 7.1% to the same float as 0.071; division by 100 does not.
        strings = pc.if_else(pc.match_substring_regex(strings, "[a-zA-Z]"), None, strings)
        strings = pc.binary_join_element_wise(strings, "e-2", "")
    return ParsedNumbers(cast_numbers(strings), mark, unit, ambiguous_value)


def parse_durations(strings: pa.Array) -> pa.Array:
    """Parse trimmed strings such as 70:46 or 70:46:00 as seconds. Any other string becomes null."""
    sign, *fields = pc.extract_regex(strings, _DURATION).flatten()
    hours, minutes, seconds = (
        pc.utf8_lpad(pc.replace_substring(field, ",", "."), 1, "0").cast(pa.float64()) for field in fields
    )
    total = pc.add(pc.multiply(pc.add(pc.multiply(hours, 60), minutes), 60), seconds)
    return pc.if_else(pc.equal(sign, "-"), pc.negate(total), total)


def _match_formats(strings: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Return masks of the strings that are valid with a decimal point, and with a decimal comma."""
    return pc.match_substring_regex(strings, _POINT_NUMBER), pc.match_substring_regex(strings, _COMMA_NUMBER)


def _strip_unit(strings: pa.Array) -> tuple[pa.Array, str]:
    """Strip the unit of the majority of the numbers. A value with another unit then fails to parse."""
    fields = pc.extract_regex(strings, _NUMBER_WITH_UNIT)
    units = pc.struct_field(fields, "unit")
    if is_all_null(units):
        return strings, ""
    counts = pc.value_counts(units.drop_null())
    mode = counts[pc.index(counts.field("counts"), pc.max(counts.field("counts"))).as_py()].as_py()
    if 2 * mode["counts"] <= _count_true(pc.match_substring_regex(strings, r"\d")):
        return strings, ""
    has_unit = pc.fill_null(pc.equal(units, mode["values"]), False)
    return pc.if_else(has_unit, pc.struct_field(fields, "number"), strings), mode["values"]


def _count_true(mask: pa.Array) -> int:
    return int(pc.sum(mask, min_count=0).as_py())
