"""A table encodes to the same matrix for every dataframe library and row count."""

import datetime as dt
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from tanoak.tables.encoding import EncodedMatrix, UnseenCategoryWarning, encode_features, learn_schema

NAN = np.nan
FRAME_CONVERTERS = {
    "pandas": lambda table: table.to_pandas(integer_object_nulls=True),
    "pandas with Arrow types": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_arrow,
    "lazy polars": lambda table: pl.from_arrow(table).lazy(),
    "arrow": lambda table: table,
    "arrow batch": lambda table: table.combine_chunks().to_batches()[0],
}
DAY = 86_400e6


@pytest.fixture(params=[(name, n_repeats) for name in FRAME_CONVERTERS for n_repeats in (1, 250)], ids=str)
def make_frame(request):
    """Build a frame from columns, repeated to select the scalar or the vectorized path."""
    name, n_repeats = request.param
    return lambda **columns: FRAME_CONVERTERS[name](pa.concat_tables([pa.table(columns)] * n_repeats))


def learn_and_encode(table, categorical=None):
    return encode_features(learn_schema(table, categorical), table)


TYPES = {
    "text": (pa.array(["b", None, "a"]), [1, NAN, 0]),
    "digits as text": (pa.array(["10", "09", "10"]), [1, 0, 1]),
    "categorical": (pa.array(["b", None, "a"]).dictionary_encode(), [1, NAN, 0]),
    "boolean": (pa.array([True, False, True]), [1, 0, 1]),
    "boolean with missing values": (pa.array([True, None, False]), [1, NAN, 0]),
    "integer with missing values": (pa.array([2**30 + 1, None, -3], pa.int32()), [2**30 + 1, NAN, -3]),
    "float32": (pa.array([0.1, None, NAN], pa.float32()), [np.float32(0.1), NAN, NAN]),
    "decimal": (pa.array([Decimal("0.29"), None, Decimal("1234.57")]), [0.29, NAN, 1234.57]),
    "date": (pa.array([dt.date(1970, 1, 3), None, dt.date(1969, 12, 31)]), [2 * DAY, NAN, -DAY]),
    "timestamp": (pa.array([5, None, 7], pa.timestamp("ms")), [5000, NAN, 7000]),
    "zoned timestamp": (pa.array([5, None, 7], pa.timestamp("us", "Asia/Tokyo")), [5, NAN, 7]),
    "nanoseconds": (pa.array([2**60 + 1, None, 2**60 + 2], pa.timestamp("ns")), [0, NAN, 1]),
    "duration": (pa.array([1500, None, 0], pa.duration("ms")), [1.5, NAN, 0]),
    "time of day": (pa.array([dt.time(1, 0, 30), None, dt.time(0)]), [3630, NAN, 0]),
    "all missing": (pa.array([None, None, None]), [NAN, NAN, NAN]),
    "large integer": (pa.array([2**62 + 1, 2**62 + 3, 2**62]), [1, 3, 0]),
    "large integer with missing values": (pa.array([2**62 + 1, None, 2**62]), [1, NAN, 0]),
    "large unsigned integer": (pa.array([2**64 - 1, 2**64 - 3, 2**64 - 2], pa.uint64()), [2, 0, 1]),
    "integers far apart": (pa.array([2**63 - 1, -(2**63), 2**63 - 2]), [2, 0, 1]),
}


@pytest.mark.parametrize(("values", "expected"), TYPES.values(), ids=TYPES)
def test_each_column_type_is_encoded_by_value(make_frame, values, expected):
    matrix = learn_and_encode(
        make_frame(n=pa.array([1, 2, 3], pa.int8()), x=values, f=pa.array([0.5] * 3, pa.float32()))
    )
    assert_array_equal(matrix[-3:], np.column_stack([[1, 2, 3], expected, [0.5] * 3]))


@pytest.mark.parametrize("n_repeats", [1, 100])
def test_pandas_specific_dtypes_are_encoded(n_repeats):
    table = pd.DataFrame(
        {
            "nullable": pd.array([1, None, 3], "Int64"),
            "flag": pd.array([True, None, False], "boolean"),
            "text": pd.array(["b", None, "a"], "string[python]"),
            "codes": pd.Categorical([30, None, 10], categories=[30, 20, 10]),
            "mixed": pd.Series([1.0, "n/a", pd.NA], dtype=object),
            "objects": pd.Series([1, 2.5, None], dtype=object),
            "sparse": pd.arrays.SparseArray([0.0, 2.0, 0.0]),
            "bins": pd.cut([1, 7, 2], [0, 5, 9]),
            "month": pd.PeriodIndex(["2020-02", "2020-01", None], freq="M"),
        }
    )
    expected = [
        [1, 1, 1, 1, 0, 1, 0, 0, 1],
        [NAN, NAN, NAN, NAN, 1, 2.5, 2, 1, 0],
        [3, 0, 0, 0, NAN, NAN, 0, 0, NAN],
    ]
    assert_array_equal(learn_and_encode(pd.concat([table] * n_repeats))[:3], expected)


@pytest.mark.parametrize("container", [list, np.array, lambda rows: np.array(rows, object)])
def test_rows_with_strings_are_encoded_without_dataframe(container):
    assert_array_equal(learn_and_encode(container([[10.5, "b"], [9, "a"]])), [[10.5, 1], [9, 0]])


def test_list_keeps_large_integers_next_to_floats():
    assert_array_equal(learn_and_encode([[2**60 + 1, 0.5], [2**60, 1.5]]), [[1, 0.5], [0, 1.5]])


def test_masked_values_are_missing():
    assert_array_equal(
        learn_and_encode(np.ma.array([[1, 2], [3, 4]], mask=[[0, 1], [0, 0]])), [[1, NAN], [3, 4]]
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8, np.int64, bool])
def test_numeric_input_is_not_copied(dtype):
    X = np.ones((300, 4), dtype)[::2]
    assert learn_and_encode(X) is X
    table = pd.DataFrame(X, columns=list("abcd"))
    assert np.shares_memory(learn_and_encode(table), table.to_numpy())


@pytest.mark.parametrize("dtype", [">f4", ">i2", np.float16])
def test_non_native_dtypes_are_converted(dtype):
    matrix = learn_and_encode(np.array([[1, 2]], dtype))
    assert matrix.tolist() == [[1, 2]]
    assert matrix.dtype.isnative and matrix.dtype != np.float16


def test_sparse_duplicates_are_summed_without_mutating_input():
    repeated = sparse.csr_array(([1.0, 2.0, 4.0], [1, 1, 0], [0, 3]), shape=(1, 3))
    assert learn_and_encode(repeated).data.tolist() == [4, 3]
    assert repeated.data.tolist() == [1, 2, 4]


def test_sparse_matrix_rejects_categories_and_large_integers():
    with pytest.raises(ValueError, match="sparse, so column 0 cannot hold categories"):
        learn_and_encode(sparse.csr_array([[1.0, 2.0]]), [0])
    with pytest.raises(ValueError, match=r"beyond 2\*\*53"):
        learn_and_encode(sparse.csr_array([[2**60 + 1]]))


def test_named_columns_are_matched_by_name(make_frame):
    schema = learn_schema(make_frame(a=[1.0, 2.0], b=["x", "y"], c=[5, 6]))
    other = make_frame(c=[7], extra=["ignored"], b=["y"], a=[3.0])
    assert_array_equal(encode_features(schema, other)[0], [3, 1, 7])
    numeric = learn_schema(make_frame(a=[1.0], c=[5]))
    assert_array_equal(encode_features(numeric, other)[0], [3, 7])
    assert_array_equal(encode_features(numeric, make_frame(c=[7], a=[3.0]))[0], [3, 7])


def test_missing_column_error_suggests_closest_name(make_frame):
    with pytest.raises(ValueError, match=r"no column 'coal flow'.*Did you mean 'Coal Flow '"):
        encode_features(
            learn_schema(make_frame(**{"coal flow": [1], "b": [2]})),
            make_frame(**{"Coal Flow ": [1], "b": [2]}),
        )


def test_unseen_categories_become_missing_with_one_warning(make_frame):
    schema = learn_schema(make_frame(city=["a", "b"], n=[1, 2]))
    with pytest.warns(UnseenCategoryWarning, match="'city'") as caught:
        matrix = encode_features(schema, make_frame(city=["c", "b", "d"], n=[-1, -1, -1]))
    assert len(caught) == 1
    assert_array_equal(matrix[:3], [[NAN, -1], [1, -1], [NAN, -1]])


def test_values_match_across_equivalent_types(make_frame):
    day = dt.datetime(2020, 1, 2)
    schema = learn_schema(make_frame(text=["7", "x"], code=[3, 5], n=[1.5, 2], t=[day, day]), ["code"])
    matrix = encode_features(schema, make_frame(text=[7.0], code=["5"], n=["2.5"], t=["2020-01-02"]))
    assert_array_equal(matrix[0], [0, 1, 2.5, (day - dt.datetime(1970, 1, 1)).days * DAY])


@pytest.mark.parametrize("categorical", [["b"], [1], [False, True], pd.Index(["b"])])
def test_categorical_features_selects_numeric_columns(categorical):
    assert_array_equal(
        learn_and_encode(pd.DataFrame({"a": [30, 10], "b": [30, 10]}), categorical), [[30, 1], [10, 0]]
    )


def test_mostly_numeric_string_column_warns_unless_listed_as_categorical(recwarn):
    table = pd.DataFrame({"flow": [*map(str, range(12)), "?"], "zip": [f"{n:05}" for n in range(13)]})
    learn_schema(table, ["flow"])
    assert not recwarn
    with pytest.warns(UserWarning, match=r"'flow' holds numbers and the text '\?'"):
        learn_schema(table)


def test_masked_rows_contribute_no_categories():
    schema = learn_schema([["b"], ["a"], ["c"]], row_mask=np.array([True, False, True]))
    assert schema.columns[0].categories == ("b", "c")


@pytest.mark.parametrize("spread", [2**10, 2**58, 2**62])
@pytest.mark.parametrize("close_pair", [False, True])
def test_decoded_threshold_splits_integers_like_encoded_threshold(spread, close_pair):
    values = 2**62 + np.random.default_rng(0).integers(0, spread, 50)
    values = np.unique(np.append(values, values.max() - close_pair))[:, None]
    schema = learn_schema(values)
    codes = encode_features(schema, values)[:, 0]
    assert (np.diff(codes) > 0).all()
    for threshold in codes[:-1] / 2 + codes[1:] / 2:
        limit = schema.columns[0].decode_value(threshold)
        for n_repeats in 1, 200:
            at, above = encode_features(schema, np.array([[limit], [limit + 1]] * n_repeats))[:2, 0]
            assert at <= threshold < above


@pytest.mark.parametrize(
    ("table", "categorical", "message"),
    [
        (np.empty((0, 2)), None, "no rows"),
        (np.arange(3), None, "Reshape your data"),
        ([[1, 2], [3]], None, "same number of"),
        (pd.DataFrame({"a": [1.0, 2], "b": [0, -np.inf]}), None, "'b' has infinity in row 1"),
        (sparse.csc_array([[0, 0, np.inf]]), None, "'x2' has infinity in row 0"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), None, "2 columns named 'a'"),
        (pd.DataFrame({"city": [1]}), ["City"], "Did you mean 'city'"),
        (np.ones((2, 2)), [2], "indices from 0 to 1"),
    ],
)
def test_invalid_table_error_names_the_cause(table, categorical, message):
    with pytest.raises(ValueError, match=message):
        learn_and_encode(table, categorical)


def test_value_of_wrong_type_error_names_the_column(make_frame):
    with pytest.raises(ValueError, match=r"'flow' held numbers.*'Bad'"):
        encode_features(learn_schema(make_frame(flow=[1.0])), make_frame(flow=["Bad"]))
    with pytest.raises(ValueError, match="'when' held times"):
        encode_features(learn_schema(make_frame(when=[dt.date(2020, 1, 1)])), make_frame(when=[5.0]))
    with pytest.raises(TypeError, match="'tags' holds a"):
        learn_schema(make_frame(tags=[[1, 2], [3, 4]]))


def test_encoded_matrix_passes_through_only_with_its_schema():
    schema, matrix = learn_schema([["a"], ["b"]]), np.array([[1.0]])
    assert (
        encode_features(learn_schema(EncodedMatrix(matrix, schema)), EncodedMatrix(matrix, schema)) is matrix
    )
    with pytest.raises(ValueError, match="other columns"):
        encode_features(learn_schema([["b"], ["c"]]), EncodedMatrix(matrix, schema))


def test_encoding_does_not_change_schema_pickle():
    schema = learn_schema([["a"], ["b"]])
    before = pickle.dumps(schema)
    encode_features(schema, [["a"]])
    assert pickle.dumps(schema) == before
