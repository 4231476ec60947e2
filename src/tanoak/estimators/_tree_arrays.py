"""A tree's nodes in scikit-learn's terms: `tree_` arrays and decision paths."""

from typing import Any, NoReturn

import numpy as np
from scipy.sparse import csr_array, csr_matrix
from sklearn import get_config

from tanoak._engine.inference.predict import predict_leaves
from tanoak._jit.decorators import jit_kernel
from tanoak._model.forest import CONTINUES, IN_SET, LEAF, MISSING_LEFT, Forest, Tree, is_routed_left
from tanoak._model.node_statistics import compute_impurity_importance, compute_node_statistics
from tanoak._model.schema import Schema
from tanoak._utils.arrays import Array, Floats, Int32s, Int64s
from tanoak._utils.typing import TableLike
from tanoak.tables.encoding import encode_features

#: scikit-learn's `feature` and `threshold` of a leaf.
_UNDEFINED = -2


class _CategoryThreshold(np.float64):
    """The threshold of a categorical split. It raises when scikit-learn's exporters round or format it."""

    def __round__(self, ndigits: object = None) -> NoReturn:
        raise ValueError(
            "This tree splits on categories, which a printed threshold cannot describe. Instead of "
            "scikit-learn's export_text, export_graphviz and plot_tree, use tree.rules() or tree.plot()."
        )

    def __format__(self, format_spec: str) -> str:
        return round(self) if format_spec else str(self)


class _ThresholdArray(np.ndarray):
    """The thresholds of a tree that splits on categories."""

    #: Arrays derived from this one keep the empty default, since their indices are not nodes.
    categorical_nodes: frozenset[int] = frozenset()

    def __getitem__(self, index: Any) -> Any:
        value = super().__getitem__(index)
        is_categorical = isinstance(index, int | np.integer) and index in self.categorical_nodes
        return _CategoryThreshold(value) if is_categorical else value


class TreeArrays:
    """The nodes of one tree as read-only arrays, with the names of scikit-learn's `tree_`.

    A multiway split appears as a chain of binary splits.

    Attributes
    ----------
    node_count : int
        The number of nodes.
    n_leaves : int
        The number of leaves.
    max_depth : int
        The maximum number of binary splits between the root and a leaf.
    children_left : ndarray of shape (node_count,)
        The index of the left child, or -1 for a leaf.
    children_right : ndarray of shape (node_count,)
        The index of the right child, or -1 for a leaf.
    feature : ndarray of shape (node_count,)
        The index of the split feature, or -2 for a leaf.
    threshold : ndarray of shape (node_count,)
        The threshold on the encoded feature. It is NaN for a split on a set of categories.
    missing_go_to_left : ndarray of shape (node_count,)
        1 if missing values go to the left child.
    impurity : ndarray of shape (node_count,)
        The impurity of each node.
    n_node_samples : ndarray of shape (node_count,)
        The number of distinct training samples in each node.
    weighted_n_node_samples : ndarray of shape (node_count,)
        The total training weight in each node.
    value : ndarray of shape (node_count, n_outputs, max_n_classes)
        The class probabilities or the regression value of each node.
    """

    def __init__(self, schema: Schema, forest: Forest) -> None:
        tree, statistics = forest.get_tree(0), compute_node_statistics(forest, 0)
        is_leaf = tree.child == LEAF
        self._schema, self._forest = schema, forest
        self.node_count = self.capacity = len(is_leaf)
        self.n_leaves = int(is_leaf.sum())
        self.n_features, self.n_outputs = len(forest.category_counts), forest.n_outputs
        self.n_classes = np.array(forest.n_classes or [1] * forest.value_width, np.intp)
        self.max_n_classes = int(self.n_classes.max())
        self.children_left = tree.child.astype(np.intp)
        self.children_right = np.where(is_leaf, LEAF, self.children_left + 1)
        self.feature = np.where(is_leaf, _UNDEFINED, tree.feature).astype(np.intp)
        self.threshold = np.select([is_leaf, tree.flags & IN_SET > 0], [_UNDEFINED, np.nan], tree.threshold)
        features = [index for index, column in schema.annotated_columns.items() if column.kind == "category"]
        if len(categorical_nodes := np.flatnonzero(np.isin(self.feature, features))):
            self.threshold = thresholds = self.threshold.view(_ThresholdArray)
            thresholds.categorical_nodes = frozenset(categorical_nodes.tolist())
        self.missing_go_to_left = ((tree.flags & MISSING_LEFT > 0) & ~is_leaf).astype(np.uint8)
        self.impurity = statistics.impurity
        self.n_node_samples = tree.n_rows.astype(np.intp)
        self.weighted_n_node_samples = tree.weight.copy()
        self.value = np.zeros((self.node_count, self.n_outputs, self.max_n_classes))
        self.value[:, np.arange(self.max_n_classes) < self.n_classes[:, None]] = statistics.values
        self.max_depth = int(compute_depths(tree).max())
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False

    def apply(self, X: TableLike) -> Array:
        """Return the index of the leaf that each sample reaches.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            Missing values are supported.

        Returns
        -------
        leaves : ndarray of shape (n_samples,)
            Node indices.
        """
        return predict_leaves(self._forest, encode_features(self._schema, X), 1)[:, 0].astype(np.intp)

    def predict(self, X: TableLike) -> Floats:
        """Return the `value` of the leaf that each sample reaches.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            Missing values are supported.

        Returns
        -------
        values : ndarray of shape (n_samples, max_n_classes) or (n_samples, n_outputs, max_n_classes)
            The first shape is for one output.
        """
        values: Floats = self.value[self.apply(X)]
        return values[:, 0] if self.n_outputs == 1 else values

    def decision_path(self, X: TableLike) -> csr_array | csr_matrix:
        """Return the nodes that each sample traverses.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            Missing values are supported.

        Returns
        -------
        indicator : CSR matrix of shape (n_samples, node_count)
            1 for each node on the path from the root to the leaf.
        """
        return build_path_matrix(self._forest, self.apply(X)[:, None])

    def compute_node_depths(self) -> Int64s:
        """Return the depth of each node.

        Returns
        -------
        depths : ndarray of shape (node_count,)
            The root has depth 1.
        """
        return compute_depths(self._forest.get_tree(0)).astype(np.int64) + 1

    def compute_feature_importances(self, normalize: bool = True) -> Floats:
        """Return the mean decrease in impurity of each feature.

        Parameters
        ----------
        normalize : bool, default=True
            Whether the importances sum to 1.

        Returns
        -------
        importances : ndarray of shape (n_features,)
            The weighted impurity decrease of all splits on each feature.
        """
        gain = compute_node_statistics(self._forest, 0).gain.sum() / self.weighted_n_node_samples[0]
        return compute_impurity_importance(self._forest) * (1.0 if normalize else float(gain))

    def compute_partial_dependence(self, grid: TableLike, features: list[int]) -> Floats:
        """Compute partial dependence by weighted tree traversal (Friedman, 2001).

        Parameters
        ----------
        grid : array-like of shape (n_points, len(features))
            The values of the target features.
        features : list of int
            The indices of the target features.

        Returns
        -------
        average : ndarray of shape (n_points,)
            The prediction, averaged over the training distribution of the other features.
        """
        points = encode_features(self._schema.select_columns(features), grid)
        result, weight = np.zeros(len(points)), self.weighted_n_node_samples
        stack = [(0, np.ones(len(points)))]
        while stack:
            node, fraction = stack.pop()
            left = self.children_left[node]
            if left == LEAF:
                result += fraction * self.value[node, 0, 0]
                continue
            left_fraction = weight[left] / weight[node]
            if self.feature[node] in features:
                values = points[:, features.index(self.feature[node])].tolist()
                left_fraction = np.array(
                    [is_routed_left(self._forest.arrays, node, value) for value in values]
                )
            children = enumerate((fraction * left_fraction, fraction * (1 - left_fraction)), left)
            stack += [(child, child_fraction) for child, child_fraction in children if child_fraction.any()]
        return result


def compute_depths(tree: Tree, multiway: bool = False) -> Int32s:
    """Return each node's depth; if `multiway`, a multiway split counts once."""
    result = np.zeros(len(tree.child), np.int32)
    _fill_depths(tree, CONTINUES if multiway else 0, result)
    return result


def build_path_matrix(forest: Forest, leaves: Array) -> csr_array | csr_matrix:
    """Return the indicator matrix of the nodes on the paths from the roots to each row of `leaves`."""
    offsets = forest.starts[:-1, 0]
    splits = np.flatnonzero(forest.arrays.child != LEAF)
    left = forest.arrays.child[splits] + offsets.repeat(np.diff(forest.starts[:, 0]))[splits]
    parents = np.full(len(forest.arrays.child), -1, np.int64)
    parents[left] = parents[left + 1] = splits
    leaf_nodes = (leaves + offsets).ravel()
    ends = np.cumsum(
        np.concatenate([compute_depths(tree) for tree in forest])[leaf_nodes] + 1, dtype=np.int64
    )
    nodes = np.empty(ends[-1], np.int32)
    _fill_paths(parents, leaf_nodes, ends, nodes)
    row_starts = np.append(0, ends[len(forest) - 1 :: len(forest)])
    sparse_class = csr_array if get_config()["sparse_interface"] == "sparray" else csr_matrix
    return sparse_class((np.ones(len(nodes), np.intp), nodes, row_starts), shape=(len(leaves), len(parents)))


@jit_kernel
def _fill_depths(tree: Tree, continuation_flag: int, result: Int32s) -> None:
    for node in range(len(result)):
        left = tree.child[node]
        if left != LEAF:
            result[left] = result[left + 1] = result[node] + (tree.flags[node] & continuation_flag == 0)


@jit_kernel
def _fill_paths(parents: Int64s, leaf_nodes: Int64s, ends: Int64s, nodes: Int32s) -> None:
    for path in range(len(leaf_nodes)):
        node, offset = leaf_nodes[path], ends[path]
        while node >= 0:
            offset -= 1
            nodes[offset] = node
            node = parents[node]
