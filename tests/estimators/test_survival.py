"""RandomSurvivalForest, as its users call it. The split search has its oracle in the engine's tests."""

import io
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.sparse import csr_array
from scipy.stats import CensoredData, ecdf
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tanoak
from tanoak import RandomSurvivalForest, make_survival_target
from tanoak._evaluation.survival import compute_concordance
from tanoak.analysis import partial_dependence, permutation_importance, shap_values
from tanoak.distributed import fit as fit_on_cluster
from tanoak.export import to_onnx, to_sklearn

FIXTURES = Path(__file__).parents[1] / "persist" / "fixtures" / "unreleased"


def simulate_target(log_hazard, rng):
    """Return whole days, so that times are tied."""
    event_time, censoring_time = rng.exponential(np.exp(-log_hazard)), rng.exponential(2, len(log_hazard))
    return make_survival_target(
        event_time <= censoring_time, np.ceil(20 * np.minimum(event_time, censoring_time))
    )


def make_forest(n_estimators=30, **params):
    return RandomSurvivalForest(n_estimators, **{"random_state": 0, "n_jobs": 1, **params})


def predict_curves(model, X):
    return [model.predict_survival_function(X, True), model.predict_cumulative_hazard_function(X, True)]


def assert_same_predictions(model, other, X):
    np.testing.assert_array_equal(model.predict(X), other.predict(X))
    np.testing.assert_array_equal(predict_curves(model, X), predict_curves(other, X))


@pytest.fixture
def data(rng):
    X = rng.normal(size=(300, 4))
    y = simulate_target(1.5 * X[:, 0], rng)
    X[rng.random(X.shape) < 0.05] = np.nan
    return X, y


@pytest.fixture
def frame_data(rng):
    """The hazard depends on a text column with many categories, and on whether a number is missing."""
    codes, is_missing = rng.integers(40, size=2000), rng.random(2000) < 0.3
    columns = {
        "clinic": np.char.add("c", codes.astype(str)),
        "dose": np.where(is_missing, np.nan, rng.random(2000)),
    }
    X = pd.DataFrame(columns | {"noise": np.char.add("n", rng.integers(500, size=2000).astype(str))})
    log_hazard = rng.normal(size=40)[codes] + is_missing
    return X, simulate_target(log_hazard, rng), log_hazard


def test_curves_and_risks_average_the_estimates_of_each_leafs_sample(data):
    X, y = data
    model, times = make_forest(3, min_samples_leaf=8).fit(X, y), np.unique(y["time"])
    leaves, survival, hazard = model.apply(X), np.zeros((20, len(times))), np.zeros((20, len(times)))
    for tree, sample in enumerate(model.estimators_samples_):
        for row in range(20):
            members = y[sample[leaves[sample, tree] == leaves[row, tree]]]
            time, event = members["time"], members["event"]
            survival[row] += ecdf(CensoredData.right_censored(time, ~event)).sf.evaluate(times) / 3
            at_risk = np.maximum((time[:, None] >= times).sum(axis=0), 1)
            hazard[row] += np.cumsum((time[event, None] == times).sum(axis=0) / at_risk) / 3
    np.testing.assert_array_equal(model.unique_times_, times)
    np.testing.assert_array_equal(model.is_event_time_, np.isin(times, y["time"][y["event"]]))
    np.testing.assert_allclose(predict_curves(model, X[:20]), [survival, hazard], atol=1e-14)
    np.testing.assert_allclose(model.predict(X[:20]), hazard[:, model.is_event_time_].sum(axis=1))


@pytest.mark.parametrize(("method", "initial"), [("survival", 1), ("cumulative_hazard", 0)])
def test_step_functions_and_chosen_times_agree_with_the_array(data, method, initial):
    X, y = data
    model = make_forest().fit(X, y)
    predict, times = getattr(model, f"predict_{method}_function"), model.unique_times_
    functions, values = predict(X[:5]), predict(X[:5], return_array=True)
    assert functions.shape == (5,)
    for function, expected in zip(functions, values, strict=True):
        np.testing.assert_array_equal([function.x, function.y, function(times)], [times, expected, expected])
        assert (function(0), function(times[3] + 0.5), function.domain) == (
            initial,
            expected[3],
            (0, times[-1]),
        )
    assert functions[0] == pickle.loads(pickle.dumps(functions[0])) != functions[1]
    for time in -0.1, times[-1] + 0.1, np.nan:
        with pytest.raises(ValueError, match="within the training times"):
            functions[0](time)
    actual = predict(X[:5], times=[times[7] + 0.5, 1e9, times[2], times[2], 0])
    np.testing.assert_allclose(actual, np.column_stack([values[:, [7, -1, 2, 2]], np.full(5, initial)]))
    for invalid in [-1], [np.nan], ["1"], [[1]]:
        with pytest.raises(ValueError, match="times must be"):
            predict(X, times=invalid)


def test_the_oob_score_is_the_concordance_of_the_trees_that_did_not_draw_each_row(data):
    X, y = data
    with pytest.warns(UserWarning, match="never out of bag"):
        model = make_forest(4, oob_score=True).fit(X, y)
    is_in_bag = [np.isin(np.arange(len(y)), sample) for sample in model.estimators_samples_]
    risks = np.ma.array([tree.predict(X) for tree in model.estimators_], mask=is_in_bag).mean(axis=0)
    np.testing.assert_allclose(model.oob_prediction_, risks.filled(np.nan))
    scored = y[~risks.mask]
    assert model.oob_score_ == pytest.approx(
        compute_concordance(scored["time"], scored["event"], risks.compressed())
    )
    tree_curves = [predict_curves(tree, X) for tree in model]
    assert_same_predictions(model[-1], model.estimators_[3], X)
    np.testing.assert_allclose(np.mean(tree_curves, axis=0), predict_curves(model, X), atol=1e-14)


def test_categories_and_missing_values_give_nearly_the_concordance_of_the_true_hazard(frame_data):
    X, y, log_hazard = frame_data
    model = make_forest(50, min_samples_leaf=10, oob_score=True).fit(X[:1000], y[:1000])
    expected = compute_concordance(y["time"][1000:], y["event"][1000:], log_hazard[1000:])
    with pytest.warns(UserWarning, match="noise"):
        assert model.score(X[1000:][["noise", "dose", "clinic"]], y[1000:]) > expected - 0.03
    assert model.oob_score_ == pytest.approx(expected, abs=0.04)


def test_noise_categories_leave_the_oob_score_at_chance(frame_data, rng):
    X, y, _ = frame_data
    assert make_forest(oob_score=True).fit(X, rng.permutation(y)).oob_score_ == pytest.approx(0.5, abs=0.03)


def test_threads_change_nothing(frame_data):
    X, y, _ = frame_data
    X, y = pd.concat([X] * 5), np.tile(y, 5)
    assert_same_predictions(make_forest(5).fit(X, y), make_forest(5, n_jobs=3).fit(X, y), X[:3000])


def test_only_the_order_of_the_times_matters(data):
    X, y = data
    rescaled = make_survival_target(y["event"], 1e15 + y["time"] ** 2)
    assert_same_predictions(make_forest().fit(X, y), make_forest().fit(X, rescaled), X)


def test_a_sparse_matrix_gives_the_forest_of_the_dense_one(data, rng):
    X = rng.random((300, 10)) * (rng.random((300, 10)) < 0.05)
    assert_same_predictions(
        make_forest().fit(X, data[1]), make_forest().fit(csr_array(X), data[1]), csr_array(X)
    )


@pytest.mark.parametrize("scale", [1.0, 0.001, 1e200])
def test_weights_without_a_bootstrap_count_as_repeated_rows(data, rng, scale):
    (X, y), counts = data, rng.integers(3, size=300)
    params = {"bootstrap": False, "max_depth": 2, "min_samples_leaf": 1, "min_weight_fraction_leaf": 0.1}
    weighted = make_forest(5, **params).fit(X, y, counts * scale)
    repeated = make_forest(5, **params).fit(X.repeat(counts, axis=0), y.repeat(counts))
    np.testing.assert_allclose(predict_curves(weighted, X), predict_curves(repeated, X), atol=1e-12)
    assert weighted.score(X, y, counts * scale) == pytest.approx(
        repeated.score(X.repeat(counts, axis=0), y.repeat(counts))
    )


def test_a_row_of_zero_weight_is_absent(data):
    (X, y), mask = data, np.arange(300) % 3 > 0
    assert_same_predictions(make_forest().fit(X, y, mask), make_forest().fit(X[mask], y[mask]), X)


def test_groups_keep_copies_of_a_row_out_of_its_oob_prediction(data, rng):
    X, y, groups = data[0].repeat(4, axis=0), rng.permutation(data[1]).repeat(4), np.arange(1200) // 4
    assert make_forest(oob_score=True).fit(X, y).oob_score_ > 0.8
    assert make_forest(oob_score=True).fit(X, y, groups=groups).oob_score_ < 0.58


def test_warm_start_adds_the_trees_of_one_larger_fit(data):
    X, y = data
    model = make_forest(5, warm_start=True).fit(X, y).set_params(n_estimators=12).fit(X, y)
    assert_same_predictions(model, make_forest(12).fit(X, y), X)
    with pytest.raises(ValueError, match="rows and sampling of the earlier fit"):
        model.set_params(n_estimators=20).fit(X[1:], y[1:])


def test_max_leaf_nodes_limits_each_tree(data):
    leaves = make_forest(max_leaf_nodes=5).fit(*data).apply(data[0])
    assert {len(set(tree_leaves)) for tree_leaves in leaves.T} == {5}


def test_low_memory_keeps_only_the_risks(data):
    X, y = data
    model = make_forest(low_memory=True).fit(X, y)
    np.testing.assert_array_equal(model.predict(X), make_forest().fit(X, y).predict(X))
    with pytest.raises(NotImplementedError, match="low_memory=True"):
        model.predict_survival_function(X)


def test_the_leaves_store_at_most_one_step_per_in_bag_event(data, rng):
    X, y = data[0], make_survival_target(data[1]["event"], rng.random(300))
    model = make_forest().fit(X, y)
    expected = sum(y["event"][np.unique(sample)].sum() for sample in model.estimators_samples_)
    assert len(model.hazard_steps_.hazards) == expected


@pytest.mark.parametrize(
    ("event", "time"), [([1], [0]), ([1] * 9, [3] * 9), ([1] + [0] * 8, range(9, 0, -1))]
)
def test_a_target_without_an_informative_split_gives_one_leaf(event, time):
    X = np.arange(len(event))[:, None]
    model = make_forest(2, bootstrap=False).fit(X, make_survival_target(event, time))
    assert not model.apply(X).any()
    assert model.predict_survival_function(X)[0](max(time)) == 0


@pytest.mark.parametrize(
    "convert",
    [
        lambda y: y.astype([("status", int), ("days", np.int16)]),
        lambda y: y[["time", "event"]],
        lambda y: y.view(np.recarray),
        lambda y: y.tolist(),
        lambda y: np.column_stack([y["event"], y["time"]]),
        pd.DataFrame,
        lambda y: pd.DataFrame(y).convert_dtypes(),
        lambda y: pd.DataFrame(y)[["time", "event"]],
        pl.DataFrame,
        lambda y: pl.DataFrame(y).to_arrow(),
        lambda y: pl.DataFrame(y)["time", "event"],
    ],
)
def test_every_form_of_the_target_gives_the_same_forest(data, convert):
    X, y = data
    model, expected = make_forest(3).fit(X, convert(y)), make_forest(3).fit(X, y)
    assert_same_predictions(model, expected, X)
    assert model.score(X, convert(y)) == expected.score(X, y)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([[1, 2], [0, -1]], r"time is negative in 1 row\(s\), first at index 1 \(-1"),
        ([[1, 2], [0, np.inf]], "time is infinite"),
        ([[1, 2], [0, np.nan]], "time is missing"),
        ([[None, 2], [True, 1]], "event indicator is missing"),
        (pd.DataFrame({"event": [True, pd.NA], "time": [1, 2]}), "event indicator is missing"),
        ([[2, 5], [1, 3]], "event indicator is not 0 or 1"),
        ([["dead", 5], ["alive", 3]], r"event indicator is not a number .* \(dead\)"),
        (pd.DataFrame({"event": [1, 0], "time": pd.to_timedelta([1, 2], "D")}), "time is not a number"),
        (np.array([(True, 1)] * 2, "?,m8[ns]"), "time is not a number"),
        ([[0, 2], [0, 1]], "no events: every row is censored"),
        ([[1, 2]], "X has 2 rows, but y has 1"),
        ([1, 2], "two fields"),
        (np.zeros(2, "?,f8,f8"), "two fields"),
        (None, "two fields"),
    ],
)
def test_an_invalid_target_is_named(y, message):
    with pytest.raises(ValueError, match=message):
        make_forest().fit(np.eye(2), y)


def test_other_invalid_calls_are_named(data):
    X, y = data
    with pytest.raises(ValueError, match="every row with a positive sample_weight is censored"):
        make_forest().fit(X, y, ~y["event"])
    with pytest.raises(ValueError, match="oob_score=True needs bootstrap=True"):
        make_forest(oob_score=True, bootstrap=False).fit(X, y)
    with pytest.raises(ValueError, match="event has 2 rows, but time has 1"):
        make_survival_target([1, 0], [1])
    with pytest.raises(TypeError, match="RandomSurvivalForest does not support"):
        tanoak.studies.compare({"forest": make_forest()}, X, y)
    with pytest.raises(NotFittedError):
        make_forest().predict_survival_function(X)
    with pytest.raises(ValueError, match="no comparable pair"):
        make_forest().fit(X, y).score(X[~y["event"]], y[~y["event"]])


def test_the_gpu_other_runtimes_and_dask_are_refused_by_name(data):
    with pytest.raises(ValueError, match="RandomSurvivalForest does not support the GPU"):
        make_forest(device="cuda").fit(*data)
    for convert, name in (to_onnx, "ONNX"), (to_sklearn, "scikit-learn|to_sklearn"):
        with pytest.raises((TypeError, ValueError), match="RandomSurvivalForest") as error:
            convert(make_forest(2).fit(*data))
        error.match(name)
    with pytest.raises(TypeError, match="RandomSurvivalForest cannot be fitted on Dask"):
        fit_on_cluster(make_forest(), *data)


def test_a_search_over_a_pipeline_scores_by_concordance(data):
    grid = {"randomsurvivalforest__min_samples_leaf": [10, 1000]}
    search = GridSearchCV(make_pipeline(StandardScaler(), make_forest(10)), grid, cv=2).fit(*data)
    assert search.cv_results_["mean_test_score"].tolist() == [pytest.approx(0.78, abs=0.06), 0.5]


def test_importance_shap_and_dependence_explain_the_risk(data):
    X, y = data
    model = make_forest(min_samples_leaf=10).fit(X[:200], y[:200])
    assert model.feature_importances_.argmax() == 0
    for rows, measure in (slice(200), "OOB"), (slice(200, None), "held-out"):
        importance = permutation_importance(model, X[rows], y[rows])
        assert measure in importance.measure
        assert importance.mean[0] > 0.15 > 0.05 > np.abs(importance.mean[1:]).max()
    explanation = shap_values(model, X)
    np.testing.assert_allclose(explanation.values.sum(axis=1) + explanation.base, model.predict(X))
    dependence = partial_dependence(model, X, 0)
    X[:, 0] = dependence.grids[0][-1]
    assert dependence.average[-1] == pytest.approx(model.predict(X).mean())


@pytest.mark.parametrize("low_memory", [False, True])
def test_a_saved_or_pickled_forest_predicts_the_same(frame_data, low_memory):
    X, y, _ = frame_data
    model, file = make_forest(oob_score=True, low_memory=low_memory).fit(X[:300], y[:300]), io.BytesIO()
    tanoak.save(model, file)
    for restored in tanoak.load(io.BytesIO(file.getvalue())), pickle.loads(pickle.dumps(model)):
        assert (restored.oob_score_, restored.score(X[:300], y[:300])) == (
            model.oob_score_,
            model.score(X[:300], y[:300]),
        )
        if not low_memory:
            assert_same_predictions(restored, model, X[:300])


@pytest.mark.parametrize("suffix", ["tanoak", "pickle"])
def test_a_stored_forest_keeps_its_curves(suffix):
    """The fixture is one tree on x = 0..5, with times 1..6, whose second row is censored."""
    path = FIXTURES / f"survival-forest.{suffix}"
    model = tanoak.load(path) if suffix == "tanoak" else pickle.loads(path.read_bytes())
    expected = [[2 / 3, 2 / 3, 0, 0, 0, 0], [1, 1, 1, 2 / 3, 1 / 3, 0]]
    np.testing.assert_allclose(model.predict_survival_function([[0], [5]], True), expected, atol=1e-15)


@pytest.mark.parametrize(
    ("field", "corrupt", "message"),
    [
        ("offsets", lambda array: array[:-1], "shapes"),
        ("offsets", lambda array: array[::-1], "out of order"),
        ("time_indices", lambda array: array + 1000, "time index"),
        ("time_indices", lambda array: array - 1000, "time index"),
        ("hazards", lambda array: array * np.nan, "hazard is outside"),
    ],
)
def test_a_model_file_cannot_hold_invalid_steps(data, field, corrupt, message):
    model = make_forest(2).fit(*data)
    model.hazard_steps_ = model.hazard_steps_._replace(
        **{field: corrupt(getattr(model.hazard_steps_, field))}
    )
    with pytest.raises(ValueError, match=message):
        tanoak.save(model, io.BytesIO())
