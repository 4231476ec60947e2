"""IsolationForest against the paper's definitions and scikit-learn's."""

import io
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
from scipy import sparse, stats
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import tanoak
from tanoak import IsolationForest

FIXTURES = Path(__file__).parents[1] / "persist" / "fixtures" / "unreleased"


def make_rows(n_rows=600, n_features=4):
    return np.random.default_rng(0).standard_t(4, size=(n_rows, n_features))


def make_frame(n_rows=1000):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"load": rng.normal(size=n_rows), "shift": rng.choice(["a", "b", "c"], n_rows)})
    frame["batch"] = [f"b{code}" for code in rng.integers(0, 100, n_rows)]
    frame.loc[::9, "load"] = np.nan
    return frame


def compute_expected_depth(n):
    return n - 1 if n <= 2 else 2 * (np.log(n - 1) + 0.5772156649) - 2 * (n - 1) / n


# As in scikit-learn, weights are draw probabilities, so they are not equivalent to repeated rows.
@parametrize_with_checks(
    [IsolationForest(n_estimators=10)],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": "sampling" for kind in ("dense", "sparse")
    },
)
def test_sklearn_checks(estimator, check):
    check(estimator)


def test_parameters_and_defaults_include_sklearns():
    assert sklearn.ensemble.IsolationForest().get_params().items() <= IsolationForest().get_params().items()


@pytest.mark.parametrize("bootstrap", [False, True])
@pytest.mark.parametrize("X", [make_rows(), make_rows().round(), make_frame()], ids=["real", "ties", "frame"])
def test_scores_follow_the_definition(X, bootstrap):
    forest = IsolationForest(n_estimators=7, max_samples=100, bootstrap=bootstrap, random_state=0).fit(X)
    leaves, lengths = forest.apply(X), []
    for index, (tree, rows) in enumerate(zip(forest, forest.estimators_samples_, strict=True)):
        assert len(rows) == 100 and (len(set(rows)) < 100) == bootstrap
        sizes = np.bincount(leaves[np.unique(rows), index], minlength=tree.tree_.node_count)
        depths = tree.tree_.compute_node_depths() - 1
        assert depths.max() == 7
        lengths.append([depths[leaf] + compute_expected_depth(sizes[leaf]) for leaf in leaves[:, index]])
    expected = -(2 ** (-np.mean(lengths, axis=0) / compute_expected_depth(100)))
    np.testing.assert_allclose(forest.score_samples(X), expected)


def test_features_and_thresholds_are_uniform():
    X = np.column_stack([np.linspace(0, 1, 50) ** 3] * 3 + [np.ones(50)])
    forest = IsolationForest(n_estimators=1500, random_state=0).fit(X).forest_
    roots = forest.starts[:-1, 0]
    counts = np.bincount(forest.arrays.feature[roots])
    assert len(counts) == 3 and stats.chisquare(counts).pvalue > 1e-3
    assert stats.kstest(forest.arrays.threshold[roots], "uniform").pvalue > 1e-3


@pytest.mark.parametrize("params", [{}, {"bootstrap": True}, {"max_features": 0.5, "max_samples": 0.1}])
def test_scores_agree_with_sklearn(params):
    X = make_rows()
    X[::7, 0] = np.nan
    actual, expected = (
        library.IsolationForest(n_estimators=count, random_state=0, **params).fit(X).score_samples(X)
        for library, count in ((tanoak, 2000), (sklearn.ensemble, 300))
    )
    assert abs(actual.mean() - expected.mean()) < 0.004 and np.corrcoef(actual, expected)[0, 1] > 0.98


@pytest.mark.parametrize("contamination", [0.01, 0.5])
def test_contamination_is_the_fraction_of_anomalies(contamination):
    labels = IsolationForest(contamination=contamination, random_state=0).fit_predict(make_rows())
    assert (labels == -1).sum() == round(600 * contamination)


@pytest.mark.parametrize("X", [np.ones((300, 2)), np.full((5, 2), np.nan), np.ones((1, 2))])
def test_identical_rows_are_normal(X):
    forest = IsolationForest().fit(X)
    assert (forest.score_samples(X) == -0.5).all() and (forest.predict(X) == 1).all()


def test_rare_and_unseen_categories_score_as_anomalies():
    frame = make_frame().fillna(0.0)
    frame.loc[:9, "shift"] = "d"
    forest = IsolationForest(random_state=0).fit(frame)
    assert roc_auc_score(frame["shift"] == "d", -forest.score_samples(frame)) > 0.97
    common = frame[10:]
    with pytest.warns(UserWarning, match="unseen"):
        assert forest.score_samples(common.assign(shift="e")).mean() < forest.score_samples(common).mean()


def test_a_column_of_many_categories_does_not_make_rows_anomalous():
    X = make_rows(4000)
    frame = pd.DataFrame(X).rename(columns=str).assign(code=[f"c{row // 2}" for row in range(4000)])
    plain, coded = (IsolationForest(random_state=0).fit(rows).score_samples(rows) for rows in (X, frame))
    assert np.corrcoef(plain, coded)[0, 1] > 0.9 and (coded < -0.5).mean() < 0.15


@pytest.mark.parametrize("category_count", [64, 65, 3000])
def test_category_sets_match_the_training_rows_and_large_ones_are_shared(category_count):
    X = np.column_stack([np.arange(6000) % category_count, make_rows(6000, 1)])
    forest = IsolationForest(n_estimators=3, max_samples=1.0, categorical_features=[0], random_state=0).fit(X)
    for tree, leaves in zip(forest.forest_, forest.apply(X).T, strict=True):
        counts = np.bincount(leaves, minlength=len(tree.feature))
        assert counts.tolist() == (tree.n_rows * (tree.feature < 0)).tolist()
        assert category_count == 64 or len(tree.sets) <= 8 * -(-category_count // 64)


def test_format_dtype_and_thread_count_change_no_score():
    X = np.round(make_rows(5000) * 2) * (make_rows(5000) > 0)
    expected = IsolationForest(random_state=0, n_jobs=1).fit(X).score_samples(X)
    for convert in np.float32, np.int16, np.asfortranarray, sparse.csr_array, sparse.csc_matrix, pd.DataFrame:
        actual = IsolationForest(random_state=0, n_jobs=3).fit(convert(X)).score_samples(convert(X))
        np.testing.assert_array_equal(actual, expected)


def test_a_row_scores_the_same_alone():
    X = make_rows()
    forest = IsolationForest(random_state=0).fit(X)
    assert [forest.score_samples(row[None])[0] for row in X[:20]] == forest.score_samples(X)[:20].tolist()


def test_a_row_of_zero_weight_is_absent():
    X, is_kept = make_rows(), np.arange(600) % 3 > 0
    weighted = IsolationForest(contamination=0.1, random_state=0).fit(X, sample_weight=is_kept * 2.5)
    expected = IsolationForest(contamination=0.1, random_state=0).fit(X[is_kept])
    np.testing.assert_array_equal(weighted.decision_function(X), expected.decision_function(X))
    assert is_kept[np.concatenate(weighted.estimators_samples_)].all()


@pytest.mark.parametrize("bootstrap", [False, True])
@pytest.mark.parametrize("weights", [np.ones(7), np.array([1, 2, 3, 4, 5, 6, 40.0])])
def test_rows_are_drawn_like_numpys_choice(weights, bootstrap):
    forest = IsolationForest(n_estimators=4000, max_samples=3, bootstrap=bootstrap, random_state=0)
    samples = forest.fit(make_rows(7), sample_weight=weights).estimators_samples_
    rng = np.random.default_rng(0)
    expected = [rng.choice(7, 3, bootstrap, weights / weights.sum()) for _ in samples]
    counts = [np.bincount(np.ravel(draws)) for draws in (samples, expected)]
    assert stats.chi2_contingency(counts).pvalue > 1e-3


def test_extreme_weights_still_draw_distinct_rows():
    forest = IsolationForest(max_samples=5).fit(
        make_rows(6), sample_weight=[1e300, 1e-300, 1, 1, 1e-20, 1e-9]
    )
    assert all(len(set(rows)) == 5 for rows in forest.estimators_samples_)


def test_a_tree_splits_only_its_features():
    forest = IsolationForest(n_estimators=20, max_features=2, random_state=0).fit(make_rows(300, 6))
    for tree, features in zip(forest, forest.estimators_features_, strict=True):
        assert sorted(set(tree.tree_.feature) - {-2}) == features.tolist()


def test_warm_start_gives_the_trees_of_one_fit():
    X = make_frame()
    forest = IsolationForest(n_estimators=5, warm_start=True, random_state=0).fit(X)
    actual = forest.set_params(n_estimators=12).fit(X).score_samples(X)
    expected = IsolationForest(n_estimators=12, random_state=0).fit(X).score_samples(X)
    np.testing.assert_array_equal(actual, expected)
    with pytest.raises(ValueError, match="n_estimators=3 is fewer"):
        forest.set_params(n_estimators=3).fit(X)


@pytest.mark.parametrize("weights", [None, np.arange(1000.0)])
def test_model_file_and_pickle_keep_the_scores(weights):
    X, file = make_frame(), io.BytesIO()
    forest = IsolationForest(contamination=0.05, random_state=0).fit(X, sample_weight=weights)
    tanoak.save(forest, file)
    file.seek(0)
    for copy in tanoak.load(file), pickle.loads(pickle.dumps(forest)):
        np.testing.assert_array_equal(copy.decision_function(X), forest.decision_function(X))


def test_saved_fixtures_still_isolate_an_outlier():
    X = pd.DataFrame({"load": [0.0, 9.0], "shift": "a", "batch": "b1"})
    saved = tanoak.load(FIXTURES / "isolation.tanoak")
    pickled = pickle.loads((FIXTURES / "isolation.pickle").read_bytes())
    normal, outlier = saved.decision_function(X)
    assert outlier < normal and pickled.decision_function(X).tolist() == [normal, outlier]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"device": "cuda"}, "IsolationForest does not support the GPU"),
        ({"contamination": 0.6}, "'contamination' parameter"),
        ({"max_samples": 1.5}, "'max_samples' parameter"),
        ({"max_features": 5}, "max_features=5 exceeds the 4 features"),
    ],
)
def test_invalid_parameters_are_named(params, message):
    with pytest.raises(ValueError, match=message):
        IsolationForest(**params).fit(make_rows())


def test_too_many_samples_warn_and_infinity_is_located():
    X = make_rows()
    with pytest.warns(UserWarning, match="max_samples=601"):
        assert IsolationForest(max_samples=601).fit(X).max_samples_ == 600
    forest, X[500, 1] = IsolationForest().fit(X), np.inf
    for method in forest.score_samples, forest.fit:
        with pytest.raises(ValueError, match="'x1' has infinity in row 500"):
            method(X)
