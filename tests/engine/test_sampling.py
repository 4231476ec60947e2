import numpy as np
import pytest
from scipy import stats

from tanoak._engine.sampling import Sampler


def sum_draw_counts(sampler, tree_count=200):
    return sum(sampler.count_draws(tree) for tree in range(tree_count))


def test_a_bootstrap_is_uniform_and_leaves_a_fraction_of_1_over_e_out_of_bag():
    sampler = Sampler(0, 500, (500,))
    assert stats.chisquare(sum_draw_counts(sampler)).pvalue > 0.001
    assert np.mean([sampler.count_draws(tree) == 0 for tree in range(200)]) == pytest.approx(
        1 / np.e, abs=0.005
    )


def test_draw_probabilities_are_proportional_to_the_weights():
    weights = np.random.default_rng(0).choice([0, 0.1, 1, 7], 300)
    counts, is_nonzero = sum_draw_counts(Sampler(1, 300, (400,), weights=weights)), weights > 0
    assert not counts[~is_nonzero].any()
    assert stats.chisquare(counts[is_nonzero], weights[is_nonzero] / weights.sum() * 400 * 200).pvalue > 0.001


@pytest.mark.parametrize("replace", [True, False])
def test_each_stratum_has_exactly_its_sample_size(replace):
    strata = np.random.default_rng(0).integers(0, 3, 200).astype(np.int32)
    sampler = Sampler(2, 200, (5, 20, 40), replace, strata=strata)
    assert np.bincount(strata, sampler.count_draws(3)).tolist() == [5, 20, 40]
    assert replace or sampler.count_draws(3).max() == 1
    assert stats.chisquare(sum_draw_counts(sampler)[strata == 1]).pvalue > 0.001


def test_all_rows_of_a_group_have_the_same_draw_count():
    groups = np.arange(300, dtype=np.int32) % 50
    counts = Sampler(3, 300, (50,), groups=groups).count_draws(0).reshape(6, 50)
    assert (counts == counts[0]).all()
    assert counts[0].sum() == 50


def get_oob_fractions(sampler, tree_count=1000):
    return np.mean([sampler.count_draws(tree) == 0 for tree in range(tree_count)], axis=0)


HEAVY_WEIGHTS = {
    "rare class": np.where(np.arange(200) < 8, 24.0, 1.0),
    "one dominant row": np.where(np.arange(200) == 50, 1e30, 1.0),
    "log-normal": np.exp(np.random.default_rng(0).normal(0, 15, 200)),
    "subnormal": np.where(np.arange(200) < 3, 1e20, 5e-324),
}


@pytest.mark.parametrize("weights", HEAVY_WEIGHTS.values(), ids=HEAVY_WEIGHTS)
@pytest.mark.parametrize("sample_sizes", [(200,), (7,), (5001,), (30, 1, 400)])
def test_every_row_is_out_of_bag_often_and_the_draw_count_is_exact(weights, sample_sizes):
    strata = np.arange(200, dtype=np.int32) % len(sample_sizes)
    weights = np.where(np.arange(200) % 10 == 9, 0, weights)
    sampler = Sampler(0, 200, sample_sizes, weights=weights, strata=strata).ensure_oob_fraction()
    assert get_oob_fractions(sampler).min() > 0.19
    for counts in map(sampler.count_draws, range(100)):
        assert tuple(np.bincount(strata, counts)) == sample_sizes
        assert not counts[weights == 0].any()


def test_exclusion_keeps_the_expected_counts_and_the_ratio_of_distinct_rows():
    is_heavy = np.arange(2000) < 80
    sampler = Sampler(0, 2000, (2000,), weights=np.where(is_heavy, 24.0, 1.0)).ensure_oob_fraction()
    assert sum_draw_counts(sampler)[is_heavy].sum() / (200 * 2000) == pytest.approx(0.5, abs=0.005)
    in_bag = 1 - get_oob_fractions(sampler, 200)
    # Without exclusion, counts are Poisson with means 12.5 and 1000 / 1920.
    expected_ratio = np.expm1(-1000 / 1920) / np.expm1(-12.5)
    assert in_bag[~is_heavy].mean() / in_bag[is_heavy].mean() == pytest.approx(expected_ratio, abs=0.01)


def test_the_other_rows_are_drawn_by_weight_when_a_dominant_row_is_excluded():
    weights = np.concatenate([[1e40], np.tile([1.0, 3.0], 200)])
    sampler = Sampler(0, 401, (401,), weights=weights).ensure_oob_fraction()
    counts = sum_draw_counts(sampler, 400)
    assert counts[2::2].sum() / counts[1::2].sum() == pytest.approx(3, rel=0.05)


def test_nearly_uniform_weights_need_no_exclusion():
    sampler = Sampler(0, 100, (100,), weights=np.linspace(0.8, 1.2, 100))
    np.testing.assert_array_equal(sampler.ensure_oob_fraction().count_draws(0), sampler.count_draws(0))
