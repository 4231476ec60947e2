"""Forests on selected features: KM-FCM-RF and out-of-bag feature elimination."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from sklearn.base import clone, is_classifier

from tanoak._utils.param_validation import NONE, Constraints, allow_instances
from tanoak.features._base import take_columns
from tanoak.features._selector import ForestSelector, create_default_forest
from tanoak.features.column_clusters import FeatureClusterSelector
from tanoak.features.elimination import OOBFeatureEliminator
from tanoak.methods._base import BaseMethodClassifier, BaseMethodRegressor
from tanoak.methods._composite import ComposedForest
from tanoak.tables.encoding import EncodedMatrix


@dataclass(repr=False, eq=False)
class _SelectionForest[Selector: ForestSelector](ComposedForest[Selector]):
    selector: Selector | None = None

    _selector_type: ClassVar[type[ForestSelector]]

    @property
    def selector_(self) -> Selector:
        """The fitted selector."""
        return self.step_

    def _create_candidate_steps(self) -> list[Selector]:
        selector = clone(self.selector or self._selector_type()).set_params(task=self._get_task())
        return [selector if self.n_jobs is None else selector.set_params(n_jobs=self.n_jobs)]


class _FeatureClusterForest(_SelectionForest[FeatureClusterSelector]):
    _selector_type = FeatureClusterSelector
    _param_constraints: ClassVar[Constraints] = {"selector": allow_instances(FeatureClusterSelector) | NONE}

    @classmethod
    def as_published(cls, **params: Any) -> Self:
        """Create the published method: 200 C4.5 trees with hard voting, or CART trees for regression.

        Parameters
        ----------
        **params : dict
            Constructor parameters that override the published values.

        Returns
        -------
        estimator : object
            An unfitted estimator.
        """
        forest = create_default_forest(is_classifier(cls()), 200)
        if is_classifier(forest):
            forest.set_params(algorithm="c45", voting="hard")
        return cls(**{"forest": forest, **params})

    def _apply_step(self, step: FeatureClusterSelector, table: EncodedMatrix) -> EncodedMatrix:
        return take_columns(table, step.order_)


class FeatureClusterForestClassifier(BaseMethodClassifier, _FeatureClusterForest):
    """KM-FCM-RF (Luo and Peng 2022): a forest classifier on the top features of each feature cluster.

    Parameters
    ----------
    selector : FeatureClusterSelector or None, default=None
        The unfitted feature step. None uses the default parameters.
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
    selector_ : FeatureClusterSelector
        The fitted selector.
    model_ : forest estimator
        The fitted final step. `features(X)` returns its input.
    validation_recall_, validation_support_ : ndarray of shape (n_classes,)
        The recall of each class in that validation, and its number of rows.
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    """


class FeatureClusterForestRegressor(BaseMethodRegressor, _FeatureClusterForest):
    """KM-FCM-RF (Luo and Peng 2022): a forest regressor on the top features of each feature cluster.

    Parameters
    ----------
    selector : FeatureClusterSelector or None, default=None
        The unfitted feature step. None uses the default parameters.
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
    selector_ : FeatureClusterSelector
        The fitted selector.
    model_ : forest estimator
        The fitted final step. `features(X)` returns its input.
    """


class _EliminationForest(_SelectionForest[OOBFeatureEliminator]):
    _selector_type = OOBFeatureEliminator
    _param_constraints: ClassVar[Constraints] = {"selector": allow_instances(OOBFeatureEliminator) | NONE}

    @classmethod
    def as_published(cls, **params: Any) -> Self:
        """Create the published method: `min_samples_leaf=5`, and each feature dropped in turn.

        Parameters
        ----------
        **params : dict
            Constructor parameters that override the published values.

        Returns
        -------
        estimator : object
            An unfitted estimator.
        """
        forest = create_default_forest(is_classifier(cls())).set_params(min_samples_leaf=5)
        selector = OOBFeatureEliminator(clone(forest), mode="drop_one", verify=False)
        return cls(**{"selector": selector, "forest": forest, **params})

    def _apply_step(self, step: OOBFeatureEliminator, table: EncodedMatrix) -> EncodedMatrix:
        return take_columns(table, step.get_support(indices=True))


class EliminationForestClassifier(BaseMethodClassifier, _EliminationForest):
    """A forest classifier on the features that out-of-bag elimination retains (Cai and Shen 2016).

    Parameters
    ----------
    selector : OOBFeatureEliminator or None, default=None
        The unfitted feature step. None uses the default parameters.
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
    selector_ : OOBFeatureEliminator
        The fitted selector.
    model_ : forest estimator
        The fitted final step. `features(X)` returns its input.
    validation_recall_, validation_support_ : ndarray of shape (n_classes,)
        The recall of each class in that validation, and its number of rows.
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    """


class EliminationForestRegressor(BaseMethodRegressor, _EliminationForest):
    """A forest regressor on the features that out-of-bag elimination retains (Cai and Shen 2016).

    Parameters
    ----------
    selector : OOBFeatureEliminator or None, default=None
        The unfitted feature step. None uses the default parameters.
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
    selector_ : OOBFeatureEliminator
        The fitted selector.
    model_ : forest estimator
        The fitted final step. `features(X)` returns its input.
    """
