"""Estimate the memory that a fit needs on the workers and on the client."""

import math
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tanoak._engine.sampling import Sampler
from tanoak._utils.dask_tasks import wait_for_workers
from tanoak._utils.memory import get_total_memory
from tanoak.distributed._plan import FitPlan, RowBlock
from tanoak.distributed._shuffle import ClusterTable
from tanoak.distributed._subtrees import create_leaf_grower
from tanoak.distributed._top_trees import create_unsplit_trees
from tanoak.tables._limits import get_memory_limit

if TYPE_CHECKING:
    from distributed import Client

#: Dask pauses a worker at 80% of its memory limit.
_USABLE_MEMORY_FRACTION = 0.7
#: The memory of a worker without data: Python, Dask, pandas, scikit-learn and Numba.
_IDLE_BYTES = 350e6
_DEFAULT_MEMORY_LIMIT = 4e9
#: Five copies of each value: received, concatenated, split by leaf, and two for ranking.
_BYTES_PER_VALUE = 40
#: Each thread holds a workspace and a tree.
_BYTES_PER_ROW_AND_THREAD = 600
#: A fully grown regression tree, with its layout for prediction.
_BYTES_PER_ROW_AND_TREE = 100
_PACKED_NODE_BYTES = 16
_MAX_NODE_COUNT = 2**30
_MAX_TRIAL_ROWS = 2**16


def estimate_max_rows(client: "Client", column_count: int, tree_count: int = 0) -> int:
    """Return the row count that fits the client and every worker, along with `tree_count` trees."""
    bytes_per_row = _BYTES_PER_VALUE * column_count + _BYTES_PER_ROW_AND_TREE * tree_count
    capacities = [get_memory_limit() / bytes_per_row]
    for worker in wait_for_workers(client):
        limit = worker.memory_limit or _DEFAULT_MEMORY_LIMIT
        budget = max(_USABLE_MEMORY_FRACTION * limit - _IDLE_BYTES, limit / 20)
        capacities.append(budget / (bytes_per_row + _BYTES_PER_ROW_AND_THREAD * worker.thread_count))
    return max(1, int(min(capacities)))


def check_forest_size(table: ClusterTable, tree_count: int) -> None:
    """Raise ValueError if the forest, as extrapolated from trial trees, would not fit the client."""
    plan, limit = table.plan, get_client_memory()
    row_count, value_width = int(plan.positive_counts.sum()), sum(map(len, plan.schema.classes))
    # This bound spares a small forest the pass over the table.
    if tree_count * row_count * 2 * (_BYTES_PER_ROW_AND_TREE + 8 * value_width) < limit:
        return
    root = create_unsplit_trees(table, 1)
    quotas = root.allocate_quotas(np.ones(1, bool), min(plan.sample_rows, _MAX_TRIAL_ROWS))
    [(node_count, byte_count)] = table.map_leaves(
        partial(_estimate_tree_size, row_count), root.router, quotas, 0
    )
    excess = tree_count * max(byte_count / limit, node_count / _MAX_NODE_COUNT)
    if excess > 1:
        # A tree has at most about row_count / min_samples_leaf nodes.
        leaf_size = math.ceil(row_count * excess / node_count)
        raise ValueError(
            f"n_estimators={tree_count} trees on {row_count:,} rows would have about "
            f"{tree_count * node_count:,.0f} nodes and take {tree_count * byte_count / 1e9:.3g} GB, but the "
            f"client has {limit / 1e9:.3g} GB available, and the node limit is {_MAX_NODE_COUNT:,}. "
            f"Set min_samples_leaf={max(leaf_size, 2 * plan.tree_params.min_samples_leaf)} or more, "
            "or lower n_estimators."
        )


def get_client_memory() -> int:
    """Return the bytes that this process can still allocate, within any container limit."""
    import psutil  # type: ignore[import-untyped]

    return int(
        min(psutil.virtual_memory().available, get_total_memory() - psutil.Process().memory_info().rss)
    )


def _estimate_tree_size(row_count: int, plan: FitPlan, block: RowBlock) -> tuple[float, float]:
    """Return a tree's nodes and bytes, by a power law through trees on `block` and on a quarter of it."""
    params, sizes = plan.tree_params, []
    draw_rate = plan.draw_count / row_count if plan.params["bootstrap"] else None
    for sample in block.take_rows(np.arange(0, len(block.y), 4)), block:
        draws = None if draw_rate is None else (math.ceil(draw_rate * len(sample.y)),)
        sampler = Sampler(plan.seed, len(sample.y), draws, plan.params["replace"])
        tree = create_leaf_grower(plan, params, sample, sampler, 1.0, 1).grow_trees(range(1), 1).get_tree(0)
        sizes.append(len(tree.child))
    exponent = min(max(math.log(sizes[1] / sizes[0], 4), 0), 1)
    max_leaves = min(
        params.max_leaf_nodes or math.inf,
        2.0 ** min(params.max_depth or 64, 64),
        1 / params.min_weight_fraction_leaf if params.min_weight_fraction_leaf else math.inf,
    )
    node_count = min(sizes[1] * (row_count / len(block.y)) ** exponent, 2 * max_leaves)
    return node_count, node_count * (sum(array.nbytes for array in tree) / sizes[1] + _PACKED_NODE_BYTES)
