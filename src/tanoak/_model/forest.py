"""The node format: binary trees in flat arrays.

A tree's root is node 0, a child comes after its parent, and a right child follows its left sibling.
Every index is local to its tree, so trees can be sliced and concatenated without rewriting them.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from tanoak._jit.decorators import jit_inline
from tanoak._model.migration import MigrationMixin
from tanoak._utils.arrays import Array, Floats, Int32s, Int64s, UInt8s, UInt64s

#: `feature` and `child` of a leaf.
LEAF = -1

#: Flag: a missing value goes left.
MISSING_LEFT = 1
#: Flag: the split tests a category set, whose first word in `sets` is at index `threshold`.
IN_SET = 2
#: Flag: the split continues its parent's multiway split, so it adds nothing to the displayed depth.
CONTINUES = 4

#: `value_row` of a split whose value and impurity are derived from its children's.
DERIVED = -1
#: A leaf that contains only class `c` stores no values: its `value_row` is `PURE - c`.
PURE = -2


class Criterion(IntEnum):
    """The function that scores splits."""

    GINI = 0
    ENTROPY = 1
    SQUARED_ERROR = 2
    POISSON = 3
    ABSOLUTE_ERROR = 4
    LOG_RANK = 5
    CAUSAL = 6
    ISOLATION = 7

    @property
    def is_family(self) -> bool:
        """Whether the criterion belongs to one forest family, and not to a classifier or a regressor."""
        return self >= Criterion.LOG_RANK


class Tree(NamedTuple):
    """The arrays of one tree, or the concatenated arrays of several."""

    # One entry per node.
    feature: Int32s
    child: Int32s  #: The left child.
    threshold: Floats  #: A value <= threshold goes left. Infinity separates observed from missing values.
    flags: UInt8s
    weight: Floats  #: The total weight of the in-bag rows that reach the node.
    n_rows: Int32s  #: The number of distinct in-bag rows that reach the node.
    value_row: Int32s  #: The node's row in `values` and `impurity`, or DERIVED, or PURE - class.
    # One entry per stored value.
    values: Floats  #: The concatenated class probabilities of all outputs, or each output's prediction.
    impurity: Floats
    # One bit per category, in whole words per set. A category whose bit is 1 goes left.
    # Splits of one feature may share a set.
    sets: UInt64s


#: The column of `Forest.starts` that indexes each array of a `Tree`.
_START_COLUMNS = (0, 0, 0, 0, 0, 0, 0, 1, 1, 2)


@jit_inline
def count_set_words(n_categories: int) -> int:
    """Return the number of words in a set of a feature with `n_categories` categories."""
    return n_categories + 63 >> 6


@jit_inline
def is_routed_left(tree: Tree, node: int, value: float) -> bool:
    """Return whether the encoded `value` takes the left branch of `node`."""
    if value != value:
        return bool(tree.flags[node] & MISSING_LEFT)
    if tree.flags[node] & IN_SET:
        word = tree.sets[int(tree.threshold[node]) + (int(value) >> 6)]
        return bool((word >> np.uint64(int(value) & 63)) & np.uint64(1))
    return bool(value <= tree.threshold[node])


@dataclass(frozen=True, eq=False)
class Forest(MigrationMixin):
    """Any number of trees over the same features and outputs. Treat its arrays as read-only."""

    arrays: Tree
    #: Row `i` has tree `i`'s first node, first value row and first set word; the last row has the totals.
    starts: Int64s
    #: The number of categories of each feature; 0 for a feature that is split by threshold.
    category_counts: Int32s
    #: The number of classes of each output; empty for regression.
    n_classes: tuple[int, ...]
    criterion: Criterion
    #: Data structures computed from the arrays on demand. They are never saved.
    cache: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    _renamed_attributes: ClassVar[Mapping[str, str]] = {"n_levels": "category_counts", "derived": "cache"}

    @classmethod
    def from_trees(
        cls, trees: Sequence[Tree], category_counts: Int32s, n_classes: tuple[int, ...], criterion: Criterion
    ) -> Self:
        """Concatenate `trees` into a forest."""
        sizes = [(0, 0, 0), *((len(tree.feature), len(tree.values), len(tree.sets)) for tree in trees)]
        arrays = Tree(*(np.concatenate(chunks) for chunks in zip(*trees, strict=True)))
        return cls(arrays, np.cumsum(sizes, axis=0, dtype=np.int64), category_counts, n_classes, criterion)

    def replace_trees(self, trees: Sequence[Tree]) -> Self:
        """Return a forest of `trees` over the same features and outputs."""
        return self.from_trees(trees, self.category_counts, self.n_classes, self.criterion)

    @property
    def value_width(self) -> int:
        """The length of a node's value: the total class count, or the output count for regression."""
        return int(self.arrays.values.shape[1])

    @property
    def n_outputs(self) -> int:
        """The number of targets."""
        return len(self.n_classes) or self.value_width

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __iter__(self) -> Iterator[Tree]:
        return map(self.get_tree, range(len(self)))

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"cache": {}}

    def get_tree(self, index: int) -> Tree:
        """Return a view of one tree."""
        return self._slice_arrays(index, index + 1)

    def slice_trees(self, start: int, stop: int) -> Self:
        """Return a view of the trees in `range(start, stop)`."""
        starts = self.starts[start : stop + 1] - self.starts[start]
        return replace(self, arrays=self._slice_arrays(start, stop), starts=starts)

    def _slice_arrays(self, start: int, stop: int) -> Tree:
        first, last = self.starts[start].tolist(), self.starts[stop].tolist()
        arrays: Sequence[Array] = self.arrays
        return Tree._make(array[first[i] : last[i]] for array, i in zip(arrays, _START_COLUMNS, strict=True))
