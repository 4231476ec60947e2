"""Single decision trees."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Literal, Self

import numpy as np
import sklearn.tree
from scipy.sparse import csr_array, csr_matrix
from sklearn.utils import Bunch
from sklearn.utils.metadata_routing import UNUSED

from tanoak._engine.growth.pruning import compute_cost_complexity_path
from tanoak._utils.arrays import Array, Floats
from tanoak._utils.typing import ColumnLike, TableLike
from tanoak.estimators._base import BaseClassifier, BaseRegressor, BaseTreeModel, Probabilities
from tanoak.estimators._docstrings import document_parameters
from tanoak.estimators._fitting import finalize_fit, prepare_fit
from tanoak.estimators._parameters import Algorithm, resolve_max_features
from tanoak.estimators._plotting import plot_nodes
from tanoak.estimators._prediction import decode_predictions, require_fitted, run_backend
from tanoak.estimators._tree_arrays import TreeArrays, build_path_matrix, compute_depths
from tanoak.estimators._tree_text import describe_nodes, format_rules

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(repr=False, eq=False, kw_only=True)
class BaseTree(BaseTreeModel):
    """The base class of single trees. `str` of a fitted tree gives its rules."""

    splitter: Literal["best", "random"] = "best"

    # scikit-learn's ensembles pass `check_input` to every instance of its tree classes.
    __metadata_request__fit: ClassVar[dict[str, str]] = {"check_input": UNUSED}
    __metadata_request__predict: ClassVar[dict[str, str]] = {"check_input": UNUSED}

    def fit(
        self, X: TableLike, y: ColumnLike, sample_weight: ColumnLike | None = None, check_input: bool = True
    ) -> Self:
        """Grow the tree on the training set `(X, y)`.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The training features. Numeric, string, categorical and datetime columns and missing values are
            supported without preprocessing.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The target.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each sample. Samples of zero weight are excluded.
        check_input : bool, default=True
            Ignored; accepted for compatibility with scikit-learn. Input is always validated.

        Returns
        -------
        self : Self
            The fitted tree.
        """
        prepared = prepare_fit(self, X, y, sample_weight)
        return finalize_fit(self, prepared, prepared.grower.grow_trees(range(1), 1))

    def predict(self, X: TableLike, check_input: bool = True) -> Array:
        """Predict classes or regression targets for `X`.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            Missing values are supported.
        check_input : bool, default=True
            Ignored; accepted for compatibility with scikit-learn. Input is always validated.

        Returns
        -------
        y_pred : ndarray of shape (n_samples,) or (n_samples, n_outputs)
            The prediction of the leaf that each sample reaches.
        """
        return decode_predictions(self, run_backend(self, "predict_means", X))

    def apply(self, X: TableLike, check_input: bool = True) -> Array:
        """Return the index of the leaf that each sample reaches.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            Missing values are supported.
        check_input : bool, default=True
            Ignored; accepted for compatibility with scikit-learn. Input is always validated.

        Returns
        -------
        leaves : ndarray of shape (n_samples,)
            Node indices into `tree_`.
        """
        return run_backend(self, "predict_leaves", X)[:, 0].astype(np.intp)

    def decision_path(self, X: TableLike, check_input: bool = True) -> csr_array | csr_matrix:
        """Return the nodes that each sample traverses.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            Missing values are supported.
        check_input : bool, default=True
            Ignored; accepted for compatibility with scikit-learn. Input is always validated.

        Returns
        -------
        indicator : CSR matrix of shape (n_samples, n_nodes)
            1 for each node on the path from the root to the leaf.
        """
        leaves = run_backend(self, "predict_leaves", X)
        return build_path_matrix(self.forest_, leaves)

    def get_depth(self) -> int:
        """Return the depth of the tree.

        Returns
        -------
        depth : int
            The maximum number of splits between the root and a leaf. A multiway split counts once.
        """
        require_fitted(self)
        return int(compute_depths(self.forest_.get_tree(0), multiway=True).max())

    def get_n_leaves(self) -> int:
        """Return the number of leaves.

        Returns
        -------
        n_leaves : int
            The number of leaves after pruning.
        """
        require_fitted(self)
        return (len(self.forest_.arrays.child) + 1) // 2

    def cost_complexity_pruning_path(
        self, X: TableLike, y: ColumnLike, sample_weight: ColumnLike | None = None
    ) -> Bunch:
        """Grow a tree and compute its minimal cost-complexity pruning path.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The training features. Numeric, string, categorical and datetime columns and missing values are
            supported without preprocessing.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The target.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each sample. Samples of zero weight are excluded.

        Returns
        -------
        path : Bunch
            `ccp_alphas` holds the values of `ccp_alpha` at which the tree shrinks, and `impurities` the
            total leaf impurity of each pruned tree.
        """
        grower = replace(prepare_fit(self, X, y, sample_weight).grower, ccp_alpha=0.0)
        alphas, impurities = compute_cost_complexity_path(grower.grow_trees(range(1), 1))
        return Bunch(ccp_alphas=alphas, impurities=impurities)

    def rules(self, max_depth: int | None = None) -> str:
        """Format the tree as indented rules, with column names, categories and labels.

        Parameters
        ----------
        max_depth : int, optional
            The depth at which the output is truncated. By default, the whole tree is printed.

        Returns
        -------
        text : str
            One line per branch.
        """
        require_fitted(self)
        return format_rules(describe_nodes(self.schema_, self.forest_, max_depth, self._has_missing_values))

    def plot(self, ax: "Axes | None" = None, max_depth: int | None = 4) -> "Axes":
        """Plot the tree with Matplotlib.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, a new figure that is sized to fit.
        max_depth : int or None, default=4
            The depth at which the plot is truncated.

        Returns
        -------
        ax : matplotlib.axes.Axes
            The axes of the plot.
        """
        require_fitted(self)
        return plot_nodes(describe_nodes(self.schema_, self.forest_, max_depth, self._has_missing_values), ax)

    @property
    def tree_(self) -> TreeArrays:
        """The nodes, as read-only arrays with scikit-learn's names."""
        require_fitted(self)
        derived = self.forest_.cache
        if "tree_arrays" not in derived:
            derived["tree_arrays"] = TreeArrays(self.schema_, self.forest_)
        arrays: TreeArrays = derived["tree_arrays"]
        return arrays

    @property
    def max_features_(self) -> int:
        """The number of features drawn at each node."""
        require_fitted(self)
        return resolve_max_features(self.max_features, self.n_features_in_)

    def __str__(self) -> str:
        return self.rules() if self.__sklearn_is_fitted__() else repr(self)


@document_parameters
@dataclass(repr=False, eq=False, kw_only=True)
class DecisionTreeClassifier(BaseTree, BaseClassifier):
    """A CART, ID3 or C4.5 classification tree."""

    algorithm: Algorithm = "cart"
    decimals: int | None = None
    pruning_confidence: float | None = None

    __metadata_request__predict_proba: ClassVar[dict[str, str]] = {"check_input": UNUSED}

    def predict_proba(self, X: TableLike, check_input: bool = True) -> Probabilities:
        """Predict class probabilities for `X`.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            Missing values are supported.
        check_input : bool, default=True
            Ignored; accepted for compatibility with scikit-learn. Input is always validated.

        Returns
        -------
        proba : ndarray of shape (n_samples, n_classes), or a list of n_outputs such arrays
            The weighted class fractions in the leaf that each sample reaches.
        """
        return super().predict_proba(X)


@document_parameters
@dataclass(repr=False, eq=False, kw_only=True)
class DecisionTreeRegressor(BaseTree, BaseRegressor):
    """A CART regression tree."""

    def _compute_partial_dependence_recursion(self, grid: Array, features: Array) -> Floats:
        """Support `sklearn.inspection.partial_dependence`, which calls this on a regression tree."""
        return self.tree_.compute_partial_dependence(grid, np.asarray(features).tolist())


# `export_text` and `plot_tree` take only instances of scikit-learn's own trees.
sklearn.tree.DecisionTreeClassifier.register(DecisionTreeClassifier)
sklearn.tree.DecisionTreeRegressor.register(DecisionTreeRegressor)
