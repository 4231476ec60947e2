"""Apply `max_leaf_nodes` to trees that were grown depth by depth."""

import heapq

import numpy as np

from tanoak._engine.growth.pruning import extract_pruned_tree
from tanoak._model.forest import LEAF, Forest, Tree
from tanoak._model.node_statistics import compute_node_statistics
from tanoak._utils.thread_pool import map_ordered


def limit_leaf_count(forest: Forest, max_leaves: int, threads: int) -> Forest:
    """Keep the splits that best-first growth would have made. No split depends on the order of growth."""

    def prune_tree(index: int) -> Tree:
        tree, statistics = forest.get_tree(index), compute_node_statistics(forest, index)
        is_retained, is_split = np.zeros((2, len(tree.child)), np.bool_)
        is_retained[0], heap = True, [(0.0, 0)] if tree.child[0] != LEAF else []
        for _ in range(min(max_leaves - 1, len(tree.child) // 2)):
            node = heapq.heappop(heap)[1]
            is_split[node], left = True, int(tree.child[node])
            for child in left, left + 1:
                is_retained[child] = True
                if tree.child[child] != LEAF:
                    heapq.heappush(heap, (-statistics.gain[child], child))
        return extract_pruned_tree(
            tree, forest.category_counts, statistics, is_retained, is_split[is_retained]
        )

    return forest.replace_trees(list(map_ordered(prune_tree, range(len(forest)), threads)))
