"""Slow and direct evaluations of the definition of Shapley values."""

import functools
from itertools import combinations
from math import comb

import numpy as np

from tanoak._model.forest import LEAF, is_routed_left
from tanoak._model.node_statistics import compute_node_statistics


def compute_interactions(game, n_players):
    """Return the interaction matrix of `game`, a function of a set of players, from every coalition."""
    payoff = functools.cache(game)

    def compute_index(members):
        others, total = sorted(set(range(n_players)) - set(members)), 0
        for size in range(len(others) + 1):
            weight = 1 / ((len(others) + 1) * comb(len(others), size))
            for coalition in map(frozenset, combinations(others, size)):
                for count in range(len(members) + 1):
                    for subset in combinations(members, count):
                        total += (-1) ** (len(members) - count) * weight * payoff(coalition.union(subset))
        return total

    result = np.zeros((n_players, n_players, len(payoff(frozenset()))))
    for i, j in combinations(range(n_players), 2):
        result[i, j] = result[j, i] = compute_index((i, j)) / 2
    for i in range(n_players):
        result[i, i] = compute_index((i,)) - result[i].sum(axis=0)
    return result


def create_path_game(forest, row, groups=None):
    """Return the path-dependent game of an encoded `row`."""
    node_values = [compute_node_statistics(forest, i).values for i in range(len(forest))]

    def compute_expectation(tree, values, node, coalition):
        left, feature = tree.child[node], tree.feature[node]
        if left == LEAF:
            return values[node]
        if (feature if groups is None else groups[feature]) in coalition:
            child = left + (not is_routed_left(tree, node, row[feature]))
            return compute_expectation(tree, values, child, coalition)
        total = sum(
            tree.weight[i] * compute_expectation(tree, values, i, coalition) for i in (left, left + 1)
        )
        return total / tree.weight[node]

    return lambda coalition: np.mean(
        [compute_expectation(*pair, 0, coalition) for pair in zip(forest, node_values, strict=True)], axis=0
    )


def compute_index_by_leaves(forest, row, members, background_row=None):
    """Return the Shapley index of `members` in the first regression tree, for any number of features.

    A leaf's payoff is a product over features, so its mean over the coalitions of each size has a recurrence.
    """
    tree, values = forest.get_tree(0), compute_node_statistics(forest, 0).values
    total, pending = 0.0, [(0, {})]
    while pending:
        node, factors = pending.pop()
        left, feature = tree.child[node], tree.feature[node]
        for child in () if left == LEAF else (left, left + 1):
            absent, present = factors.get(feature, (1.0, 1.0))
            if background_row is None:
                absent *= tree.weight[child] / tree.weight[node]
            else:
                absent *= is_routed_left(tree, node, background_row[feature]) == (child == left)
            present *= is_routed_left(tree, node, row[feature]) == (child == left)
            pending.append((child, factors | {feature: (absent, present)}))
        if left == LEAF and factors.keys() >= set(members):
            means = np.ones(1)
            for count, other in enumerate(factors.keys() - set(members), 1):
                (absent, present), share = factors[other], np.arange(count + 1) / count
                means = np.append(means, 0) * absent * (1 - share) + np.append(0, means) * present * share
            total += (
                values[node, 0] * means.mean() * np.prod([factors[i][1] - factors[i][0] for i in members])
            )
    return total
