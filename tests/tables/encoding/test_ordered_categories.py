"""An ordered categorical is split as its codes would be, and is shown by its values."""

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import tanoak
from tanoak.analysis import partial_dependence
from tanoak.export import ExportError, to_onnx, to_sklearn
from tanoak.tables.encoding import UnseenCategoryWarning, encode_features, learn_schema

GRADES = ["low", "mid", "high", "top"]
CODES = np.arange(240) % 4
Y = np.array([0.0, 3.0, 1.0, 5.0])[CODES] + np.random.default_rng(0).normal(0, 0.1, 240)
FRAME = pd.DataFrame({"grade": pd.Categorical.from_codes(CODES, GRADES, ordered=True)})
ARROW = pa.table({"grade": pa.DictionaryArray.from_arrays(CODES, GRADES, ordered=True)})
TABLES = {
    "pandas": FRAME,
    "pandas with Arrow types": ARROW.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame({"grade": pl.Series(np.array(GRADES)[CODES]).cast(pl.Enum(GRADES))}),
    "Arrow": ARROW,
}
TEXT = FRAME.astype(str)


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
@pytest.mark.parametrize("parameters", [{"max_depth": 1}, {"monotonic_cst": [1]}], ids=str)
def test_forest_equals_forest_on_category_codes(table, parameters, tmp_path):
    forest = tanoak.RandomForestRegressor(5, random_state=0, **parameters)
    expected = forest.fit(CODES[:, None], Y).predict(CODES[:, None])
    tanoak.save(forest.fit(table, Y), tmp_path / "model.tanoak")
    for copy in forest, tanoak.load(tmp_path / "model.tanoak"):
        for rows in table, TEXT:
            assert_array_equal(copy.predict(rows), expected)
    dependence = partial_dependence(forest, table, "grade")
    assert dependence.grid.tolist() == GRADES
    np.testing.assert_allclose(dependence.average, expected[:4])


def test_rules_compare_with_category():
    tree = tanoak.DecisionTreeClassifier().fit(FRAME, CODES > 1)
    assert [line.partition(":")[0] for line in tree.rules().splitlines()] == ["grade <= mid", "grade > mid"]


def test_declared_category_without_training_rows_keeps_its_rank():
    tree = tanoak.DecisionTreeRegressor().fit(FRAME[CODES > 0], CODES[CODES > 0])
    assert tree.predict(FRAME[:1]).tolist() == [1]
    with pytest.warns(UnseenCategoryWarning):
        tree.predict(pd.DataFrame({"grade": ["other"]}))


def test_exports_preserve_category_order():
    forest = tanoak.RandomForestRegressor(5, max_depth=2, random_state=0).fit(FRAME, Y)
    session = onnxruntime.InferenceSession(to_onnx(forest).SerializeToString())
    np.testing.assert_allclose(session.run(None, {"grade": TEXT.to_numpy(object)})[0], forest.predict(FRAME))
    np.testing.assert_allclose(
        to_sklearn(forest).predict(pd.DataFrame({"grade": CODES})), forest.predict(FRAME)
    )


@pytest.mark.parametrize(
    "parameters", [{"algorithm": "id3"}, {"algorithm": "c45"}, {"categorical_features": [0]}], ids=str
)
def test_id3_c45_and_categorical_features_ignore_order(parameters):
    tree = tanoak.DecisionTreeClassifier(**parameters)
    assert tree.fit(FRAME, CODES % 2).rules() == tree.fit(TEXT, CODES % 2).rules()


def test_sklearn_export_rejects_numeric_ordered_categories():
    frame = pd.DataFrame({"size": pd.Categorical(CODES + 1, ordered=True)})
    with pytest.raises(ExportError, match="'size' holds categories"):
        to_sklearn(tanoak.DecisionTreeRegressor().fit(frame, Y))


def test_chunks_with_different_dictionaries_share_one_order():
    chunks = [
        pa.DictionaryArray.from_arrays([0, 1], order, ordered=True) for order in (["low", "top"], GRADES)
    ]
    table = pa.table({"grade": pa.chunked_array(chunks)})
    assert encode_features(learn_schema(table), table)[:, 0].tolist() == [0, 3, 0, 1]
