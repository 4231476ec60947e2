"""CausalForest on simulations whose effects are known."""

import io
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.stats import norm
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import tanoak
from tanoak import CausalForest, analysis

pytestmark = pytest.mark.filterwarnings("error")


def simulate(n_rows=1000, seed=0, is_confounded=False, is_binary=True):
    """Return X, the treatment, y and the effects. Feature 0 modifies the effect, and feature 1 confounds."""
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 4))
    effects, mean = 2 * X[:, 0], 0.2 + 0.6 * X[:, 1] if is_confounded else np.full(n_rows, 0.5)
    treatment = (rng.random(n_rows) < mean) * 1.0 if is_binary else rng.normal(2 * mean, 0.5)
    return X, treatment, 4 * X[:, 1] + effects * treatment + rng.normal(0, 0.5, n_rows), effects


def create_forest(n_estimators=100, **params):
    return CausalForest(n_estimators, **{"random_state": 0, "n_jobs": 1, **params})


@pytest.fixture(scope="module")
def fitted():
    data = simulate(2000, is_confounded=True)
    return create_forest(300).fit(*data[:3]), *data


@pytest.mark.parametrize("is_confounded", [False, True])
@pytest.mark.parametrize("is_binary", [True, False])
def test_effects_and_their_average_are_recovered(is_confounded, is_binary):
    X, treatment, y, effects = simulate(2000, 1, is_confounded, is_binary)
    model, (X_test, _, _, test_effects) = create_forest(300).fit(X, treatment, y), simulate(seed=2)
    assert model.is_binary_treatment_ == is_binary
    # A constant effect has an error of 0.58.
    assert np.std(model.predict(X_test) - test_effects) < 0.15
    assert np.std(model.oob_prediction_ - effects) < 0.15
    assert abs(model.average_effect_ - effects.mean()) < 3 * model.average_effect_standard_error_ < 0.15
    lower, upper = model.predict_interval(X_test).T
    assert np.mean((lower <= test_effects) & (test_effects <= upper)) > 0.85
    assert np.mean(upper - lower) < 0.8
    assert np.mean(np.abs(model.oob_prediction_ - effects) < 1.96 * model.oob_standard_error_) > 0.85


def test_standard_errors_match_the_spread_over_samples():
    points, results = np.random.default_rng(0).uniform(0.2, 0.8, (20, 4)), []
    for seed in range(30):
        model = create_forest(300, random_state=seed).fit(*simulate(400, seed, True)[:3])
        estimates = np.append(model.predict(points), model.average_effect_)
        results.append(
            [estimates, [*model.predict_standard_error(points), model.average_effect_standard_error_]]
        )
    estimates, errors = np.transpose(results, (1, 0, 2))
    ratios = np.sqrt(np.mean(errors**2, axis=0)) / estimates.std(axis=0, ddof=1)
    assert 0.9 < ratios[:-1].mean() < 1.5
    assert 0.7 < ratios[-1] < 1.4


def test_local_centering_removes_confounding(fitted):
    model, X, treatment, y, effects = fitted
    uncentered = create_forest(local_centering=False).fit(X, treatment, y)
    assert (
        uncentered.average_effect_ - effects.mean() > 0.5 > 10 * abs(model.average_effect_ - effects.mean())
    )
    assert np.std(model.propensity_ - (0.2 + 0.6 * X[:, 1])) < 0.07


def test_a_known_propensity_replaces_the_estimate(fitted):
    _, X, treatment, y, effects = fitted
    model = create_forest(local_centering=False).fit(X, treatment, y, propensity=0.2 + 0.6 * X[:, 1])
    np.testing.assert_array_equal(model.propensity_, 0.2 + 0.6 * X[:, 1])
    assert abs(model.average_effect_ - effects.mean()) < 3 * model.average_effect_standard_error_


def test_without_features_the_average_is_a_difference_of_means():
    _, treatment, y, _ = simulate()
    average = create_forest().fit(np.zeros((1000, 1)), treatment, y).estimate_average_effect(coverage=0.9)
    treated, control = y[treatment == 1], y[treatment == 0]
    expected_error = np.sqrt(treated.var() / len(treated) + control.var() / len(control))
    assert average.estimate == pytest.approx(treated.mean() - control.mean(), abs=0.01)
    assert average.standard_error == pytest.approx(expected_error, rel=0.02)
    assert average.upper - average.lower == pytest.approx(2 * norm.ppf(0.95) * expected_error, rel=0.02)


def test_each_target_averages_over_its_population():
    rng = np.random.default_rng(0)
    X = rng.random((4000, 2))
    propensity, effects = 0.1 + 0.8 * X[:, 0] ** 2, 4 * X[:, 0]
    treatment = rng.random(4000) < propensity
    model = create_forest().fit(X, treatment, effects * treatment + rng.normal(0, 0.3, 4000))
    populations = {
        "all": None,
        "treated": treatment,
        "control": ~treatment,
        "overlap": propensity * (1 - propensity),
    }
    for target, weights in populations.items():
        expected = np.average(effects, weights=weights)
        assert model.estimate_average_effect(target).estimate == pytest.approx(expected, abs=0.06)
    subset = X[:, 0] > 0.5
    assert model.estimate_average_effect(subset=subset).estimate == pytest.approx(3, abs=0.06)


def test_intervals_have_the_requested_coverage(fitted):
    model, X, *_ = fitted
    margins = norm.ppf(0.9) * model.predict_standard_error(X[:9])
    expected = model.predict(X[:9])[:, None] + np.outer(margins, [-1, 1])
    np.testing.assert_allclose(model.predict_interval(X[:9], coverage=0.8), expected)


@pytest.mark.parametrize("is_categorical", [False, True])
def test_honest_trees_do_not_fit_noise(is_categorical):
    rng = np.random.default_rng(0)
    X, treatment, y = rng.integers(0, 60, (1200, 2)), rng.random(1200) < 0.5, rng.normal(size=1200)
    params = {"categorical_features": [0, 1] if is_categorical else None, "max_depth": 3}
    honest, adaptive = (
        create_forest(honesty=honesty, **params).fit(X, treatment, y) for honesty in (True, False)
    )
    scores = []
    for model in honest, adaptive:
        nodes = model.forest_.arrays
        _, mean_treatment, mean_y, square, product = nodes.values.T
        variances, covariances = square - mean_treatment**2, product - mean_treatment * mean_y
        scores.append(np.mean(covariances**2 / variances.clip(1e-9) * nodes.n_rows[nodes.child < 0]))
    # A leaf's squared z-score has a mean of 1 unless its rows chose the splits.
    assert scores[0] < 1.3 < scores[1]
    assert abs(np.corrcoef(honest.oob_prediction_, (treatment - 0.5) * y)[0, 1]) < 0.1


def test_categories_are_ordered_by_effect_and_missing_values_are_split():
    rng = np.random.default_rng(0)
    codes, treatment, is_missing = rng.integers(0, 40, 4000), rng.random(4000) < 0.5, rng.random(4000) < 0.3
    frame = pd.DataFrame(
        {"site": [f"site {code}" for code in codes], "dose": np.where(is_missing, np.nan, rng.random(4000))}
    )
    effects = codes % 2 + 1.0 * is_missing
    y = 5 * (codes % 3) + effects * (treatment - 0.5) + rng.normal(0, 0.3, 4000)
    model = create_forest(max_depth=2).fit(frame, treatment, y)
    assert np.std(model.predict(frame[["dose", "site"]]) - effects) < 0.2


def test_weights_define_the_population():
    X, treatment, y, effects = simulate(3000)
    weights = 0.05 + X[:, 0] ** 2
    model = create_forest().fit(X, treatment, y, weights)
    assert model.average_effect_ == pytest.approx(np.average(effects, weights=weights), abs=0.08)


def test_a_row_of_zero_weight_is_absent():
    X, treatment, y, _ = simulate(600)
    is_used = np.arange(600) % 3 > 0
    expected = create_forest(20).fit(X[is_used], treatment[is_used], y[is_used])
    actual = create_forest(20).fit(X, np.where(is_used, treatment, 7), np.where(is_used, y, 1e9), is_used)
    np.testing.assert_array_equal(actual.predict_interval(X), expected.predict_interval(X))
    assert actual.estimate_average_effect() == pytest.approx(expected.estimate_average_effect())


@pytest.mark.parametrize("has_groups", [False, True])
def test_copies_and_groups_add_no_precision(has_groups):
    X, treatment, y, _ = simulate(500)
    rows = np.arange(500).repeat(4)
    noise = np.random.default_rng(0).normal(0, 1e-6, 2000) * has_groups
    original = create_forest().fit(X, treatment, y)
    arguments = {"groups": [f"group {row}" for row in rows] if has_groups else None}
    repeated = create_forest().fit(X[rows], treatment[rows], y[rows] + noise, **arguments)
    assert repeated.average_effect_standard_error_ == pytest.approx(
        original.average_effect_standard_error_, rel=0.2
    )
    assert repeated.predict_standard_error(X).mean() > 0.8 * original.predict_standard_error(X).mean()
    data = repeated.encode_training_data(
        X[rows], np.column_stack([treatment[rows], y[rows] + noise]), **arguments
    )
    assert set(data.sampler.count_draws(0).reshape(-1, 4).sum(axis=1)) == {0, 4}


def test_chance_repeats_of_a_discrete_table_are_separate_rows():
    rng = np.random.default_rng(0)
    X, treatment = rng.integers(0, 2, (2000, 2)), rng.random(2000) < 0.5
    model = create_forest().fit(X, treatment, rng.random(2000) < 0.3 + 0.4 * treatment * X[:, 0])
    np.testing.assert_allclose(model.predict([[0, 0], [1, 0]]), [0, 0.4], atol=0.1)
    assert model.average_effect_standard_error_ < 0.025


def test_results_do_not_depend_on_threads_batches_or_sparsity():
    X, treatment, y, _ = simulate(600, is_binary=False)
    X[X < 0.3] = 0
    first, second = (
        create_forest(41).fit(X, treatment, y),
        create_forest(41, n_jobs=3).fit(csr_array(X), treatment, y),
    )
    np.testing.assert_array_equal(first.predict_interval(X), second.predict_interval(csr_array(X)))
    np.testing.assert_array_equal(first.predict_interval(X)[:1], first.predict_interval(X[:1]))
    np.testing.assert_array_equal(first.oob_standard_error_, second.oob_standard_error_)
    assert first.estimate_average_effect() == second.estimate_average_effect()


@pytest.mark.parametrize("is_binary", [True, False])
@pytest.mark.parametrize(("treatment_scale", "y_scale"), [(2.0**-60, 2.0**60), (2.0**70, 2.0**-30)])
def test_effects_scale_with_the_units(is_binary, treatment_scale, y_scale):
    X, treatment, y, _ = simulate(400, is_binary=is_binary)
    original, scaled = (
        create_forest(20).fit(X, treatment, y),
        create_forest(20).fit(X, treatment * treatment_scale, y * y_scale),
    )
    factor = y_scale / treatment_scale
    np.testing.assert_allclose(scaled.predict_interval(X) / factor, original.predict_interval(X), rtol=1e-9)
    np.testing.assert_allclose(
        np.divide(scaled.estimate_average_effect(), factor), original.estimate_average_effect()
    )


def test_offsets_do_not_change_the_effects():
    X, treatment, y, _ = simulate(is_binary=False)
    original, shifted = create_forest().fit(X, treatment, y), create_forest().fit(X, treatment + 1e9, y + 1e9)
    np.testing.assert_allclose(shifted.predict(X), original.predict(X), atol=0.05)


def test_a_constant_outcome_has_no_effect():
    X, treatment, *_ = simulate(200)
    model = create_forest(10).fit(X, treatment, np.full(200, 0.1))
    np.testing.assert_allclose(model.predict_interval(X), 0, atol=1e-15)
    assert not model.feature_importances_.any()


def test_labels_give_the_effect_against_the_control():
    X, treatment, y, _ = simulate(300)
    expected, labels = create_forest(10).fit(X, treatment, y), np.where(treatment, "drug", "placebo")
    ordered = create_forest(10).fit(X, pd.Series(pd.Categorical(labels, ["placebo", "none", "drug"])), y)
    assert ordered.treatment_labels_ == ("placebo", "drug") and expected.treatment_labels_ is None
    np.testing.assert_array_equal(ordered.predict(X), expected.predict(X))
    assert ordered.score(X, labels, y) == expected.score(X, treatment, y)
    reverse = create_forest(10).fit(
        X, pd.Series(pd.Categorical(labels, ["drug", "placebo"], ordered=True)), y
    )
    assert reverse.treatment_labels_ == ("drug", "placebo") and reverse.average_effect_ < 0
    with pytest.raises(ValueError, match="'other', which is not one of"):
        ordered.score(X, np.where(treatment, "drug", "other"), y)


@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.parametrize("labels", [("placebo", "drug"), ("untreated", "treated"), ("Sham", "A"), ("a", "b")])
def test_the_control_label_is_recognized_or_else_the_first(labels, dtype):
    X, treatment, y, _ = simulate(300)
    model = create_forest(10).fit(X, pd.Series(np.where(treatment, *labels[::-1]), dtype=dtype), y)
    assert model.treatment_labels_ == labels and model.average_effect_ > 0


def test_a_target_of_two_columns_works_in_a_pipeline_and_a_search():
    X, treatment, y, _ = simulate(600)
    target = pd.DataFrame({"arm": np.where(treatment, "drug", "placebo"), "outcome": y})
    pipeline = make_pipeline(FunctionTransformer(), create_forest(20))
    search = GridSearchCV(pipeline, {"causalforest__max_depth": [3]}, cv=2, error_score="raise").fit(
        X, target
    )
    expected = create_forest(20).set_params(max_depth=3).fit(X, treatment, y)
    np.testing.assert_array_equal(search.predict(X), expected.predict(X))
    assert search.score(X, target) == expected.score(X, treatment, y)
    with pytest.raises(ValueError, match="Expected two columns, the treatment and the outcome, but got 1"):
        create_forest().fit(X, treatment)


@pytest.mark.parametrize("segment_count", [1, 2])
def test_an_outcome_that_is_often_zero_is_not_taken_for_copies(segment_count):
    rng = np.random.default_rng(0)
    X, treatment = rng.integers(0, segment_count, (2000, 1)), rng.random(2000) < 0.5
    y = rng.exponential(1 + treatment) * (X[:, 0] if segment_count == 2 else rng.random(2000) < 0.5)
    expected = create_forest(20).fit(X, treatment, y, groups=np.arange(2000)).average_effect_standard_error_
    assert create_forest(20).fit(X, treatment, y).average_effect_standard_error_ == pytest.approx(
        expected, 0.05
    )


def test_overlap_messages_name_the_feature_that_predicts_the_treatment():
    X, treatment, y, _ = simulate(600)
    frame = pd.DataFrame(X).add_prefix("x")
    with pytest.raises(ValueError, match=r"no overlap.* depends most on 'dose'"):
        create_forest().fit(frame.assign(dose=5.0 * treatment), treatment, y)
    with pytest.warns(UserWarning, match=r"Poor overlap.* depends most on 'x2'"):
        create_forest().fit(frame, treatment * (X[:, 2] > 0.5), y)


@pytest.mark.parametrize(
    ("draw_treatment", "is_poor"),
    [
        (lambda x, rng: x > 0.5, True),
        (lambda x, rng: (x > 0.2) & (rng.random(len(x)) < 0.5), True),
        (lambda x, rng: rng.normal(x, 0.03), True),
        (lambda x, rng: rng.random(len(x)) < 0.2 + 0.6 * x, False),
        (lambda x, rng: rng.random(len(x)) < 0.03, False),
        (lambda x, rng: rng.normal(x, 0.15), False),
    ],
)
def test_only_poor_overlap_gives_a_warning(draw_treatment, is_poor):
    X, _, y, _ = simulate(2000)
    arguments = X, draw_treatment(X[:, 2], np.random.default_rng(1)), y
    if is_poor:
        with pytest.warns(UserWarning, match="Poor overlap: for .*% of the rows") as warnings:
            assert create_forest().fit(*arguments).overlap_message_ == str(warnings[0].message)
    else:
        assert create_forest().fit(*arguments).overlap_message_ is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"treatment": np.ones(40)}, r"treatment is constant \(1 in every row\)"),
        ({"treatment": ["a"] * 40}, "treatment is constant"),
        ({"sample_weight": np.arange(40) % 2}, "treatment is constant .* positive sample_weight"),
        ({"treatment": list("abcd") * 10}, "treatment has 4 labels"),
        (
            {"treatment": [0, 1, np.nan, 1] * 10},
            "treatment is missing or infinite in 10 of 40 rows, first in row 2",
        ),
        ({"treatment": ["a", "b", None, "a"] * 10}, "treatment is missing"),
        ({"treatment": np.arange(40).astype("M8[D]")}, "treatment has the value .* not a number"),
        ({"treatment": np.ones((40, 2))}, "treatment must have one value per row"),
        ({"treatment": [0, 1]}, "treatment has 2 rows, but y has 40"),
        ({"y": None}, "Expected two columns, the treatment and the outcome"),
        ({"y": ["a", "b"] * 20}, "y must hold numbers"),
        ({"y": [1, np.nan] * 20}, "y is missing"),
        ({"X": np.zeros((5, 1))}, "X has 5 rows"),
        (
            {"X": np.arange(40)[:, None] % 2, "propensity": 1.0},
            r"propensity must be a probability in \(0, 1\)",
        ),
        ({"propensity": [0.5, 0.5]}, "propensity must be a number, or one number for each of the 40 rows"),
        ({"groups": np.arange(40) % 3}, "of 3 groups is 1 for each tree"),
    ],
)
def test_bad_input_is_named(arguments, message):
    defaults = {"X": np.arange(40.0)[:, None], "treatment": np.arange(40) % 2, "y": np.arange(40.0)}
    with pytest.raises(ValueError, match=message):
        create_forest(4).fit(**defaults | arguments)


@pytest.mark.parametrize("n_treated", [1, 9, 10])
def test_an_arm_of_few_rows_gives_a_warning(n_treated, recwarn):
    X, _, y, _ = simulate(300)
    message = (
        create_forest().fit(X, np.arange(300) < n_treated, y, propensity=n_treated / 300).overlap_message_
    )
    assert len(recwarn) == (n_treated < 10)
    assert message is None or f"only {n_treated} row" in message


def test_a_treatment_among_the_features_is_refused():
    X, treatment, y, _ = simulate()
    with pytest.raises(ValueError, match="no overlap"):
        create_forest(4).fit(np.column_stack([X, treatment]), treatment, y)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_estimators", 3),
        ("max_samples", 0.6),
        ("honesty_fraction", 1),
        ("max_features", "all"),
        ("device", "cuda"),
    ],
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        create_forest(**{name: value}).fit(*simulate(40)[:3])


def test_bad_queries_are_named():
    X, treatment, y, _ = simulate(100, is_binary=False)
    with pytest.raises(NotFittedError):
        create_forest().predict_interval(X)
    model = create_forest(4).fit(X, treatment, y)
    with pytest.raises(ValueError, match="'coverage'"):
        model.predict_interval(X, 95)
    with pytest.raises(ValueError, match="target='treated' needs a binary treatment"):
        model.estimate_average_effect("treated")
    with pytest.raises(ValueError, match="subset must be a boolean mask"):
        model.estimate_average_effect(subset=[1, 2])
    with pytest.raises(ValueError, match="subset has too few rows"):
        model.estimate_average_effect(subset=np.arange(100) == 0)


def test_the_score_rewards_true_heterogeneity(fitted):
    model = fitted[0]
    X_test, *test_target, _ = simulate(2000, 5, True)
    # The true effects remove 0.22 / 3 of a loss of 0.22 / 3 + 0.25.
    assert model.score(X_test, *test_target) == pytest.approx(0.22, abs=0.06)
    assert model.score(X_test[:, ::-1], *test_target) < 0


def test_importance_finds_the_modifier_and_not_the_confounder(fitted):
    assert fitted[0].feature_importances_[0] > 0.7
    assert fitted[0].feature_importances_.sum() == pytest.approx(1)


@pytest.mark.parametrize("is_held_out", [False, True])
def test_permutation_importance_finds_the_modifier(is_held_out):
    model = create_forest(40).fit(*simulate(is_confounded=True)[:3])
    X, treatment, y, _ = simulate(seed=int(is_held_out), is_confounded=True)
    importance = analysis.permutation_importance(model, X, np.column_stack([treatment, y]), n_repeats=2)
    assert ("held-out" if is_held_out else "OOB") in importance.measure
    assert importance.mean[0] > 0.2 > 5 * np.abs(importance.mean[1:]).max()


def test_shap_values_add_up_to_the_effect(fitted):
    model, X, _, _, effects = fitted
    shap = analysis.shap_values(model, X[:20])
    np.testing.assert_allclose(shap.values.sum(axis=1) + shap.base, model.predict(X[:20]))
    np.testing.assert_allclose(shap.values[:, 0], effects[:20] - 1, atol=0.3)


def test_a_model_file_and_a_pickle_keep_the_results():
    X, treatment, y, _ = simulate(300)
    frame = pd.DataFrame(X, columns=list("abcd")).assign(b=np.array(list("uvwxyz") * 50))
    model, file = create_forest(20).fit(frame, np.where(treatment, "yes", "no"), y, 1 + X[:, 3]), io.BytesIO()
    tanoak.save(model, file)
    loaded = tanoak.load(io.BytesIO(file.getvalue()))
    for restored in loaded, pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(restored.predict_interval(frame), model.predict_interval(frame))
        assert restored.estimate_average_effect("treated") == model.estimate_average_effect("treated")
        assert restored.treatment_labels_ == ("no", "yes")
        assert clone(restored).get_params() == model.get_params()
    with pytest.raises(ValueError, match="model file omits"):
        loaded.estimate_average_effect(subset=X[:, 0] > 0.5)


@pytest.mark.parametrize("change", [{"treatment_labels_": ("a",)}, {"_average_effects": {"all": (1.0,)}}])
def test_an_inconsistent_model_file_is_refused(change):
    model, file = create_forest(4).fit(*simulate(100)[:3]), io.BytesIO()
    vars(model).update(change)
    with pytest.raises(ValueError, match=r"treatment_labels_|average effect"):
        tanoak.save(model, file)
        tanoak.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("suffix", [".tanoak", ".pickle"])
def test_a_stored_model_still_opens(suffix):
    """The model was fitted on `y = treatment * (1 + 2 * (x > 0.5))`, with little noise."""
    path = (Path(__file__).parents[1] / "persist" / "fixtures" / "unreleased" / "causal-forest").with_suffix(
        suffix
    )
    model = tanoak.load(path) if suffix == ".tanoak" else pickle.loads(path.read_bytes())
    np.testing.assert_allclose(model.predict_interval([[0.1], [0.9]]).mean(axis=1), [1, 3], atol=0.3)
    assert model.estimate_average_effect().estimate == pytest.approx(2, abs=0.3)
