"""The embedding of rows by their leaves in totally random trees."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Literal, Self

import numpy as np
from scipy.sparse import csr_array, csr_matrix
from sklearn import get_config
from sklearn.base import TransformerMixin
from sklearn.utils.validation import _check_feature_names_in

from tanoak._model.forest import LEAF
from tanoak._utils.arrays import Array, Floats
from tanoak._utils.param_validation import BOOLEAN, Constraints, allow_options
from tanoak._utils.typing import CategoricalFeatures, ColumnLike, RandomStateLike, TableLike
from tanoak.estimators._backend import to_host
from tanoak.estimators._parameters import Parameters
from tanoak.estimators._prediction import require_fitted, run_backend
from tanoak.estimators._random_trees import BaseRandomTrees
from tanoak.tables.encoding import adapt_table

if TYPE_CHECKING:
    from sklearn.preprocessing import OneHotEncoder


@dataclass(repr=False, eq=False, kw_only=True)
class RandomTreesEmbedding(TransformerMixin, BaseRandomTrees):
    """A transformer that one-hot encodes the leaves that each sample reaches in totally random trees.

    Parameters
    ----------
    n_estimators : int, default=100
        The number of trees, and of ones in each output row.
    max_depth : int or None, default=5
        The maximum number of splits between the root and a leaf.
    min_samples_split : int or float, default=2
        The minimum number or fraction of samples in a node that is split.
    min_samples_leaf : int or float, default=1
        The minimum number or fraction of samples in a leaf.
    min_weight_fraction_leaf : float, default=0.0
        The minimum fraction of the total sample weight in a leaf.
    max_leaf_nodes : int or None, default=None
        The maximum number of leaves per tree.
    min_impurity_decrease : float, default=0.0
        The minimum decrease in the variance of a uniform random target that a split must achieve.
    sparse_output : bool, default=True
        Whether `transform` returns a CSR matrix instead of a dense array.
    categorical_features : list of str, list of int, boolean mask, 'from_dtype' or None, default=None
        Numeric columns to treat as categorical. String and categorical columns always are.
    n_jobs : int or None, default=None
        The number of threads. None means all available cores.
    device : {'cpu'}, default='cpu'
        The GPU is not supported.
    random_state : int, RandomState, Generator or None, default=None
        The seed. It gives the same trees for any `n_jobs`.
    verbose : int, default=0
        1 reports progress on standard error after every 10% of the trees, and 2 after every tree.
    warm_start : bool, default=False
        Whether `fit` keeps the fitted trees and adds more until there are `n_estimators`.

    Attributes
    ----------
    n_features_in_ : int
        The number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names seen during `fit`. Defined only if they were strings.
    """

    n_estimators: int = field(default=100, kw_only=False)
    max_depth: int | None = 5
    min_samples_split: int | float = 2
    min_samples_leaf: int | float = 1
    min_weight_fraction_leaf: float = 0.0
    max_leaf_nodes: int | None = None
    min_impurity_decrease: float = 0.0
    sparse_output: bool = True
    categorical_features: CategoricalFeatures = None
    n_jobs: int | None = None
    device: Literal["cpu"] = "cpu"
    random_state: RandomStateLike = None
    verbose: int = 0
    warm_start: bool = False

    _param_constraints: ClassVar[Constraints] = {
        "sparse_output": BOOLEAN,
        "device": allow_options("cpu")._replace(description="'cpu', because it does not support the GPU"),
    }

    def fit(self, X: TableLike, y: object = None, sample_weight: ColumnLike | None = None) -> Self:
        """Grow the trees on all rows of `X`.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            Numeric, string, categorical and datetime columns and missing values are supported without
            preprocessing.
        y : object, optional
            Ignored; accepted for compatibility with pipelines.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each sample. Samples of zero weight are excluded.

        Returns
        -------
        self : Self
            The fitted transformer.
        """
        table = adapt_table(to_host(X))
        # Noise keeps every node impure. It is the same in each call, which `warm_start` needs.
        return self._fit_forest(table, np.random.default_rng(0).random(table.shape[0]), sample_weight, None)

    def fit_transform(
        self, X: TableLike, y: object = None, sample_weight: ColumnLike | None = None
    ) -> csr_array | csr_matrix | Floats:
        """Grow the trees on `X`, and return its embedding.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            As for `fit`.
        y : object, optional
            Ignored; accepted for compatibility with pipelines.
        sample_weight : array-like of shape (n_samples,), optional
            As for `fit`.

        Returns
        -------
        embedding : CSR matrix or ndarray of shape (n_samples, n_leaves)
            As for `transform`.
        """
        return self.fit(X, y, sample_weight).transform(X)

    def transform(self, X: TableLike) -> csr_array | csr_matrix | Floats:
        """Return the one-hot encoding of the leaf that each sample reaches in each tree.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            Missing values are supported.

        Returns
        -------
        embedding : CSR matrix or ndarray of shape (n_samples, n_leaves)
            The columns are the leaves of all trees, in order.
        """
        nodes = run_backend(self, "predict_leaves", X)
        nodes += self.forest_.starts[:-1, 0].astype(np.int32)
        leaf_counts = np.cumsum(self.forest_.arrays.feature == LEAF, dtype=np.int32)
        columns = (leaf_counts - 1)[nodes.ravel()]
        offsets = np.arange(0, nodes.size + 1, len(self), dtype=np.int32 if nodes.size < 2**31 else np.int64)
        sparse_class = csr_array if get_config()["sparse_interface"] == "sparray" else csr_matrix
        embedding = sparse_class((np.ones(nodes.size), columns, offsets), (len(nodes), int(leaf_counts[-1])))
        return embedding if self.sparse_output else embedding.toarray()

    def get_feature_names_out(self, input_features: ColumnLike | None = None) -> Array:
        """Return the names of the columns of `transform`.

        Parameters
        ----------
        input_features : array-like of str, optional
            Only checked against the names seen in `fit`.

        Returns
        -------
        names : ndarray of str objects
            `randomtreesembedding_{tree}_{leaf}`, where `leaf` is the node index that `apply` returns.
        """
        leaves_by_tree = self._list_leaves()
        _check_feature_names_in(self, input_features, generate_names=False)
        names = [
            f"randomtreesembedding_{tree}_{leaf}"
            for tree, leaves in enumerate(leaves_by_tree)
            for leaf in leaves
        ]
        return np.array(names, object)

    @property
    def one_hot_encoder_(self) -> "OneHotEncoder":
        """An encoder that maps the result of `apply` to that of `transform`."""
        from sklearn.preprocessing import OneHotEncoder

        leaves_by_tree = self._list_leaves()
        encoder = OneHotEncoder(categories=leaves_by_tree, sparse_output=self.sparse_output)
        return encoder.fit([[leaves[0] for leaves in leaves_by_tree]])

    def _list_leaves(self) -> list[Array]:
        require_fitted(self)
        return [np.flatnonzero(tree.feature == LEAF) for tree in self.forest_]

    def _get_fit_parameters(self) -> Parameters:
        return {**super()._get_fit_parameters(), "criterion": "squared_error", "max_features": 1}
