"""Keep groups and copies on one side of a forest's bootstrap sample."""

from dataclasses import replace

import numpy as np
from sklearn.base import BaseEstimator

from tanoak._evaluation.leakage import supports_groups
from tanoak._evaluation.splitters import SplitData
from tanoak._utils.arrays import Array, Bools

#: Below this fraction of copied rows, a score can leave them out and still represent the table.
_MAX_OMITTED_FRACTION = 0.1
_TIME_BLOCK_COUNT = 10


def group_time_blocks[Data: SplitData](data: Data) -> Data:
    """Group rows in time order into blocks, because adjacent rows predict each other."""
    if data.times is None:
        return data
    blocks = np.searchsorted(np.sort(data.times), data.times) * _TIME_BLOCK_COUNT // data.n_rows
    if data.groups is not None:
        # A group joins the block of its first row.
        _, first_rows, codes = np.unique(data.groups, return_index=True, return_inverse=True)
        blocks = blocks[first_rows][codes]
    has_enough_blocks = len(np.unique(blocks)) > _TIME_BLOCK_COUNT // 2
    return replace(data, groups=blocks, has_copies=False) if has_enough_blocks else data


def mark_copied_rows(data: SplitData) -> Bools:
    """Return the mask of the rows that have a copy in `data`."""
    if data.groups is None or not data.has_copies:
        return np.zeros(data.n_rows, bool)
    return np.asarray(np.bincount(data.groups)[data.groups] > 1)


def has_few_copies(data: SplitData) -> bool:
    """Return whether `data` has copies, but so few that an out-of-bag score can omit them."""
    return data.has_copies and bool(mark_copied_rows(data).mean() < _MAX_OMITTED_FRACTION)


def has_many_split_copies(data: SplitData, is_sampled_by_group: bool) -> bool:
    """Return whether enough copies are on both sides of the bag to bias an analysis of all OOB rows."""
    return data.has_copies and not is_sampled_by_group and not has_few_copies(data)


def select_sampling_groups(model: BaseEstimator, data: SplitData) -> Array | None:
    """Return the `groups` to pass to the `fit` of `model`, which is not a pipeline."""
    # Sampling by group turns weights from draw probabilities into row weights, which lowers the recall of a
    # rare class.
    is_weighted = data.weights is not None or getattr(model, "class_weight", None) is not None
    return data.groups if supports_groups(model) and not (is_weighted and has_few_copies(data)) else None


def compute_oob_weights(data: SplitData, is_sampled_by_group: bool, weights: Array | None) -> Array | None:
    """Return `weights`, with 0 for each row that can be out of bag while its copy is in the bag."""
    if is_sampled_by_group or not data.has_copies:
        return weights
    return np.where(mark_copied_rows(data), 0.0, 1.0 if weights is None else weights)
