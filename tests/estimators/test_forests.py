"""Sampling, voting, warm starts, subestimators and the stages of a fit."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

from tanoak import DecisionTreeClassifier, ExtraTreesClassifier, RandomForestClassifier, RandomForestRegressor
from tanoak.estimators import report_progress
from tanoak.estimators._fitting import finalize_fit, prepare_fit


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"sampling": "stratified"}, [200, 80, 20]),
        ({"sampling": "stratified", "max_samples": 0.5, "replace": False}, [100, 40, 10]),
        ({"sampling": "balanced"}, [20, 20, 20]),
        ({"sampling": "balanced", "max_samples": 150}, [50, 50, 50]),
        ({"sampling": "balanced", "replace": False}, [13, 13, 13]),
    ],
    ids=str,
)
def test_sampling_draws_expected_count_per_class(regression_data, rng, params, expected):
    y = rng.permutation(np.repeat([0, 1, 2], [200, 80, 20]))
    for rows in RandomForestClassifier(3, **params).fit(regression_data[0], y).estimators_samples_:
        assert np.bincount(y[rows]).tolist() == expected
        assert (len(set(rows)) == len(rows)) == (params.get("replace") is False)


def test_regression_target_is_stratified_by_deciles(regression_data):
    deciles = regression_data[1].argsort().argsort() // 30
    for rows in RandomForestRegressor(3, sampling="stratified").fit(*regression_data).estimators_samples_:
        assert np.bincount(deciles[rows]).tolist() == [30] * 10


def test_sampling_without_replacement_defaults_to_bootstrap_coverage(regression_data):
    for rows in RandomForestRegressor(3, replace=False).fit(*regression_data).estimators_samples_:
        assert len(set(rows)) == len(rows) == 190


@pytest.mark.parametrize("replace", [True, False])
def test_groups_prevent_oob_leakage_between_repeated_subjects(rng, replace):
    subject = np.arange(1500) % 300
    X, y = (
        rng.normal(size=(300, 4))[subject] + rng.normal(0, 0.01, (1500, 4)),
        rng.integers(0, 2, 300)[subject],
    )
    model = RandomForestClassifier(40, oob_score=True, replace=replace, random_state=0)
    assert model.fit(X, y).oob_score_ > 0.95
    assert model.fit(X, y, groups=[f"s{code}" for code in subject]).oob_score_ == pytest.approx(0.5, abs=0.09)


def test_soft_voting_averages_probabilities(classification_data):
    X, y = classification_data
    model = RandomForestClassifier(7, max_depth=2, random_state=0).fit(X, y * 10)
    assert_allclose(model.predict_proba(X), np.mean([tree.predict_proba(X) for tree in model], axis=0))


def test_hard_voting_counts_trees(classification_data):
    X, y = classification_data
    model = RandomForestClassifier(7, max_depth=2, random_state=0).fit(X, y * 10)
    votes = np.mean([np.eye(3)[tree.predict(X).astype(int)] for tree in model], axis=0)
    assert_allclose(model.set_params(voting="hard").predict_proba(X), votes)


def test_apply_and_decision_path_concatenate_those_of_the_trees(mixed_type_data):
    X, y = mixed_type_data
    model = ExtraTreesClassifier(4, random_state=0).fit(X, y)
    paths, starts = model.decision_path(X)
    assert_array_equal(model.apply(X), np.column_stack([tree.apply(X) for tree in model]))
    assert_array_equal(paths.toarray(), np.hstack([tree.decision_path(X).toarray() for tree in model]))
    assert_array_equal(paths.sum(axis=0).A1, np.concatenate([tree.tree_.n_node_samples for tree in model]))
    assert np.diff(starts).tolist() == [tree.tree_.node_count for tree in model]


def test_subestimators_are_immutable(regression_data):
    model = RandomForestRegressor(2).fit(*regression_data)
    with pytest.raises(TypeError, match="Assign a new list"):
        model.estimators_.pop()
    with pytest.raises(ValueError, match="read-only"):
        model.estimators_[0].tree_.threshold[0] = 0


def test_assigning_estimators_replaces_trees_and_drops_oob_score(regression_data):
    X, y = regression_data
    first, second = (RandomForestRegressor(30, oob_score=True, random_state=s).fit(X, y) for s in (0, 1))
    expected = (first.predict(X) + second.predict(X)) / 2
    first.estimators_ += second.estimators_
    assert_allclose(first.predict(X), expected)
    assert not hasattr(first, "oob_score_")


def test_assigning_incompatible_estimators_is_rejected(regression_data):
    X, y = regression_data
    model = RandomForestRegressor(2).fit(X, y)
    with pytest.raises(ValueError, match="columns, categories, labels and criterion agree"):
        model.estimators_ += RandomForestRegressor(1).fit(X[:, :2], y).estimators_


def test_warm_start_equals_single_fit(mixed_type_data):
    single_fit = RandomForestClassifier(40, oob_score=True, random_state=3).fit(*mixed_type_data)
    model = RandomForestClassifier(5, warm_start=True, random_state=3).fit(*mixed_type_data)
    model.set_params(n_estimators=40, oob_score=True).fit(*mixed_type_data)
    assert_array_equal(model.oob_decision_function_, single_fit.oob_decision_function_)


def test_warm_start_needs_a_larger_n_estimators(mixed_type_data):
    model = RandomForestClassifier(40, warm_start=True).fit(*mixed_type_data)
    with pytest.warns(UserWarning, match="grew no trees"):
        model.fit(*mixed_type_data)
    with pytest.raises(ValueError, match="fewer than the 40 trees"):
        model.set_params(n_estimators=3).fit(*mixed_type_data)


def test_warm_start_on_other_rows_rejects_oob_score(classification_data):
    X, y = classification_data
    model = RandomForestClassifier(3, warm_start=True).fit(X, y)
    with pytest.raises(ValueError, match="same rows"):
        model.set_params(n_estimators=6, oob_score=True).fit(X[y > 0], y[y > 0])
    assert len(model) == 3


def test_warm_start_on_other_rows_keeps_classes_and_drops_fingerprint(classification_data):
    X, y = classification_data
    model = RandomForestClassifier(3, warm_start=True).fit(X, y)
    model.set_params(n_estimators=6).fit(X[y > 0], y[y > 0])
    assert model.predict_proba(X).shape == (300, 3)
    assert not model[5].predict_proba(X)[:, 0].any()
    with pytest.raises(ValueError, match="not all from one fit"):
        model.encode_training_data(X, y)


def test_failed_refit_keeps_fitted_state(mixed_type_data, classification_data):
    model = RandomForestClassifier(30, oob_score=True, random_state=0).fit(*mixed_type_data)
    with pytest.raises(ValueError, match="continuous"):
        model.fit(classification_data[0], classification_data[0][:, 0])
    assert model.score(*mixed_type_data) > 0.9


def test_refit_removes_stale_attributes(mixed_type_data, classification_data):
    model = RandomForestClassifier(30, oob_score=True, random_state=0).fit(*mixed_type_data)
    model.set_params(oob_score=False).fit(*classification_data)
    assert not {"oob_score_", "oob_decision_function_", "feature_names_in_"} & set(vars(model))


def test_trees_grown_in_pickled_batches_equal_single_fit(mixed_type_data):
    model = RandomForestClassifier(6, ccp_alpha=0.002, random_state=0)
    expected = model.fit(*mixed_type_data).predict_proba(mixed_type_data[0])
    prepared = prepare_fit(model, *mixed_type_data)
    first, second = (
        pickle.loads(pickle.dumps(prepared.grower)).grow_trees(trees, 1) for trees in (range(2), range(2, 6))
    )
    assert_array_equal(
        finalize_fit(model, prepared, first.replace_trees([*first, *second])).predict_proba(
            mixed_type_data[0]
        ),
        expected,
    )


def test_report_progress_counts_every_tree(classification_data):
    counts = []
    with report_progress(counts.append):
        RandomForestClassifier(25).fit(*classification_data)
    assert sum(counts) == 25


def test_verbose_reports_progress_on_stderr(classification_data, capsys):
    RandomForestClassifier(25, verbose=1).fit(*classification_data)
    assert capsys.readouterr().err.endswith("grown 25 of 25 trees\n")


@pytest.mark.parametrize("create_generator", [np.random.RandomState, np.random.default_rng])
def test_generator_seeds_fit_and_advances(regression_data, create_generator):
    model, replica = (
        RandomForestRegressor(2, random_state=create_generator(0)).fit(*regression_data) for _ in range(2)
    )
    assert_array_equal(model.predict(regression_data[0]), replica.predict(regression_data[0]))
    assert (
        model.fit(*regression_data).predict(regression_data[0]) != replica.predict(regression_data[0])
    ).any()


@pytest.mark.parametrize(
    ("params", "arguments", "message"),
    [
        ({"n_estimators": 0}, {}, "'n_estimators' parameter .* >= 1. Got 0"),
        ({"max_features": "auto"}, {}, "'max_features' parameter .* 'sqrt' or 'log2'"),
        ({"min_samples_leaf": 1.0}, {}, "'min_samples_leaf'"),
        ({"criterion": "poisson"}, {}, "'gini' or 'entropy' or 'log_loss'"),
        ({"n_jobs": 0}, {}, "'n_jobs'"),
        ({"decimals": 1}, {}, "decimals works only with algorithm='id3'"),
        (
            {"algorithm": "c45", "monotonic_cst": [1, 0, 0]},
            {},
            "monotonic_cst works only with algorithm='cart'",
        ),
        ({"monotonic_cst": [1, 0, 0]}, {}, "'city', whose categories have no order"),
        ({"monotonic_cst": [0, 2, 0]}, {}, "-1, 0 or 1 for each of the 3 features"),
        ({"monotonic_cst": [0, 1, 0]}, {"y": np.arange(400) % 3}, "only with two classes"),
        ({"monotonic_cst": [0, 1, 0]}, {"y": np.eye(400, 2)}, "only with one output"),
        ({"bootstrap": False, "oob_score": True}, {}, "oob_score=True needs bootstrap=True"),
        ({"bootstrap": False, "max_samples": 0.5}, {}, "max_samples=0.5 needs bootstrap=True"),
        ({"bootstrap": False, "sampling": "balanced"}, {}, "sampling='balanced' needs bootstrap=True"),
        ({"bootstrap": False}, {"groups": np.arange(400)}, "groups needs bootstrap=True"),
        ({"sampling": "balanced"}, {"groups": np.arange(400)}, "cannot be combined with groups"),
        ({"replace": False, "max_samples": 401}, {}, "the maximum is 400"),
        ({"class_weight": {"Yes": 2}}, {}, "class_weight has the label 'Yes'"),
        ({}, {"sample_weight": -np.ones(400)}, "negative"),
        ({}, {"sample_weight": np.zeros(400)}, "every row's weight zero"),
        ({}, {"groups": [None, *range(399)]}, "groups has a missing label"),
        ({}, {"y": [0, 1]}, "400 rows, but y has 2"),
    ],
)
def test_invalid_parameters_are_rejected_by_name(mixed_type_data, params, arguments, message):
    with pytest.raises(ValueError, match=message):
        RandomForestClassifier(**params).fit(
            **{"X": mixed_type_data[0], "y": mixed_type_data[1], **arguments}
        )


def test_poisson_rejects_negative_target(regression_data):
    with pytest.raises(ValueError, match="poisson"):
        RandomForestRegressor(criterion="poisson").fit(*regression_data)


def test_unfitted_attributes_raise_not_fitted_error():
    for name in "feature_importances_", "estimators_", "estimators_samples_":
        with pytest.raises(NotFittedError):
            getattr(RandomForestClassifier(), name)


def test_str_of_unfitted_tree_is_its_repr():
    assert str(DecisionTreeClassifier(max_depth=2)) == "DecisionTreeClassifier(max_depth=2)"


def test_forest_fit_does_not_import_unused_modules():
    script = """import sys, tanoak
tanoak.RandomForestRegressor(30, oob_score=True).fit([[0], [1], [2]], [0, 1, 2]).predict([[1]])
print(*sys.modules)"""
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"sklearn.tree", "sklearn.ensemble", "sklearn.metrics", "matplotlib"} & set(loaded.split())


@pytest.mark.parametrize("name", ["prepare", "finish", "adopt", "encode", "decode", "voting_forest"])
def test_fit_stages_are_not_estimator_methods(name):
    assert not hasattr(RandomForestClassifier, name)


def test_unknown_device_is_rejected_at_predict(regression_data):
    model = RandomForestRegressor(2).fit(*regression_data).set_params(device="tpu")
    with pytest.raises(ValueError, match="device must be 'cpu' or 'cuda', not 'tpu'"):
        model.predict(regression_data[0])
