"""Detect labels that are spelled in several ways, such as "OK", "ok" and "Ok"."""

import re
from collections import defaultdict

import pyarrow as pa
import pyarrow.compute as pc

from tanoak._utils.text import format_count
from tanoak.tables._arrow_types import is_string_type
from tanoak.tables._diagnostics import Finding, format_list, quote_value

#: A separator between digits is significant: 1-12 is not 11-2.
_SEPARATOR = r"([^\d\s_-])[\s_-]+([^\d\s_-])"
_GENOTYPE = re.compile(r"(?:([a-z])[/|]?\1\W?)+")
_WORD = re.compile(r"[^\W\d_]{3}|^(ok|ng|no|on|up|ja)$")
_ABBREVIATED_PAIRS = ({"y", "n"}, {"m", "f"}, {"t", "f"})
_MAX_TYPO_FRACTION = 0.1
_MAX_TYPO_LABELS = 10


def unify_spellings(name: str, column: pa.Array) -> tuple[pa.Array, Finding | None]:
    """Replace each spelling of a label with its most frequent one, unless case is significant in `column`."""
    if not is_string_type(column.type):
        return column, None
    labels, counts = pc.value_counts(column.drop_null()).flatten()
    keys = pc.replace_substring_regex(pc.utf8_lower(pc.utf8_trim_whitespace(labels)), _SEPARATOR, r"\1\2")
    if pc.count_distinct(keys).as_py() == len(labels):
        return column, None
    spellings: dict[str, dict[str, int]] = defaultdict(dict)
    for key, label, count in zip(keys.to_pylist(), labels.to_pylist(), counts.to_pylist(), strict=True):
        spellings[key][label] = count
    if _is_case_significant(spellings):
        return column, None
    replacements: dict[str, str] = {}
    row_count = 0
    for variants in spellings.values():
        usual = max(sorted(variants), key=variants.__getitem__)
        replacements |= dict.fromkeys(variants, usual)
        row_count += sum(variants.values()) - variants[usual]
    changes = {label: usual for label, usual in replacements.items() if label != usual}
    examples = format_list(f"{quote_value(label)} for {quote_value(changes[label])}" for label in changes)
    message = f"{quote_value(name)} has another spelling in {format_count(row_count, 'row')}: {examples}."
    unified = pa.array(replacements.values()).take(pc.index_in(column, pa.array(replacements)))
    return unified, Finding("spelling", name, row_count, message, values=tuple(changes))


def _is_case_significant(spellings: dict[str, dict[str, int]]) -> bool:
    """Return whether the labels are symbols, such as a and A, Aa and AA, or Co and CO, and not words."""
    collisions = {key: variants for key, variants in spellings.items() if len(variants) > 1}
    if any(map(_GENOTYPE.fullmatch, collisions)):
        return True
    if any(
        _WORD.search(key) and sum(map(_has_word_case, variants)) > 1 for key, variants in collisions.items()
    ):
        return False
    if any(set(collisions) <= pair <= set(spellings) for pair in _ABBREVIATED_PAIRS) and len(spellings) <= 3:
        return False
    return len(spellings) > _MAX_TYPO_LABELS or any(
        max(variants.values()) < (1 - _MAX_TYPO_FRACTION) * sum(variants.values())
        for variants in collisions.values()
    )


def _has_word_case(label: str) -> bool:
    return label in (label.lower(), label.upper(), label.title(), label.capitalize())
