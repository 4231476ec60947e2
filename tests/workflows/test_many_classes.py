"""Predicting labels or writing a file does not hold every row's class probabilities at once."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from tanoak import RandomForestClassifier
from tanoak._engine.inference import predict
from tanoak.workflows import predict_file, prediction


@pytest.mark.parametrize("convert", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize("output_count", [1, 2])
def test_predict_allocates_one_block_of_probabilities(monkeypatch, convert, output_count):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(5000, 3)), rng.integers(0, 200, (1000, output_count)).squeeze()
    model = RandomForestClassifier(3, random_state=0, n_jobs=1).fit(X[:1000], y)
    if output_count == 1:
        expected = model.classes_[model.predict_proba(X).argmax(1)]
    else:
        outputs = zip(model.classes_, model.predict_proba(X), strict=True)
        expected = np.column_stack([classes[values.argmax(1)] for classes, values in outputs])
    monkeypatch.setattr(predict, "_MAX_BLOCK_PROBABILITIES", 2**15)
    assert_array_equal(model.predict(convert(X)), expected)
    tracemalloc.start()
    try:
        model.predict(convert(X))
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 5000 * 200 * 8 / 4


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_predict_file_splits_batches_by_class_count(monkeypatch, tmp_path, suffix):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(250, 2)), columns=["a", "b"])
    model = RandomForestClassifier(3, random_state=0).fit(frame, np.arange(250) % 19)
    frame.to_csv(tmp_path / "rows.csv", index=False)
    predict_file(model, tmp_path / "rows.csv", tmp_path / f"expected{suffix}")
    row_counts, predict_columns = [], prediction._predict_columns

    def record_batch(*arguments):
        row_counts.append(len(arguments[-1]))
        return predict_columns(*arguments)

    monkeypatch.setattr(prediction, "_predict_columns", record_batch)
    monkeypatch.setattr(prediction, "_MAX_OUTPUT_CELLS", 2000)
    predict_file(model, tmp_path / "rows.csv", tmp_path / f"actual{suffix}")
    assert row_counts == [100, 100, 50]
    read_table = pd.read_csv if suffix == ".csv" else pd.read_parquet
    assert read_table(tmp_path / f"actual{suffix}").equals(read_table(tmp_path / f"expected{suffix}"))
