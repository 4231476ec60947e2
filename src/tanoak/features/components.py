"""scikit-learn's PCA for tables with categorical columns and missing values."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Self

import numpy as np
from sklearn.decomposition import PCA

from tanoak._utils.arrays import Array, Floats
from tanoak._utils.param_validation import BOOLEAN, Constraints, allow_reals
from tanoak._utils.typing import TableLike
from tanoak.features._base import FeatureExtractor
from tanoak.features.numeric import NumericView, Scaling

# A component that explains less than this is rounding error.
_MIN_VARIANCE_RATIO = 1e-13


@dataclass(repr=False, eq=False)
class PrincipalComponents(FeatureExtractor):
    """Project a table on its leading principal components.

    Missing values are mean-imputed, and categories are one-hot encoded.

    Parameters
    ----------
    variance : float, default=0.98
        Keep the fewest components that explain more than this fraction of the variance. 1 keeps all.
    standardize : bool, default=True
        Whether to scale the columns to unit variance. They are always centered.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_inputs)
        The principal axes, over the columns after one-hot encoding.
    explained_variance_ratio_ : ndarray of shape (n_components,)
        The fraction of the variance that each component explains.
    """

    variance: float = 0.98
    _: KW_ONLY
    standardize: bool = True

    _param_constraints: ClassVar[Constraints] = {
        "variance": allow_reals(0, 1, closed="right"),
        "standardize": BOOLEAN,
    }
    _ignores_target = True
    _output_prefix = "pc"

    def fit(self, X: TableLike, y: object = None) -> Self:
        """Compute the principal components.

        Parameters
        ----------
        X : array-like or dataframe of shape (n_samples, n_features)
            The training data. Categorical columns and missing values are supported.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        encoded = self._start_fit(X)
        scaling: Scaling = "standard" if self.standardize else "none"
        self.view_ = NumericView.from_encoded(encoded, self.schema_.columns, scaling)
        inputs = self.view_.transform_rows(encoded, np.float64)
        axes, ratios = np.eye(1, inputs.shape[1]), np.ones(1)
        if inputs.any():
            solver = "covariance_eigh" if len(inputs) > inputs.shape[1] else "full"
            pca = PCA(svd_solver=solver, copy=False).fit(inputs)
            axes, ratios = pca.components_, pca.explained_variance_ratio_
        requested = (
            1 + np.count_nonzero(ratios.cumsum() <= self.variance) if self.variance < 1 else len(ratios)
        )
        self._n_features_out = count = int(min(requested, np.count_nonzero(ratios > _MIN_VARIANCE_RATIO)))
        self.components_, self.explained_variance_ratio_ = axes[:count].copy(), ratios[:count].copy()
        return self

    def _extract_features(self, encoded: Array) -> Floats:
        return self.view_.map_chunks(encoded, lambda inputs: inputs @ self.components_.T, np.float64)

    def _validate_loaded_state(self) -> None:
        super()._validate_loaded_state()
        if self.components_.shape != (expected := (self._n_features_out, len(self.view_))):
            raise ValueError(f"components_ has shape {self.components_.shape}, expected {expected}")
