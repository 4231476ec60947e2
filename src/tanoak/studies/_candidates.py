"""The estimators that a study evaluates, and the keys by which they share work."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from sklearn.base import BaseEstimator, clone

import tanoak.estimators as estimators
from tanoak._evaluation.bagging import has_few_copies, select_sampling_groups
from tanoak._evaluation.leakage import has_supervised_preprocessing, list_estimators
from tanoak._evaluation.splitters import SplitData
from tanoak._utils.param_validation import is_integer
from tanoak.estimators._families import reject_family
from tanoak.estimators._fitting import validate_model_parameters
from tanoak.estimators._parameters import keeps_category_order
from tanoak.studies._fingerprint import compute_fingerprint


@dataclass(frozen=True)
class StudyCandidate:
    """An estimator, and the number or fraction of the training rows that it is fitted on."""

    name: str
    estimator: BaseEstimator
    train_size: float | None = None

    @cached_property
    def preprocessor(self) -> BaseEstimator | None:
        """The pipeline steps before the final step, if there are any."""
        return self.estimator[:-1] if len(getattr(self.estimator, "steps", ())) > 1 else None

    @cached_property
    def final_step(self) -> BaseEstimator:
        """The step that predicts."""
        return self.estimator.steps[-1][1] if hasattr(self.estimator, "steps") else self.estimator

    @cached_property
    def can_share_ranks(self) -> bool:
        """Whether the final step can grow from feature ranks that were computed for another candidate."""
        return _is_builtin_model(self.final_step) and getattr(self.final_step, "device", "cpu") == "cpu"

    @cached_property
    def fingerprint(self) -> str:
        """Equal for candidates that get the same scores. It is part of the checkpoint key."""
        estimator = set_thread_count(clone(self.estimator), 1)
        for model in filter(_is_builtin_model, list_estimators(estimator)):
            # The checkpoints of release 0.1.0 predate this parameter.
            if vars(model).get("calibrate") is False:
                del model.calibrate
        return compute_fingerprint(estimator, self.train_size)

    @cached_property
    def ranking_key(self) -> str:
        """Equal for forests that can grow from the same feature ranks."""
        params = vars(self.final_step)
        rounding = params.get("algorithm") == "id3", params.get("decimals")
        encoding = params.get("categorical_features"), rounding, keeps_category_order(params)
        class_weight = params.get("class_weight")
        weights_affect_sampling = class_weight is not None and params.get("bootstrap", False)
        return compute_fingerprint(
            self.preprocessor, self.train_size, encoding, class_weight, weights_affect_sampling
        )

    @cached_property
    def growth_key(self) -> str:
        """Equal for forests that differ only in `n_estimators`."""
        if not self.can_share_ranks:
            return self.fingerprint
        params = vars(self.final_step) | {"n_estimators": None}
        return compute_fingerprint(self.ranking_key, type(self.final_step), params)

    def has_unbiased_oob(self, data: SplitData) -> bool:
        """Return whether there is an OOB score on `data` that is free from target and group leakage."""
        model = self.final_step
        if not getattr(model, "bootstrap", hasattr(type(model), "oob_score_")):
            return False
        is_sampled_by_group = data.groups is None or select_sampling_groups(model, data) is not None
        omits_copies = self.can_share_ranks and has_few_copies(data)
        return (is_sampled_by_group or omits_copies) and not has_supervised_preprocessing(self.estimator)


def configure_estimator(estimator: BaseEstimator, params: Mapping[str, object]) -> BaseEstimator:
    """Return a clone of `estimator` with `params` set. Trees and forests are validated at once."""
    if isinstance(estimator, type) or not hasattr(estimator, "get_params"):
        raise TypeError(f"estimator must be an instance such as RandomForestClassifier(). Got {estimator!r}.")
    configured = clone(estimator).set_params(**clone(params, safe=False))
    reject_family(configured, "studies", "Use scikit-learn's cross_validate or GridSearchCV.")
    for model in filter(_is_builtin_model, list_estimators(configured)):
        validate_model_parameters(model)
    return configured


def clone_with_seed(estimator: BaseEstimator, default_seed: int, seed_offset: int) -> BaseEstimator:
    """Return a copy in which `seed_offset` is added to each integer seed and any other is `default_seed`."""
    # `clone` costs as much as growing a small forest, and built-in models never mutate their parameters.
    is_builtin = _is_builtin_model(estimator)
    estimator = copy.copy(estimator) if is_builtin else clone(estimator)
    for nested in [estimator] if is_builtin else list_estimators(estimator):
        if hasattr(nested, "random_state"):
            seed = nested.random_state
            nested.random_state = (int(seed) + seed_offset if is_integer(seed) else default_seed) % 2**32
    return estimator


def set_thread_count(estimator: BaseEstimator, n_threads: int) -> BaseEstimator:
    """Set `n_jobs` of every tanoak estimator in `estimator`, in place."""
    for nested in list_estimators(estimator):
        if type(nested).__module__.startswith("tanoak.") and hasattr(nested, "n_jobs"):
            nested.n_jobs = n_threads
    return estimator


def _is_builtin_model(estimator: object) -> bool:
    """Match the exported trees and forests, but no subclass, since that may override `fit`."""
    cls = type(estimator)
    return issubclass(cls, estimators.BaseTreeModel) and getattr(estimators, cls.__name__, None) is cls
