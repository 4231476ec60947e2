"""A dictionary-encoded string column, so that pattern matching runs once per distinct value."""

import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tanoak.tables._parsing.patterns import MISSING_TOKENS, PADDING, STATUS_TOKENS, ValueKind, classify_value

_SAMPLE_SIZE = 64
_CASED_MISSING_TOKENS, _CASED_STATUS_TOKENS = (
    frozenset(convert_case(token) for token in tokens for convert_case in (str.lower, str.upper, str.title))
    for tokens in (MISSING_TOKENS, STATUS_TOKENS)
)


@functools.lru_cache(16)
def _get_token_array(tokens: frozenset[str]) -> pa.Array:
    return pa.array(sorted(tokens), pa.string())


def mask_default_tokens(strings: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Return `strings` with exact missing and status tokens set to null, and the status tokens found."""
    is_status = pc.is_in(strings, _get_token_array(_CASED_STATUS_TOKENS))
    is_missing = pc.is_in(strings, _get_token_array(_CASED_MISSING_TOKENS))
    return pc.if_else(pc.or_(is_status, is_missing), None, strings), strings.filter(is_status)


class DistinctStrings:
    """The distinct trimmed values of a string column. Array arguments have one element per distinct value."""

    def __init__(self, strings: pa.Array, missing_tokens: frozenset[str]) -> None:
        encoded = strings.dictionary_encode()
        self._indices = encoded.indices
        values = pc.utf8_trim(encoded.dictionary, PADDING)
        if not pc.all(pc.string_is_ascii(values)).as_py():
            values = pc.utf8_normalize(pc.replace_substring(values, "\xa0", " "), "NFC")
        lowercase = pc.utf8_lower(values)
        #: Null for a missing value.
        self.values = pc.if_else(pc.is_in(lowercase, _get_token_array(missing_tokens | {""})), None, values)
        is_token = pc.is_in(lowercase, _get_token_array(MISSING_TOKENS | STATUS_TOKENS))
        #: The input of the number and date parsers: also null for status tokens such as "-" and "Bad".
        self.candidates = pc.if_else(is_token, None, self.values)
        self._row_counts = np.bincount(self._indices.drop_null().to_numpy(), minlength=len(values))

    def expand_to_rows(self, values: pa.Array) -> pa.Array:
        """Return the element of `values` for each row."""
        return values.take(self._indices)

    def count_rows(self, values: pa.Array) -> int:
        """Return the number of rows whose element of `values` is not null."""
        return int(self._row_counts[np.asarray(values.is_valid())].sum())

    def has_few_failures(self, parsed: pa.Array) -> bool:
        """Return whether the candidates that are null in `parsed` are invalid entries and not categories."""
        failed = pc.if_else(parsed.is_null(), self.candidates, None)
        parsed_rows, failed_rows = self.count_rows(parsed), self.count_rows(failed)
        parsed_distinct, failed_distinct = (len(values) - values.null_count for values in (parsed, failed))
        is_rare = 9 * failed_rows <= parsed_rows or (failed_rows == 1 and parsed_rows >= 3)
        # A sensor outage fills many rows with a few distinct messages.
        is_repetitive = failed_distinct <= 10 and parsed_distinct >= 10 * failed_distinct
        return parsed_rows > 0 and (is_rare or is_repetitive)

    def sample_kinds(self) -> set[ValueKind]:
        """Return the kinds in an evenly spaced sample of the candidates."""
        candidates = self.candidates.drop_null()
        return set(map(classify_value, candidates[:: max(1, len(candidates) // _SAMPLE_SIZE)].to_pylist()))
