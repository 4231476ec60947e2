"""Parse NAME=VALUE overrides of the forest and method options into estimators."""

import dataclasses
from collections.abc import Mapping
from difflib import get_close_matches
from typing import TYPE_CHECKING, NamedTuple, get_args, get_type_hints

from cyclopts import CycloptsError, convert

from tanoak.cli._options.forest import ForestOptions, parse_count_or_fraction
from tanoak.cli._options.method import MethodOptions

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

    from tanoak.tables._dataset import TableDataset

#: The overrides that each `--model` name abbreviates.
_PRESETS: dict[str, dict[str, str]] = {
    "forest": {},
    **{name: {"algorithm": name} for name in ("extra", "id3", "c45")},
    "tree": {
        "trees": "1",
        "max-features": "all",
        "bootstrap": "false",
        "max-samples": "none",
        "sampling": "none",
        "replace": "true",
    },
    **{name: {"method": name} for name in ("pca", "autoencoder", "feature-cluster", "eliminate", "auto")},
}
_FIXED_OPTIONS = ("threads", "monotonic")


class VariantFactory(NamedTuple):
    """Creates estimators from a command's options and overrides of them."""

    forest: ForestOptions
    method: MethodOptions
    dataset: "TableDataset"

    def create_variant(self, overrides: Mapping[str, object]) -> "BaseEstimator":
        """Return the unfitted estimator with `overrides` applied."""
        from tanoak.studies._candidates import configure_estimator

        forest, method = self.forest, self.method
        for name, value in overrides.items():
            name = normalize_option_name(name)
            if hasattr(forest, name.replace("-", "_")):
                forest = _override_option(forest, name, str(value))
            else:
                method = _override_option(method, name, str(value))
        model = method.create_estimator(forest, self.dataset)
        # The study scores the model, so a method's own cross-validation is disabled.
        cv_params = {"cv", "model__cv"} & model.get_params().keys() if method.method != "auto" else ()
        return configure_estimator(model, dict.fromkeys(cv_params))

    def parse_model(self, specification: str) -> "BaseEstimator":
        """Return the unfitted estimator for a preset followed by overrides, as in 'extra trees=500'."""
        tokens = [token.partition("=") for token in specification.split()]
        preset = tokens.pop(0)[0] if tokens and not tokens[0][1] else "forest"
        if preset == "linear" and not tokens:
            return _create_linear_baseline(self.dataset.task == "classification")
        if preset not in _PRESETS:
            raise ValueError(
                f"--model {specification!r} must be one of {', '.join(_PRESETS)}, optionally followed by "
                "OPTION=VALUE pairs, or linear with no options."
            )
        return self.create_variant(
            _PRESETS[preset] | {name: value if sign else "true" for name, sign, value in tokens}
        )


def normalize_option_name(name: str) -> str:
    """Return the hyphenated name of an option that a study can vary, without leading dashes."""
    fields = [*dataclasses.fields(ForestOptions), *dataclasses.fields(MethodOptions)]
    valid_names = [field.name.replace("_", "-") for field in fields if field.name not in _FIXED_OPTIONS]
    name = name.strip().lstrip("-").replace("_", "-").replace("n-estimators", "trees")
    if name not in valid_names:
        matches = get_close_matches(name, valid_names, n=1)
        hint = f"Did you mean {matches[0]}?" if matches else f"The options are {', '.join(valid_names)}."
        raise ValueError(f"{name!r} is not an option that a study can vary. {hint}")
    return name


def parse_value_list(flag: str, text: str) -> tuple[str, list[object]]:
    """Parse NAME=A,B,C. Numeric values are converted, so that tables and charts order them."""
    name, _, values = text.partition("=")
    tokens = [token.strip() for token in values.split(",")]
    if not all(tokens):
        raise ValueError(f"{flag} {text!r} must have the form NAME=A,B,C, such as trees=50,100,500.")
    return name, [token if (number := parse_count_or_fraction(token)) is None else number for token in tokens]


def _override_option[Options: (ForestOptions, MethodOptions)](
    options: Options, name: str, text: str
) -> Options:
    field = name.replace("-", "_")
    annotation = get_type_hints(type(options))[field]
    is_none = text.lower() == "none" and type(None) in get_args(annotation)
    try:
        overrides = {field: None} if is_none else {field: convert(annotation, [text])}
    except (CycloptsError, ValueError):
        raise ValueError(f"{text!r} is not a valid value for --{name}. See --help.") from None
    return dataclasses.replace(options, **overrides)


def _create_linear_baseline(is_classification: bool) -> "BaseEstimator":
    from sklearn.linear_model import LogisticRegression, RidgeCV
    from sklearn.pipeline import make_pipeline

    from tanoak.features import PrincipalComponents

    # With every component retained, this step only imputes, encodes categories and standardizes.
    preprocessor = PrincipalComponents(1.0)
    return make_pipeline(preprocessor, LogisticRegression(max_iter=1000) if is_classification else RidgeCV())
