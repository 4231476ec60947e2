"""Encode an in-memory table as the matrix that trees split on, and a target as class indices or numbers."""

from tanoak.tables.encoding._adapters import EncodedMatrix, TableAdapter, adapt_table
from tanoak.tables.encoding._features import (
    UnseenCategoryWarning,
    encode_features,
    encode_unchecked,
    learn_schema,
    reject_infinity,
)
from tanoak.tables.encoding._targets import encode_target, learn_classes, learn_regression_target
from tanoak.tables.encoding._time_targets import decode_target

__all__ = [
    "EncodedMatrix",
    "TableAdapter",
    "UnseenCategoryWarning",
    "adapt_table",
    "decode_target",
    "encode_features",
    "encode_target",
    "encode_unchecked",
    "learn_classes",
    "learn_regression_target",
    "learn_schema",
    "reject_infinity",
]
