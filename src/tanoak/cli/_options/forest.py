"""The forest options, and their conversion to an estimator."""

import dataclasses
import re
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from tanoak.tables._column_names import ColumnResolver

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

    from tanoak._evaluation.task_inference import Task
    from tanoak._utils.arrays import Array
    from tanoak.estimators import BaseForest

#: The estimator parameter of each option that has a different name.
PARAMETER_NAMES = {
    "trees": "n_estimators",
    "seed": "random_state",
    "threads": "n_jobs",
    "monotonic": "monotonic_cst",
}
_COUNT_OR_FRACTION_OPTIONS = ("max_features", "max_samples", "min_samples_leaf", "min_samples_split")
_DIRECTIONS = {"up": 1, "+1": 1, "1": 1, "down": -1, "-1": -1}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ForestOptions:
    """The forest's hyperparameters. An omitted option has the estimator's default.

    Parameters
    ----------
    trees
        The number of trees. By default 100, or 2000 with --treatment.
    seed
        The random seed. The same seed and table give the same forest.
    algorithm
        The tree algorithm: CART (the default), extra trees, or for classification ID3 or C4.5.
    criterion
        The split criterion: gini or entropy for classification;
        squared_error, absolute_error or poisson for regression.
    max_features
        The number of features sampled at each node: a count, a fraction such as 0.3, sqrt, log2 or all.
        By default sqrt for classification and all for regression.
    max_depth
        The maximum depth of a tree.
    min_samples_leaf
        The minimum number of rows in a leaf: a count or a fraction.
    min_samples_split
        The minimum number of rows required to split a node: a count or a fraction.
    min_weight_fraction_leaf
        The minimum fraction of the total weight in a leaf.
    max_leaf_nodes
        The maximum number of leaves in a tree.
    min_impurity_decrease
        The minimum decrease in impurity for a split.
    ccp_alpha
        Cost-complexity pruning: remove subtrees whose gain per additional leaf is at most this.
    bootstrap
        Fit each tree on a random sample of the rows. Out-of-bag scores require this.
    max_samples
        The number of rows sampled for each tree: a count or a fraction.
    replace
        Sample rows with replacement.
    sampling
        Sample uniformly from all rows, proportionally from each class, or equally from each class.
    class_weight
        balanced, balanced_subsample, or weights by label such as 'fault=5,ok=1'.
    voting
        Average the trees' class probabilities (soft), or count one vote per tree (hard).
    calibrate
        Calibrate the class probabilities on out-of-bag rows, which changes no predicted label. By default,
        the bootstrapped forest that fit or tune saves is calibrated.
    decimals
        For ID3, round numeric features to this many decimals. By default, each gets a step that suits it.
    monotonic
        COLUMN=up or COLUMN=down: constrain the prediction to increase or decrease with the column.
        Can be repeated.
    threads
        The number of threads. By default, one per core.
    device
        The training device for trees and autoencoders: cpu (the default), or cuda for an NVIDIA GPU.
    """

    trees: int | None = None
    seed: int = 0
    algorithm: Literal["cart", "extra", "id3", "c45"] | None = None
    criterion: str | None = None
    max_features: str | None = None
    max_depth: int | None = None
    min_samples_leaf: str | None = None
    min_samples_split: str | None = None
    min_weight_fraction_leaf: float | None = None
    max_leaf_nodes: int | None = None
    min_impurity_decrease: float | None = None
    ccp_alpha: float | None = None
    bootstrap: Annotated[bool, Parameter(negative="--no-bootstrap")] = True
    max_samples: str | None = None
    replace: Annotated[bool, Parameter(negative="--no-replace")] = True
    sampling: Literal["uniform", "stratified", "balanced"] | None = None
    class_weight: str | None = None
    voting: Literal["soft", "hard"] | None = None
    calibrate: Annotated[bool | None, Parameter(negative="--no-calibrate")] = None
    decimals: int | None = None
    monotonic: Annotated[tuple[str, ...], Parameter(show_default=False)] = ()
    threads: int | None = None
    device: Literal["cpu", "cuda"] | None = None

    def create_forest(self, task: "Task | None", features: Sequence[str], y: "Array") -> "BaseForest":
        """Return the unfitted forest. `features` and `y` resolve the names in the options."""
        values = self._list_values()
        if self.algorithm in ("cart", "extra"):
            del values["algorithm"]
        if self.monotonic:
            values["monotonic"] = _parse_monotonic_constraints(self.monotonic, features)
        class_name = "ExtraTrees" if self.algorithm == "extra" else "RandomForest"
        class_name += "Classifier" if task == "classification" else "Regressor"
        forest: BaseForest = getattr(import_module("tanoak.estimators"), class_name)()
        if self.class_weight and "=" in self.class_weight and task == "classification":
            values["class_weight"] = _parse_class_weights(self.class_weight, y)
        return _set_parameters(forest, values, "extra trees" if task == "classification" else "regression")

    def configure_family[Forest: "BaseEstimator"](self, forest: Forest) -> Forest:
        """Apply the options to a survival or causal forest, which has fewer parameters."""
        values = self._list_values()
        values = {
            name: value for name, value in values.items() if name not in ("bootstrap", "replace") or not value
        }
        return _set_parameters(forest, values, type(forest).__name__)

    def _list_values(self) -> dict[str, object]:
        """Return the options that have a value. --no-calibrate is every estimator's default."""
        return {
            name: parse_count_or_fraction(value) if name in _COUNT_OR_FRACTION_OPTIONS else value
            for name, value in dataclasses.asdict(self).items()
            if value not in (None, ()) and (name, value) != ("calibrate", False)
        }


def _set_parameters[Forest: "BaseEstimator"](
    forest: Forest, values: dict[str, object], model_type: str
) -> Forest:
    for name, value in values.items():
        if PARAMETER_NAMES.get(name, name) not in forest.get_params():
            option = format_flag(f"no_{name}" if value is False else name)
            option += f" {value}" * (not isinstance(value, bool | tuple))
            raise ValueError(f"{option} does not apply to {model_type}.")
    forest.set_params(**{PARAMETER_NAMES.get(name, name): value for name, value in values.items()})
    return forest


def parse_count_or_fraction(text: str) -> int | float | str | None:
    """Parse '5' as an int, '0.5' as a float and 'all' or 'none' as None. Other text is unchanged."""
    for number_type in (int, float):
        try:
            return number_type(text)
        except ValueError:
            continue
    return None if text.lower() in ("all", "none") else text


def format_flag(name: str) -> str:
    """Return '--max-depth' for 'max_depth'."""
    return "--" + name.replace("_", "-")


def _parse_monotonic_constraints(constraints: Sequence[str], features: Sequence[str]) -> list[int]:
    resolver, directions = ColumnResolver(features, "The model"), dict.fromkeys(features, 0)
    for constraint in constraints:
        name, _, direction = constraint.rpartition("=")
        if direction not in _DIRECTIONS or not name:
            raise ValueError(f"--monotonic {constraint!r} must have the form COLUMN=up or COLUMN=down.")
        if (feature := resolver.find_column(name)) is None:
            raise resolver.create_missing_error([name])
        directions[feature] = _DIRECTIONS[direction]
    return list(directions.values())


def _parse_class_weights(text: str, y: "Array") -> dict[object, float]:
    labels = {str(label): label for label in set(y.tolist())}
    weights = {}
    for label, weight in re.findall(r",?\s*(.*?)\s*=\s*([^,=]*)(?=,|$)", text):
        if label not in labels or not isinstance(number := parse_count_or_fraction(weight), int | float):
            raise ValueError(
                f"--class-weight '{label}={weight}' must have the form LABEL=NUMBER. "
                f"The labels are {', '.join(sorted(labels)[:10])}."
            )
        weights[labels[label]] = float(number)
    return weights
