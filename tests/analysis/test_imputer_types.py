"""Imputed values have the type of their column."""

import datetime as dt
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tanoak
from tanoak.analysis import ForestImputer

CODES = np.arange(120) % 2
IS_OBSERVED = np.arange(120) > 3
TIMES = pd.to_datetime(["2024-01-01", "2024-03-05"])
OBJECT_VALUES = {
    "bytes": [b"no", b"yes"],
    "uuid": [uuid.UUID(int=1), uuid.UUID(int=2)],
    "time": [dt.time(6), dt.time(18, 30)],
    "date": [dt.date(2024, 1, 1), dt.date(2024, 3, 5)],
    "datetime": [dt.datetime(2024, 1, 1, 6), dt.datetime(2024, 3, 5)],
    "zoned datetime": list(TIMES.tz_localize("Asia/Tokyo").to_pydatetime()),
    "timedelta": [dt.timedelta(1), dt.timedelta(3, 5)],
    "decimal": [Decimal("0.10"), Decimal("2.25")],
    "boolean": [False, True],
    "string": ["b", "a"],
}
ARROW_ARRAYS = {name: pa.array(values) for name, values in OBJECT_VALUES.items()} | {
    "dictionary": pa.array(["b", "a"]).dictionary_encode(),
    "dictionary of dates": pa.array(OBJECT_VALUES["date"]).dictionary_encode(),
    "ordered dictionary": pa.DictionaryArray.from_arrays([2, 0], ["low", "mid", "high"], ordered=True),
    "date64": pa.array(OBJECT_VALUES["date"], pa.date64()),
    "time32": pa.array(OBJECT_VALUES["time"], pa.time32("s")),
    "nanoseconds": pa.array(TIMES.as_unit("ns")),
}
PANDAS_SERIES = (
    {f"object {name}": pd.Series(values, dtype=object) for name, values in OBJECT_VALUES.items()}
    | {f"categorical {name}": pd.Series(values, dtype="category") for name, values in OBJECT_VALUES.items()}
    | {
        f"Arrow {name}": pd.Series(pd.arrays.ArrowExtensionArray(values))
        for name, values in ARROW_ARRAYS.items()
    }
    | {
        "cut": pd.Series(pd.cut([0, 1], [-1, 0, 1])),
        "interval": pd.Series(pd.interval_range(0.0, 2.0)),
        "period": pd.Series(TIMES.to_period("M")),
        "object timestamp": pd.Series(list(TIMES.tz_localize("Asia/Tokyo")), dtype=object),
        "sparse": pd.Series(pd.arrays.SparseArray([0.0, 2.0])),
        "sparse zero": pd.Series(pd.arrays.SparseArray([0.0, 2.0], fill_value=0.0)),
    }
)


def make_imputer():
    return ForestImputer(5, max_features=1.0, random_state=0)


def make_frames(values):
    """Return a frame whose column "c" is a function of "k", and a copy with its first values missing."""
    column = pd.Series(values.array.take(CODES), dtype=values.dtype)
    with_missing = pd.Series(
        values.array.take(np.where(IS_OBSERVED, CODES, -1), allow_fill=True), dtype=values.dtype
    )
    return pd.DataFrame({"c": column, "k": CODES}), pd.DataFrame({"c": with_missing, "k": CODES})


@pytest.mark.parametrize("values", PANDAS_SERIES.values(), ids=PANDAS_SERIES)
def test_pandas_column_type_is_preserved(values, tmp_path):
    expected, frame = make_frames(values)
    tanoak.save(make_imputer().fit(frame), tmp_path / "imputer.tanoak")
    imputer = tanoak.load(tmp_path / "imputer.tanoak")
    imputed = imputer.transform(frame)
    assert imputed["c"].dtype == values.dtype
    assert [(type(value), value) for value in imputed["c"]] == [
        (type(value), value) for value in expected["c"]
    ]
    # Rows without an observed value are imputed with the types recorded by fit.
    all_missing = imputer.transform(frame[:2])["c"]
    assert all_missing.dtype == values.dtype
    assert all_missing.tolist() == values.tolist()


@pytest.mark.parametrize("name", ARROW_ARRAYS)
@pytest.mark.parametrize("convert", [pa.table, pl.from_arrow], ids=["Arrow", "polars"])
def test_arrow_or_polars_column_type_is_preserved(name, convert):
    expected = convert(pa.table({"c": ARROW_ARRAYS[name].take(CODES), "k": CODES}))
    table = convert(pa.table({"c": ARROW_ARRAYS[name].take(pa.array(CODES, mask=~IS_OBSERVED)), "k": CODES}))
    imputed = make_imputer().fit_transform(table)
    assert imputed.schema == expected.schema
    assert imputed.equals(expected)


@pytest.mark.parametrize("values", OBJECT_VALUES.values(), ids=OBJECT_VALUES)
def test_value_types_in_a_list_of_rows_are_preserved(values):
    rows = [
        [values[code] if is_observed else None, code]
        for code, is_observed in zip(CODES, IS_OBSERVED, strict=True)
    ]
    imputed = make_imputer().fit_transform(rows)[:2, 0]
    assert [(type(value), value) for value in imputed] == [(type(value), value) for value in values]
