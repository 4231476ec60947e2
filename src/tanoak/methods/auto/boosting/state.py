"""The state that a booster shares with its kernel."""

import numpy as np
from numpy.typing import NDArray

from tanoak._jit.simd import SIMD_WIDTH
from tanoak._jit.struct import Struct
from tanoak._utils.arrays import Floats, Int32s, UInt8s

UInt16s = NDArray[np.uint16]
Float32s = NDArray[np.float32]


class BoostingParams(Struct):
    """The hyperparameters of one boosted tree."""

    #: At most 8, as a leaf index is one byte.
    max_depth: int
    #: The number of features that each level draws.
    max_features: int
    max_bins: int
    #: The fraction of the training rows that the splits are scored on.
    sample_fraction: float = 0.8
    l2_penalty: float = 3.0
    #: Each side of a split needs a larger sum of Hessians.
    min_hessian: float = 0.01


class BoostingRows(Struct):
    """The per-row arrays. Matrices are flat, with the row as the last axis."""

    n_rows: int
    n_outputs: int
    #: By feature. Categorical features have an array per booster, as their codes change every round.
    numeric_codes: UInt16s
    category_codes: UInt16s
    #: Per feature, its position in `category_codes`, or -1.
    category_positions: Int32s
    code_counts: Int32s
    #: 0 for a held-out row.
    weights: Floats
    #: By output. Gradients are negated, and they and the Hessians are weighted.
    margins: Float32s
    gradients: Float32s
    hessians: Float32s
    #: The interleaved gradient and Hessian along each of a few directions, which score the splits.
    sketch: Floats


class BoostedNodes(Struct):
    """One tree. The fields are those of `Tree`, but a threshold is the highest code that goes left."""

    feature: Int32s
    child: Int32s
    threshold: Int32s
    flags: Int32s
    n_rows: Int32s
    value_row: Int32s
    weight: Floats
    values: Floats


class BoostingWorkspace(Struct):
    """The inputs, the output and the scratch of the kernel."""

    params: BoostingParams
    rows: BoostingRows
    nodes: BoostedNodes
    #: A permutation, whose first entries are the drawn features.
    features: Int32s
    sampled_rows: Int32s
    #: Each row's leaf. The left child of a leaf keeps its index.
    row_leaves: UInt8s
    #: Per leaf, its node, the leaf of its rows that go right, and the gain of the level's best split.
    leaf_nodes: Int32s
    right_leaves: Int32s
    best_gains: Floats
    #: By bin and leaf, the pair of sums, and the gain of a split after the bin.
    histogram: Floats
    gains: Floats
    n_sampled: int = 0
    n_leaves: int = 0


def allocate_workspace(params: BoostingParams, rows: BoostingRows) -> BoostingWorkspace:
    """Allocate the output and the scratch for trees on `rows`."""
    max_leaves = max(2**params.max_depth, SIMD_WIDTH)
    feature, child, threshold, flags, n_rows, value_row = np.zeros((6, 2 * max_leaves), np.int32)
    # An offset can add a bin, and missing values have another.
    histogram_size = (params.max_bins + 2) * max_leaves
    return BoostingWorkspace(
        params=params,
        rows=rows,
        nodes=BoostedNodes(
            feature=feature,
            child=child,
            threshold=threshold,
            flags=flags,
            n_rows=n_rows,
            value_row=value_row,
            weight=np.zeros(2 * max_leaves),
            values=np.zeros(max_leaves * rows.n_outputs),
        ),
        features=np.arange(len(rows.code_counts), dtype=np.int32),
        sampled_rows=np.zeros(rows.n_rows, np.int32),
        row_leaves=np.zeros(rows.n_rows, np.uint8),
        leaf_nodes=np.zeros(max_leaves, np.int32),
        right_leaves=np.zeros(max_leaves, np.int32),
        best_gains=np.zeros(max_leaves),
        histogram=np.zeros(2 * histogram_size),
        gains=np.zeros(histogram_size),
    )
