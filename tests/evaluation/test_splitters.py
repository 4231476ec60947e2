import numpy as np
import pytest

from tanoak._evaluation.splitters import (
    SplitData,
    Splits,
    assign_folds,
    plan_splits,
    split_latest_rows,
    subsample_rows,
)
from tanoak.studies._dataset import read_study_data


def make_data(y, is_classification=True, **columns):
    return read_study_data(np.zeros((len(y), 1)), y, **columns, is_classification=is_classification)


def list_splits(cv, y, **options):
    plan = plan_splits(cv, make_data(y, **options), seed=0)
    splits = list(plan.splits)
    assert len(splits) == plan.n_splits
    assert not any(np.isin(test, train).any() for train, test in splits)
    return splits


def test_stratified_splits_preserve_class_proportions_with_a_singleton_class():
    y = np.repeat(["a", "b", "c", "d"], [100, 50, 49, 1])
    splits = list_splits(Splits(repeats=30), y)
    counts = np.array([[np.sum(y[test] == label) for label in "abcd"] for _, test in splits])
    assert (counts.sum(axis=1) == 40).all()
    assert np.abs(counts - [20, 10, 9.8, 0.2]).max() <= 1
    assert len({tuple(test) for _, test in splits}) == 30


def test_a_numeric_target_is_stratified_by_decile():
    y = np.random.default_rng(0).permutation(200).astype(float)
    for _, test in list_splits(Splits("stratified"), y, is_classification=False):
        assert np.bincount(y[test].astype(int) // 20).tolist() == [4] * 10


def test_folds_partition_the_rows_of_positive_weight():
    weights = np.arange(50) % 5
    splits = list_splits(4, np.arange(50) % 2, weights=weights)
    assert sorted(np.concatenate([test for _, test in splits])) == np.flatnonzero(weights).tolist()
    assert all(weights[train].all() for train, _ in splits)


@pytest.mark.parametrize("cv", [Splits(), 3])
def test_no_group_is_in_both_the_train_and_the_test_set(cv):
    groups = np.random.default_rng(0).choice(list("abcdefghij"), 90)
    for train, test in list_splits(cv, np.arange(90) % 2, groups=groups):
        assert not set(groups[train]) & set(groups[test])
        assert len(train) + len(test) == 90


@pytest.mark.parametrize("cv", [Splits(), Splits(repeats=1), 4])
def test_forward_splits_test_only_on_later_times(cv):
    times = np.datetime64("2024-01-01") + np.random.default_rng(0).integers(30, size=200)
    times[7] = np.datetime64("NaT", "s")
    splits = list_splits(cv, np.arange(200) % 2, times=times)
    assert all(times[train].max() < times[test].min() for train, test in splits)
    assert sum(map(len, splits[-1])) == 199


def test_more_repeats_extend_the_same_sequence_of_splits():
    shorter, longer = (list_splits(Splits(repeats=repeats), np.arange(60) % 3) for repeats in (2, 5))
    np.testing.assert_array_equal([test for _, test in shorter], [test for _, test in longer[:2]])


@pytest.mark.parametrize("params", [{"kind": "loo"}, {"repeats": 0}, {"folds": 1}, {"test_size": 1.5}])
def test_an_invalid_splits_parameter_is_named_in_the_error(params):
    ((name, value),) = params.items()
    with pytest.raises(ValueError, match=f"'{name}' parameter of Splits .* Got {value!r}"):
        Splits(**params)


def test_subsamples_are_stratified_and_nested():
    data, indices = make_data(np.arange(80) % 4), np.arange(10, 70)
    small, large = (subsample_rows(data, indices, size, "stratified", 0) for size in (8, 0.5))
    assert np.bincount(data.y[small]).tolist() == [2] * 4
    assert len(large) == 30
    assert set(small) < set(large) < set(indices)


def test_a_forward_subsample_has_the_latest_rows():
    data = make_data(np.arange(80) % 4, times=-np.arange(80))
    assert subsample_rows(data, np.arange(10, 70), 3, "forward", 0).tolist() == [10, 11, 12]


def test_a_subsample_larger_than_the_training_set_is_rejected():
    with pytest.raises(ValueError, match="train_size=61 exceeds the 60 training rows"):
        subsample_rows(make_data(np.arange(80) % 4), np.arange(10, 70), 61, "random", 0)


def test_assigned_folds_are_stratified():
    y = np.repeat([0, 1], [40, 10])
    folds = assign_folds(make_data(y), 5, np.random.default_rng(0))
    assert [np.bincount(folds[y == label]).tolist() for label in (0, 1)] == [[8] * 5, [2] * 5]


def test_the_latest_split_keeps_equal_times_together_and_skips_unusable_rows():
    times, weights = np.r_[np.arange(30) // 5, np.nan, 9], np.r_[np.ones(31), 0]
    train, test = split_latest_rows(SplitData(None, times, False, weights, times=times))
    assert (train.tolist(), test.tolist()) == (list(range(20)), list(range(20, 30)))


@pytest.mark.parametrize("times", [np.arange(19.0), np.ones(50)])
def test_there_is_no_latest_split_with_too_few_times(times):
    assert split_latest_rows(SplitData(None, times, False, times=times)) is None
