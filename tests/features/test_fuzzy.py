import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from tanoak.features import FuzzyCMeans

IRIS = load_iris().data


@pytest.mark.parametrize("m", [1.2, 2, 3.5])
def test_result_is_a_fixed_point_of_bezdeks_equations(m):
    model = FuzzyCMeans(3, fuzzifier=m, tol=1e-10, random_state=0).fit(IRIS)
    distances = cdist(IRIS, model.cluster_centers_)
    memberships = 1 / ((distances[:, :, None] / distances[:, None, :]) ** (2 / (m - 1))).sum(axis=2)
    weights = memberships**m
    np.testing.assert_allclose(model.memberships_, memberships, atol=1e-9)
    np.testing.assert_allclose(model.transform(IRIS), memberships, atol=1e-9)
    np.testing.assert_allclose(
        model.cluster_centers_, weights.T @ IRIS / weights.sum(axis=0)[:, None], atol=1e-7
    )
    assert model.objective_ == pytest.approx((weights * distances**2).sum())


def test_fuzzifier_near_one_matches_k_means():
    fuzzy = FuzzyCMeans(3, fuzzifier=1.001, init=IRIS[::50]).fit(IRIS)
    assert adjusted_rand_score(fuzzy.labels_, KMeans(3, init=IRIS[::50]).fit_predict(IRIS)) == 1


def test_memberships_are_invariant_to_a_large_offset():
    original, shifted = (FuzzyCMeans(3, init=X[::50]).fit(X) for X in (IRIS, IRIS + 1e9))
    np.testing.assert_allclose(shifted.memberships_, original.memberships_, atol=1e-4)


def test_row_at_a_center_has_membership_one():
    X = np.repeat([[0.0, 0.0], [4.0, 0.0]], 5, axis=0)
    np.testing.assert_allclose(
        FuzzyCMeans(2, init=X[::5]).fit_transform(X), np.eye(2).repeat(5, axis=0), atol=1e-12
    )


def test_collapse_to_uniform_memberships_warns():
    X = np.random.default_rng(0).normal(size=(300, 60))
    with pytest.warns(ConvergenceWarning, match="fuzzifier"):
        np.testing.assert_allclose(FuzzyCMeans(4, random_state=0).fit(X).memberships_, 0.25, atol=0.01)


def test_low_fuzzifier_avoids_collapse_in_high_dimensions():
    X = np.random.default_rng(0).normal(size=(300, 60))
    assert FuzzyCMeans(4, fuzzifier=1.02, random_state=0).fit(X).memberships_.max(axis=1).mean() > 0.6
