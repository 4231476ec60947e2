"""The estimator tag that marks a preprocessing step as safe from target leakage."""

from dataclasses import dataclass, fields

from sklearn.base import BaseEstimator
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import has_fit_parameter

from tanoak._evaluation.model_steps import unwrap_estimator


@dataclass
class LeakageTags(Tags):
    """scikit-learn's tags, plus `ignores_target`.

    `target_tags.required` cannot serve instead: it is False for `SelectKBest`, which does use `y`.
    """

    #: Whether the fitted state is independent of `y`, so that later out-of-bag scores stay unbiased.
    ignores_target: bool = False


def add_leakage_tag(tags: Tags, ignores_target: bool) -> LeakageTags:
    """Return a copy of `tags` with the `ignores_target` tag."""
    values = {field.name: getattr(tags, field.name) for field in fields(Tags)}
    return LeakageTags(**values, ignores_target=ignores_target)


def may_use_target(step: object) -> bool:
    """Return whether `step` itself, apart from its nested estimators, may learn from `y`."""
    if not isinstance(step, BaseEstimator):
        return True
    ignores_target = getattr(get_tags(step), "ignores_target", None)
    return not (_is_unsupervised_sklearn_class(type(step)) if ignores_target is None else ignores_target)


def _is_unsupervised_sklearn_class(step_class: type) -> bool:
    """scikit-learn's own classes lack the tag, so they are matched by identity. Subclasses do not match."""
    from sklearn import compose, decomposition, impute, pipeline, preprocessing

    return step_class is not preprocessing.TargetEncoder and any(
        vars(package).get(step_class.__name__) is step_class
        for package in (compose, decomposition, impute, pipeline, preprocessing)
    )


def has_supervised_preprocessing(estimator: BaseEstimator) -> bool:
    """Return whether a step before the final step of a (nested) pipeline may learn from `y`."""
    estimator = unwrap_estimator(estimator)
    if not hasattr(estimator, "steps"):
        return False
    preprocessing = list_estimators(estimator[:-1]) if len(estimator.steps) > 1 else []
    return any(map(may_use_target, preprocessing)) or has_supervised_preprocessing(estimator.steps[-1][1])


def supports_groups(model: BaseEstimator) -> bool:
    """Return whether the `fit` of `model`, which is not a pipeline, can sample or hold out whole groups."""
    forest = getattr(model, "forest", None) or model
    can_sample = getattr(forest, "bootstrap", True) and getattr(forest, "sampling", "uniform") == "uniform"
    return bool(can_sample and has_fit_parameter(model, "groups"))


def list_estimators(estimator: BaseEstimator) -> list[BaseEstimator]:
    """Return `estimator` and every estimator nested in its parameters."""
    values = estimator.get_params().values()
    return [estimator, *(v for v in values if hasattr(v, "get_params") and not isinstance(v, type))]
