"""Forests on extracted features: PCA-RF and EN-RF."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone

from tanoak._model.schema import Column, Schema
from tanoak._utils.param_validation import BOOLEAN, NONE, Constraints, allow_instances, get_constraints
from tanoak.features._base import FeatureExtractor, extract_features
from tanoak.features.autoencoder import SparseDenoisingAutoencoder
from tanoak.features.components import PrincipalComponents
from tanoak.methods._base import BaseMethodClassifier, BaseMethodRegressor
from tanoak.methods._composite import ComposedForest
from tanoak.tables.encoding import EncodedMatrix

#: The search space for `autoencoder=None`. A tie selects the earlier entry.
_AUTOENCODER_GRID: tuple[dict[str, Any], ...] = (
    {"supervision": 1.0, "activation": "relu", "noise": "gaussian", "noise_level": 0.2},
    {"supervision": 1.0, "activation": "tanh", "noise": "masking", "noise_level": 0.3},
    {"supervision": 0.0, "activation": "sigmoid", "noise": "masking", "noise_level": 0.2},
)


class _ExtractionForest[Step: FeatureExtractor](ComposedForest[Step]):
    keep_original: bool
    _param_constraints: ClassVar[Constraints] = {"keep_original": BOOLEAN}

    def _apply_step(self, step: Step, table: EncodedMatrix) -> EncodedMatrix:
        original_columns = table.schema.columns if self.keep_original else ()
        values, names = extract_features(step, table.table), step.get_feature_names_out().tolist()
        while not {column.name for column in original_columns}.isdisjoint(names):
            names = [f"_{name}" for name in names]
        schema = Schema((*original_columns, *map(Column, names)), has_names=True)
        return EncodedMatrix(np.hstack([table.table, values]) if self.keep_original else values, schema)


@dataclass(repr=False, eq=False)
class _PCAForest(_ExtractionForest[PrincipalComponents]):
    variance: float = 0.98
    _: KW_ONLY
    standardize: bool = True
    keep_original: bool = False

    _param_constraints: ClassVar[Constraints] = dict(get_constraints(PrincipalComponents))

    @classmethod
    def as_published(cls, **params: Any) -> Self:
        """Create the published method: PCA without standardization, retaining over 98% of the variance.

        Parameters
        ----------
        **params : dict
            Constructor parameters that override the published values.

        Returns
        -------
        estimator : object
            An unfitted estimator.
        """
        return cls(**{"standardize": False, **params})

    @property
    def n_components_(self) -> int:
        """The number of retained principal components."""
        return len(self.step_.components_)

    def _create_candidate_steps(self) -> list[PrincipalComponents]:
        return [PrincipalComponents(self.variance, standardize=self.standardize)]

    def _is_supervised(self, step: PrincipalComponents) -> bool:
        return False


class PCAForestClassifier(BaseMethodClassifier, _PCAForest):
    """PCA-RF (Wu, Ding and Jing): a forest classifier on the leading principal components.

    Parameters
    ----------
    variance : float, default=0.98
        Retain the fewest components that explain more than this fraction of the variance.
    standardize : bool, default=True
        Scale the features to unit variance before PCA.
    keep_original : bool, default=False
        Pass the original features to the forest in addition to the components.
    forest : forest estimator or None, default=None
        The unfitted final step. None has 100 trees, with `max_features=1/3` for regression.
    cv : "auto", int, splitter, iterable of splits or None, default="auto"
        How `validation_score_` is computed; every step is refitted in every fold. "auto" uses the
        latest fifth of time-ordered rows, else the out-of-bag score if that is free from leakage, else five
        folds, stopping at 2,000 held-out rows.
        None fits no folds, which gives NaN unless the out-of-bag score is free from leakage.
    n_jobs : int or None, default=None
        The number of threads. None keeps the setting of `forest`.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the folds, and each step that has no seed.

    Attributes
    ----------
    validation_score_ : float
        The estimated accuracy on new data.
    step_ : PrincipalComponents
        The fitted PCA.
    model_ : forest estimator
        The fitted final step. `features(X)` returns its input.
    validation_recall_, validation_support_ : ndarray of shape (n_classes,)
        The recall of each class in that validation, and its number of rows.
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    """


class PCAForestRegressor(BaseMethodRegressor, _PCAForest):
    """PCA-RF (Wu, Ding and Jing): a forest regressor on the leading principal components.

    Parameters
    ----------
    variance : float, default=0.98
        Retain the fewest components that explain more than this fraction of the variance.
    standardize : bool, default=True
        Scale the features to unit variance before PCA.
    keep_original : bool, default=False
        Pass the original features to the forest in addition to the components.
    forest : forest estimator or None, default=None
        The unfitted final step. None has 100 trees, with `max_features=1/3` for regression.
    cv : "auto", int, splitter, iterable of splits or None, default="auto"
        How `validation_score_` is computed; every step is refitted in every fold. "auto" uses the
        latest fifth of time-ordered rows, else the out-of-bag score if that is free from leakage, else five
        folds, stopping at 2,000 held-out rows.
        None fits no folds, which gives NaN unless the out-of-bag score is free from leakage.
    n_jobs : int or None, default=None
        The number of threads. None keeps the setting of `forest`.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the folds, and each step that has no seed.

    Attributes
    ----------
    validation_score_ : float
        The estimated R2 on new data.
    step_ : PrincipalComponents
        The fitted PCA.
    model_ : forest estimator
        The fitted final step. `features(X)` returns its input.
    """


@dataclass(repr=False, eq=False)
class _AutoencoderForest(_ExtractionForest[SparseDenoisingAutoencoder]):
    autoencoder: SparseDenoisingAutoencoder | None = None
    _: KW_ONLY
    keep_original: bool = True

    _param_constraints: ClassVar[Constraints] = {
        "autoencoder": allow_instances(SparseDenoisingAutoencoder) | NONE
    }

    @classmethod
    def as_published(cls, **params: Any) -> Self:
        """Create the published method: a forest on only the codes of one wide, unsupervised layer.

        Parameters
        ----------
        **params : dict
            Constructor parameters that override the published values.

        Returns
        -------
        estimator : object
            An unfitted estimator.
        """
        autoencoder = SparseDenoisingAutoencoder("wide", l2=1e-4)
        return cls(**{"autoencoder": autoencoder, "keep_original": False, **params})

    @property
    def autoencoder_(self) -> SparseDenoisingAutoencoder:
        """The fitted autoencoder."""
        return self.step_

    def _create_candidate_steps(self) -> list[SparseDenoisingAutoencoder]:
        if self.autoencoder is not None:
            return [clone(self.autoencoder).set_params(task=self._get_task())]
        task, device = self._get_task(), "cpu" if self.forest is None else self.forest.device
        return [
            SparseDenoisingAutoencoder(task=task, device=device, **params) for params in _AUTOENCODER_GRID
        ]

    def _is_supervised(self, step: SparseDenoisingAutoencoder) -> bool:
        return bool(step.supervision)


class AutoencoderForestClassifier(BaseMethodClassifier, _AutoencoderForest):
    """EN-RF (Wu, Ding and Jing): a forest classifier on the codes of a sparse denoising autoencoder.

    Parameters
    ----------
    autoencoder : SparseDenoisingAutoencoder or None, default=None
        The unfitted feature step. None selects among supervised and unsupervised autoencoders on held-out
        rows, and trains them on the forest's `device`.
    keep_original : bool, default=True
        Pass the original features to the forest in addition to the codes.
    forest : forest estimator or None, default=None
        The unfitted final step. None has 100 trees, with `max_features=1/3` for regression.
    cv : "auto", int, splitter, iterable of splits or None, default="auto"
        How `validation_score_` is computed; every step is refitted in every fold. "auto" uses the
        latest fifth of time-ordered rows, else the out-of-bag score if that is free from leakage, else five
        folds, stopping at 2,000 held-out rows.
        None fits no folds, unless `autoencoder=None` needs them for its selection.
    n_jobs : int or None, default=None
        The number of threads. None keeps the setting of `forest`.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the folds, and each step that has no seed.

    Attributes
    ----------
    validation_score_ : float
        The estimated accuracy on new data.
    autoencoder_ : SparseDenoisingAutoencoder
        The fitted autoencoder.
    model_ : forest estimator
        The fitted final step. `features(X)` returns its input.
    validation_recall_, validation_support_ : ndarray of shape (n_classes,)
        The recall of each class in that validation, and its number of rows.
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    """


class AutoencoderForestRegressor(BaseMethodRegressor, _AutoencoderForest):
    """EN-RF (Wu, Ding and Jing): a forest regressor on the codes of a sparse denoising autoencoder.

    Parameters
    ----------
    autoencoder : SparseDenoisingAutoencoder or None, default=None
        The unfitted feature step. None selects among supervised and unsupervised autoencoders on held-out
        rows, and trains them on the forest's `device`.
    keep_original : bool, default=True
        Pass the original features to the forest in addition to the codes.
    forest : forest estimator or None, default=None
        The unfitted final step. None has 100 trees, with `max_features=1/3` for regression.
    cv : "auto", int, splitter, iterable of splits or None, default="auto"
        How `validation_score_` is computed; every step is refitted in every fold. "auto" uses the
        latest fifth of time-ordered rows, else the out-of-bag score if that is free from leakage, else five
        folds, stopping at 2,000 held-out rows.
        None fits no folds, unless `autoencoder=None` needs them for its selection.
    n_jobs : int or None, default=None
        The number of threads. None keeps the setting of `forest`.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the folds, and each step that has no seed.

    Attributes
    ----------
    validation_score_ : float
        The estimated R2 on new data.
    autoencoder_ : SparseDenoisingAutoencoder
        The fitted autoencoder.
    model_ : forest estimator
        The fitted final step. `features(X)` returns its input.
    """
