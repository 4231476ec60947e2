"""A weighted model from release 0.1.0 keeps that release's samples until it is fitted again."""

import numpy as np
import pytest

from tests.persist import generate_fixtures as fixtures
from tests.persist.test_release_fixtures import MODELS, SUFFIXES, TRAIN, load_model


@pytest.mark.filterwarnings("ignore:.*never out of bag")
@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("name", ["class-weight-balanced", "weighted-regressor", "stratified"])
def test_a_warm_start_keeps_the_released_samples_and_a_new_fit_replaces_them(name, suffix):
    X, y, keywords = fixtures.select_fit_arguments(TRAIN, MODELS[name])
    released_counts = load_model(name, "pickle").sampler_.count_draws(0)
    model = load_model(name, suffix).set_params(n_estimators=25, warm_start=True).fit(X, y, **keywords)
    np.testing.assert_array_equal(
        model.encode_training_data(X, y, **keywords).sampler.count_draws(0), released_counts
    )
    model.set_params(warm_start=False).fit(X, y, **keywords)
    assert not np.array_equal(
        model.encode_training_data(X, y, **keywords).sampler.count_draws(0), released_counts
    )
