"""Labels round-trip through encoding, and an invalid target raises an error that names the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from tanoak._model.schema import Schema
from tanoak.tables.encoding import encode_target, learn_classes

NO_CLASSES = Schema((), has_names=False)
STRING_LABELS = ["pear", "apple", "pear", "fig"]


@pytest.mark.parametrize(
    "y",
    [
        STRING_LABELS,
        np.array(STRING_LABELS),
        pd.Series(STRING_LABELS),
        pd.Series(STRING_LABELS, dtype="category"),
        pl.Series(STRING_LABELS),
        pa.chunked_array([STRING_LABELS]),
        np.array([9, -1, 9, 2], np.int8),
        np.array([2**63 + 2, 2**63, 2**63 + 2, 2**63 + 1], np.uint64),
        np.array([9.0, -1, 9, 2], np.float32),
        np.array(["2021", "2019", "2021", "2020"], "M8[ns]"),
    ],
    ids=lambda y: type(y).__name__,
)
def test_labels_round_trip_in_sorted_order(y):
    schema, codes = learn_classes(NO_CLASSES, y)
    assert codes[:, 0].tolist() == [2, 0, 2, 1]
    assert_array_equal(schema.get_labels()[codes[:, 0]], np.asarray(y), strict=True)
    assert_array_equal(encode_target(schema, y[1:]), codes[1:])


def test_each_output_has_its_own_classes():
    schema, codes = learn_classes(NO_CLASSES, pd.DataFrame({"a": ["y", "x"], "b": [3, 5]}))
    assert schema.classes == (("x", "y"), (3, 5))
    assert [schema.get_labels(output).tolist() for output in (0, 1)] == [["x", "y"], [3, 5]]
    assert codes.tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["a", None, "b"], r"missing \(NaN\) in 1 of 3 rows, first in row 1"),
        (pd.Series([1, None], dtype="Int64"), "missing"),
        (pd.Series([True, None], dtype="boolean"), "missing"),
        ([1.0, np.inf], "infinity"),
        ([0.5, 1], "continuous"),
        (["a", 1], "mixes text with numbers"),
        (np.zeros((2, 2, 2)), "one value per row"),
    ],
)
def test_invalid_labels_error_names_the_cause(y, message):
    with pytest.raises(ValueError, match=message):
        learn_classes(NO_CLASSES, y)


@pytest.mark.parametrize(
    ("y", "message"),
    [([1, None], "missing"), ([1, -np.inf], "infinity"), (STRING_LABELS, "Use a classifier")],
)
def test_invalid_regression_target_error_names_the_cause(y, message):
    with pytest.raises(ValueError, match=message):
        encode_target(NO_CLASSES, y)


def test_unknown_label_error_names_the_label():
    with pytest.raises(ValueError, match="'plum'"):
        encode_target(learn_classes(NO_CLASSES, STRING_LABELS)[0], ["fig", "plum"])


@pytest.mark.parametrize(
    "container", [pd.Series, pl.Series, lambda labels: pa.chunked_array([labels[:1], labels[1:]])]
)
def test_long_string_column_encodes_like_short_one(container):
    schema, codes = learn_classes(NO_CLASSES, container(STRING_LABELS * 1000))
    assert schema.get_labels()[codes[:, 0]].tolist() == STRING_LABELS * 1000
    assert schema.classes == (("apple", "fig", "pear"),)
    with pytest.raises(ValueError, match="first in row 4000"):
        learn_classes(NO_CLASSES, container([*STRING_LABELS * 1000, None]))
