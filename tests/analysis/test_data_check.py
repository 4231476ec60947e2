import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn import datasets

from tanoak.analysis import check_data
from tanoak.workflows import ColumnRoles, check_dataset, load_dataset


def create_noise(row_count=400, positive_fraction=0.4):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=["a", "b", "c"])
    return X, np.where(rng.random(row_count) < positive_fraction, "good", "scrap"), rng


def list_findings(*arguments, **options):
    return [(finding.kind, finding.column) for finding in check_data(*arguments, **options).findings]


def flip_labels(y, fraction):
    flipped = np.where(y == "good", "scrap", "good")
    return np.where(np.arange(len(y)) < fraction * len(y), flipped, y)


LEAKS = {
    "code": lambda y, rng: (y == "good") * 7,
    "text": lambda y, rng: np.char.upper(y),
    "threshold": lambda y, rng: (y == "good") + rng.random(len(y)),
    "code with errors": lambda y, rng: flip_labels(y, 0.02),
    "presence": lambda y, rng: np.where(flip_labels(y, 0.02) == "good", rng.random(len(y)), np.nan),
}


@pytest.mark.parametrize("leak", LEAKS)
def test_a_leaking_column_is_named_with_the_score_without_it(leak):
    X, y, rng = create_noise()
    (finding,) = check_data(X.assign(leak=LEAKS[leak](y, rng)), y).findings
    assert (finding.kind, finding.column) == ("leakage", "leak")
    # The other columns are noise.
    assert 0.45 < finding.score_without < 0.63
    assert f"a constant scores {np.mean(y == 'scrap'):.2f}" in finding.message


def test_leaking_columns_do_not_cover_for_each_other():
    X, y, rng = create_noise()
    findings = check_data(X.assign(**{name: leak(y, rng) for name, leak in LEAKS.items()}), y).findings
    assert [finding.column for finding in findings] == list(LEAKS)
    assert findings[0].score_without < 0.63


def test_a_strong_category_is_not_leakage():
    X, y, _ = create_noise()
    assert list_findings(X.assign(strong=flip_labels(y, 0.06)), y) == []


def test_a_proxy_is_not_leakage_if_the_other_columns_predict_well():
    X, y, _ = create_noise()
    X["a"] += 3 * (y == "good")
    assert list_findings(X.assign(strong=flip_labels(y, 0.02)), y) == []
    assert list_findings(X.assign(strong=flip_labels(y, 0.02), copy=y), y) == [("leakage", "copy")]


@pytest.mark.parametrize(("noise", "is_leakage"), [(0, True), (0.01, True), (0.05, False)])
def test_a_transformed_numeric_target_is_leakage_and_a_good_sensor_is_not(noise, is_leakage):
    X, _, rng = create_noise()
    y = rng.normal(size=len(X))
    X["other"] = np.exp(-y + noise * rng.normal(size=len(X)))
    assert list_findings(X, y) == [("leakage", "other")] * is_leakage


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits", "diabetes"])
def test_textbook_tables_have_no_findings_but_the_repeated_iris(name):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True, as_frame=True)
    assert set(list_findings(X, y)) <= ({("repeated_rows", None)} if name == "iris" else set())


def test_chance_separation_in_a_wide_table_is_not_leakage():
    X = np.random.default_rng(0).normal(size=(12, 5000))
    assert list_findings(X, np.arange(12) % 2) == []


def test_a_column_that_is_constant_in_each_group_is_not_leakage():
    X, y, rng = create_noise()
    groups = np.arange(len(y)) // 20
    X["site"] = rng.normal(size=20)[groups]
    assert list_findings(X, y[groups], groups=groups) == []


def test_leakage_of_a_very_rare_class_is_found_in_a_long_table():
    X, y, _ = create_noise(50_000, 0.0005)
    assert list_findings(X.assign(leak=y == "good"), y) == [("leakage", "leak"), ("rare_class", "y")]


def test_the_score_without_a_leak_is_forward_in_time():
    rng = np.random.default_rng(0)
    y = np.arange(300) + rng.normal(0, 5, 300)
    X = pd.DataFrame({"time": pd.date_range("2024-01-01", periods=300), "copy": 2 * y})
    (finding,) = check_data(X, y).findings
    # A forest cannot extrapolate a trend.
    assert finding.column == "copy" and finding.score_without < 0


def test_copies_are_counted_and_do_not_look_like_leakage():
    X, y, _ = create_noise(20)
    rows = np.repeat(np.arange(20), 100)
    (finding,) = check_data(X.iloc[rows], y[rows]).findings
    assert (finding.kind, finding.count) == ("repeated_rows", 1980)
    assert list_findings(X.iloc[rows]) == [("repeated_rows", None)]


@pytest.mark.parametrize(("count", "is_rare"), [(39, True), (40, False)])
def test_a_class_is_rare_below_a_fifth_of_the_mean_class_size(count, is_rare):
    X, _, rng = create_noise()
    findings = check_data(X, rng.permutation(400) < count).findings
    assert [(finding.values, finding.count) for finding in findings] == [((True,), count)] * is_rare


def test_a_rare_label_that_resembles_a_common_one_is_called_a_misspelling():
    X, y, _ = create_noise()
    y[0] = "scarp"
    assert "'scarp' (1 row, perhaps a misspelling of 'scrap')" in repr(check_data(X, y))


@pytest.fixture
def faulty_table():
    X, y, _ = create_noise()
    X.loc[[1, 2], "a"] = -9999
    y = np.where(np.arange(400) % 10, y, np.char.upper(y))
    return X.assign(id=np.arange(400), code=np.char.lower(y) == "good", state=y)


EXPECTED = {
    ("leakage", "code", 400),
    ("identifier", "id", 400),
    ("sentinel", "a", 2),
    ("spelling", "state", 40),
}


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_each_dataframe_library_gives_the_same_findings(faulty_table, convert):
    check = check_data(convert(faulty_table.drop(columns="state")), faulty_table["state"])
    entries = json.loads(json.dumps(check.to_json()))
    assert {(entry["kind"], entry["column"], entry["count"]) for entry in entries} == EXPECTED
    assert len(check.to_frame()) == len(check.plot().patches) == 4


def test_a_loaded_file_has_the_same_findings_with_the_corrected_ones_marked(faulty_table, tmp_path):
    faulty_table.to_csv(path := tmp_path / "table.csv", index=False)
    findings = check_dataset(load_dataset(path, ColumnRoles(target="state"))).findings
    assert {(finding.kind, finding.column, finding.count) for finding in findings} == EXPECTED
    assert [finding.kind for finding in findings if not finding.is_resolved] == ["leakage"]


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, sparse.csc_matrix, np.ndarray.tolist])
def test_arrays_and_sparse_matrices_are_checked(convert):
    X, y, _ = create_noise()
    assert list_findings(convert(np.c_[X, 0 * X, y == "good"]), y) == [("leakage", "x6")]


def test_no_findings_print_and_tabulate():
    check = check_data(*create_noise()[:2])
    assert repr(check) == "Data check: no findings"
    assert check.to_json() == [] and check.to_frame().empty and "no findings" in check._repr_html_()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": [1, 2]}, r"y has shape \(2,\), but X has 3 rows"),
        ({"y": [1, None, 2]}, "y is missing in 1 row"),
        ({"y": list("abc"), "task": "regression"}, "y has labels, but task='regression'"),
        ({"task": "ranking"}, "task.*'ranking'"),
        ({"groups": [1]}, r"groups has shape \(1,\)"),
    ],
)
def test_invalid_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        check_data(np.eye(3), **arguments)
