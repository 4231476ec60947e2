"""Replace splits on category sets with thresholds on ranks from a lookup table.

ONNX has a set split, but some releases of ONNX Runtime copy its subtree once per member, which takes memory
exponential in the depth. The sets of a tree form *chains*, in which each set contains the previous one. A
category's *rank* in a chain is the number of its sets that exclude the category.
"""

from typing import NamedTuple

import numpy as np

from tanoak._model.forest import IN_SET, Forest, count_set_words
from tanoak._utils.arrays import Floats, Int64s, UInt8s
from tanoak.export._common import find_tree_indices

#: A rank is one byte.
_MAX_CHAIN_SETS = 255


class ThresholdSplits(NamedTuple):
    """The splits of a forest that reads the columns of `rank_tables`, in order, after its features."""

    feature: Int64s
    threshold: Floats
    #: Per categorical feature, an array of shape (n_categories, n_chains).
    rank_tables: dict[int, UInt8s]

    @property
    def chain_count(self) -> int:
        return sum(table.shape[1] for table in self.rank_tables.values())


def replace_category_sets(forest: Forest) -> ThresholdSplits:
    """Return splits that are equivalent to those of `forest`, and that test no set."""
    nodes, tables, column_count = forest.arrays, {}, len(forest.category_counts)
    feature, threshold = nodes.feature.astype(np.int64), nodes.threshold.copy()
    set_splits = np.flatnonzero(nodes.flags & IN_SET)
    for source in np.unique(nodes.feature[set_splits]).tolist():
        splits = set_splits[nodes.feature[set_splits] == source]
        category_count = int(forest.category_counts[source])
        offsets = forest.starts[find_tree_indices(forest, splits), 2] + threshold[splits].astype(np.int64)
        offsets, set_indices = np.unique(offsets, return_inverse=True)
        words = np.asarray(nodes.sets[offsets[:, None] + np.arange(count_set_words(category_count))], "<u8")
        is_start = np.append(True, (words[:-1] & ~words[1:]).any(axis=1))
        positions = np.arange(len(words))
        set_ranks = (positions - np.maximum.accumulate(positions * is_start)) % _MAX_CHAIN_SETS
        is_excluded = np.unpackbits(~words.view(np.uint8), 1, category_count, "little")
        ranks = np.add.reduceat(is_excluded, np.flatnonzero(set_ranks == 0), dtype=np.uint8)
        # Trees repeat the chains of a feature that has few categories.
        _, first_chains, columns = np.unique(ranks.view(f"V{category_count}")[:, 0], True, True)
        feature[splits] = column_count + columns[np.cumsum(set_ranks == 0) - 1][set_indices]
        threshold[splits] = set_ranks[set_indices]
        tables[source] = ranks[first_chains].T
        column_count += len(first_chains)
    return ThresholdSplits(feature, threshold, tables)
