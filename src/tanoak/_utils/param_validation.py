"""The parameter validator of every estimator, transformer and study.

A class lists the constraints on its own parameters in `_param_constraints`, and inherits those of its bases.
"""

import functools
import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Literal, NamedTuple, TypeGuard

import numpy as np


class InvalidParameterError(ValueError, TypeError):
    """A parameter has an invalid type or value. The bases are those of scikit-learn's equivalent."""


class Constraint(NamedTuple):
    """A predicate on a parameter value and its description for error messages. `|` gives the union."""

    accepts: Callable[[object], bool]
    description: str

    def __or__(self, other: "Constraint") -> "Constraint":
        return Constraint(
            lambda value: self.accepts(value) or other.accepts(value),
            f"{self.description}, or {other.description}",
        )


Constraints = dict[str, Constraint]


def is_integer(value: object) -> TypeGuard[int]:
    """Return whether `value` is a Python or NumPy integer, excluding bool."""
    return type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))


def allow_options(*options: str) -> Constraint:
    """Accept the strings in `options`."""
    return Constraint(
        lambda value: isinstance(value, str) and value in options, " or ".join(map(repr, options))
    )


def allow_integers(low: int, high: float = math.inf) -> Constraint:
    """Accept the integers in [low, high]."""
    bounds = f">= {low}" if high == math.inf else f"in [{low}, {high}]"
    return Constraint(lambda value: is_integer(value) and low <= int(value) <= high, f"an integer {bounds}")


def allow_reals(
    low: float = -math.inf,
    high: float = math.inf,
    closed: Literal["left", "right", "both", "neither"] = "both",
) -> Constraint:
    """Accept the finite real numbers between `low` and `high`; `closed` names the inclusive bounds."""
    includes_low = closed in ("left", "both") and math.isfinite(low)
    includes_high = closed in ("right", "both") and math.isfinite(high)

    def is_in_range(value: object) -> bool:
        if not isinstance(value, int | float | Real):
            return False
        return (
            low < float(value) < high or (includes_low and value == low) or (includes_high and value == high)
        )

    interval = f"{'[' if includes_low else '('}{low:g}, {high:g}{']' if includes_high else ')'}"
    return Constraint(is_in_range, f"a number in {interval}")


def allow_instances(*types: type) -> Constraint:
    """Accept the instances of `types`."""
    names = " or ".join(cls.__name__ for cls in types)
    return Constraint(lambda value: isinstance(value, types), f"an instance of {names}")


def allow_methods(*names: str) -> Constraint:
    """Accept the objects that have all of the methods in `names`."""
    return Constraint(
        lambda value: all(callable(getattr(value, name, None)) for name in names),
        f"an object that implements {', '.join(names)}",
    )


NONE = Constraint(lambda value: value is None, "None")
BOOLEAN = Constraint(lambda value: isinstance(value, bool | np.bool_), "True or False")
ARRAY_LIKE = Constraint(
    lambda value: hasattr(value, "__len__") and not isinstance(value, str | dict), "an array-like"
)
POSITIVE_INTEGER = allow_integers(1)
POSITIVE_REAL = allow_reals(0, closed="neither")
NON_NEGATIVE_REAL = allow_reals(0)
N_JOBS = NONE | Constraint(lambda value: is_integer(value) and value != 0, "a nonzero integer")
RANDOM_STATE = (
    NONE | allow_integers(0, 2**32 - 1) | allow_instances(np.random.RandomState, np.random.Generator)
)


@functools.cache
def get_constraints(cls: type) -> Mapping[str, Constraint]:
    """Merge `_param_constraints` over the bases of `cls`. A subclass overrides its bases."""
    return {
        name: constraint
        for base in reversed(cls.__mro__)
        for name, constraint in vars(base).get("_param_constraints", {}).items()
    }


def validate_parameters(estimator: object) -> None:
    """Raise InvalidParameterError if an attribute of `estimator` violates the constraints of its class."""
    cls: type = type(estimator)
    validate_values(cls.__name__, getattr(estimator, "__dict__", {}), get_constraints(cls))


def validate_values(owner: str, values: Mapping[str, object], constraints: Mapping[str, Constraint]) -> None:
    """Validate each of `values` that has a constraint. `owner` names the class or function in the error."""
    for name, (accepts, description) in constraints.items():
        if name in values and not accepts(values[name]):
            raise InvalidParameterError(
                f"The {name!r} parameter of {owner} must be {description}. Got {values[name]!r}."
            )
