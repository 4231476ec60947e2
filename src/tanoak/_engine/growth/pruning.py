"""Prune grown trees by cost-complexity (Breiman and others, 1984) or pessimistic error (Quinlan, 1993).

Both give every split a gain, and collapse each subtree whose gain per split is at most alpha. A multiway
split is kept or removed as a whole.
"""

from typing import NamedTuple, Self

import numpy as np

from tanoak._jit.decorators import jit_inline, jit_kernel
from tanoak._model.forest import CONTINUES, DERIVED, IN_SET, LEAF, Forest, Tree
from tanoak._model.node_statistics import NodeStatistics, compute_node_statistics
from tanoak._utils.arrays import Bools, Floats, Int32s
from tanoak._utils.thread_pool import map_ordered

#: An alpha from the pruning path must prune its subtree, in whatever order the gains were summed.
_ALPHA_TOLERANCE = 1 + 1e-12


class _SubtreeSums(NamedTuple):
    """For each node, the sums over what remains of its subtree."""

    gain: Floats
    n_splits: Floats
    #: The lowest gain per split of any subtree in it that can be collapsed.
    min_alpha: Floats

    @classmethod
    def allocate_arrays(cls, count: int) -> Self:
        return cls(np.zeros(count), np.zeros(count), np.full(count, np.inf))


def prune_forest(forest: Forest, ccp_alpha: float, confidence: float | None, threads: int) -> Forest:
    """Prune by pessimistic error if there is a `confidence`, and then by cost-complexity."""

    def prune_by_error(index: int) -> Tree:
        tree, statistics = forest.get_tree(index), compute_node_statistics(forest, index)
        errors = _estimate_pessimistic_errors(forest, tree.weight, statistics.values, confidence or 0.0)
        gain = errors - errors[tree.child] - errors[np.minimum(tree.child + 1, len(errors) - 1)]
        return _prune_at_alpha(tree, forest.category_counts, statistics, gain, 0.0)

    def prune_by_cost(index: int) -> Tree:
        tree, statistics = forest.get_tree(index), compute_node_statistics(forest, index)
        alpha = ccp_alpha * tree.weight[0] * _ALPHA_TOLERANCE
        return _prune_at_alpha(tree, forest.category_counts, statistics, statistics.gain, alpha)

    for prune_tree in [prune_by_error] * (confidence is not None) + [prune_by_cost] * bool(ccp_alpha):
        forest = forest.replace_trees(list(map_ordered(prune_tree, range(len(forest)), threads)))
    return forest


def compute_cost_complexity_path(forest: Forest) -> tuple[Floats, Floats]:
    """Return the alphas at which the first tree shrinks, and its leaves' total impurity after each."""
    tree, statistics = forest.get_tree(0), compute_node_statistics(forest, 0)
    count, total = len(tree.child), tree.weight[0]
    alphas, losses = np.zeros(count // 2 + 1), np.zeros(count // 2 + 1)
    losses[0] = np.sum(tree.weight * statistics.impurity, where=tree.child == LEAF)
    path = np.empty(count, np.int32)
    n_steps = _prune_weakest_links(
        tree, statistics.gain, _SubtreeSums.allocate_arrays(count), path, alphas, losses
    )
    return np.maximum.accumulate(alphas[:n_steps]) / total, np.cumsum(losses[:n_steps]) / total


def _estimate_pessimistic_errors(
    forest: Forest, weight: Floats, fractions: Floats, confidence: float
) -> Floats:
    """Return each node's weight times the upper binomial confidence limit of its error rate as a leaf."""
    from scipy.special import betaincinv

    starts = np.cumsum((0, *forest.n_classes[:-1]))
    right = np.maximum.reduceat(fractions, starts, axis=1) * weight[:, None]
    return np.asarray(betaincinv(weight[:, None] - right + 1, right, 1 - confidence).mean(axis=1) * weight)


def _prune_at_alpha(
    tree: Tree, n_categories: Int32s, statistics: NodeStatistics, gain: Floats, alpha: float
) -> Tree:
    subtrees, is_retained = _SubtreeSums.allocate_arrays(len(gain)), np.zeros(len(gain), np.bool_)
    _select_retained_nodes(tree, gain, alpha, subtrees, is_retained)
    return extract_pruned_tree(
        tree, n_categories, statistics, is_retained, subtrees.n_splits[is_retained] > 0
    )


def extract_pruned_tree(
    tree: Tree, n_categories: Int32s, statistics: NodeStatistics, is_retained: Bools, is_split: Bools
) -> Tree:
    """Return a tree of the nodes with `is_retained`, of which those without `is_split` become leaves."""
    flags = np.where(is_split, tree.flags[is_retained], 0).astype(np.uint8)
    threshold = np.where(is_split, tree.threshold[is_retained], 0.0)

    value_row = tree.value_row[is_retained]
    stored = (value_row >= 0) | (~is_split & (value_row == DERIVED))
    value_row[stored] = np.arange(np.count_nonzero(stored))
    sources = np.flatnonzero(is_retained)[stored]

    in_set = flags & IN_SET > 0
    # Splits may share a set, which is kept once.
    old_starts, first_user, set_index = np.unique(threshold[in_set], return_index=True, return_inverse=True)
    n_words = (n_categories[tree.feature[is_retained][in_set][first_user]] + 63) // 64
    new_starts = np.cumsum(n_words) - n_words
    words = np.arange(n_words.sum()) + (old_starts.astype(np.int64) - new_starts).repeat(n_words)
    threshold[in_set] = new_starts[set_index]

    return Tree(
        feature=np.where(is_split, tree.feature[is_retained], LEAF).astype(np.int32),
        child=np.where(is_split, np.cumsum(is_retained)[tree.child[is_retained]] - 1, LEAF).astype(np.int32),
        threshold=threshold,
        flags=flags,
        weight=tree.weight[is_retained],
        n_rows=tree.n_rows[is_retained],
        value_row=value_row,
        values=statistics.values[sources],
        impurity=statistics.impurity[sources],
        sets=tree.sets[words],
    )


@jit_inline
def _update_subtree(tree: Tree, gain: Floats, subtrees: _SubtreeSums, node: int) -> None:
    """Compute a split's subtree sums from its children's."""
    left, right = tree.child[node], tree.child[node] + 1
    subtrees.gain[node] = gain[node] + subtrees.gain[left] + subtrees.gain[right]
    subtrees.n_splits[node] = 1 + subtrees.n_splits[left] + subtrees.n_splits[right]
    node_alpha = np.inf if tree.flags[node] & CONTINUES else subtrees.gain[node] / subtrees.n_splits[node]
    subtrees.min_alpha[node] = min(node_alpha, subtrees.min_alpha[left], subtrees.min_alpha[right])


@jit_inline
def _collapse_subtree(subtrees: _SubtreeSums, node: int) -> None:
    subtrees.gain[node] = subtrees.n_splits[node] = 0.0
    subtrees.min_alpha[node] = np.inf


@jit_kernel
def _select_retained_nodes(
    tree: Tree, gain: Floats, alpha: float, subtrees: _SubtreeSums, is_retained: Bools
) -> None:
    for node in range(len(gain) - 1, -1, -1):
        if tree.child[node] != LEAF:
            _update_subtree(tree, gain, subtrees, node)
            if not tree.flags[node] & CONTINUES and subtrees.gain[node] <= alpha * subtrees.n_splits[node]:
                _collapse_subtree(subtrees, node)
    is_retained[0] = True
    for node in range(len(gain)):
        if is_retained[node] and subtrees.n_splits[node] > 0:
            is_retained[tree.child[node]] = is_retained[tree.child[node] + 1] = True


@jit_kernel
def _prune_weakest_links(
    tree: Tree, gain: Floats, subtrees: _SubtreeSums, path: Int32s, alphas: Floats, losses: Floats
) -> int:
    for node in range(len(gain) - 1, -1, -1):
        if tree.child[node] != LEAF:
            _update_subtree(tree, gain, subtrees, node)
    n_steps = 1
    while subtrees.n_splits[0] > 0:
        node, depth, alpha = 0, 0, subtrees.min_alpha[0]
        while tree.flags[node] & CONTINUES or subtrees.gain[node] / subtrees.n_splits[node] > alpha:
            path[depth] = node
            depth += 1
            left = tree.child[node]
            node = left if subtrees.min_alpha[left] == alpha else left + 1
        alphas[n_steps], losses[n_steps] = alpha, subtrees.gain[node]
        n_steps += 1
        _collapse_subtree(subtrees, node)
        for ancestor in range(depth - 1, -1, -1):
            _update_subtree(tree, gain, subtrees, path[ancestor])
    return n_steps
