"""The parameter validator: its bounds, its inheritance and its error."""

from typing import ClassVar

import numpy as np
import pytest

from tanoak._utils import param_validation as validation
from tanoak._utils.param_validation import allow_integers, allow_methods, allow_options, allow_reals


@pytest.mark.parametrize(
    ("constraint", "valid", "invalid"),
    [
        (allow_integers(1, 3), [1, np.uint8(3)], [0, 4, 2.0, True, "2", None]),
        (allow_reals(0, 1), [0, np.float32(0.5), 1.0], [-0.1, 1.1, np.nan, "1", None]),
        (allow_reals(0, 1, "left"), [0], [1]),
        (allow_reals(0, 1, "right"), [1], [0]),
        (allow_reals(0, 1, "neither"), [0.5], [0, 1]),
        (allow_reals(), [-1e308, 1e308], [-np.inf, np.inf, np.nan]),
        (allow_options("a") | validation.NONE, ["a", None], ["b", ["a"], np.array(["a", "b"])]),
        (allow_methods("append", "pop"), [[]], [set(), None]),
        (validation.BOOLEAN, [True, np.False_], [0, 1, None]),
        (validation.ARRAY_LIKE, [[], (1,), np.ones(2)], ["ab", {}, 1]),
        (validation.N_JOBS, [None, -1, 2], [0, 1.0]),
        (validation.RANDOM_STATE, [None, 2**32 - 1, np.random.default_rng(0)], [-1, 2**32, 0.5]),
    ],
)
def test_constraint_accepts_only_valid_values(constraint, valid, invalid):
    assert all(map(constraint.accepts, valid))
    assert not any(map(constraint.accepts, invalid))


class ParentEstimator:
    _param_constraints: ClassVar = {"depth": allow_integers(1), "mode": allow_options("a")}


class ChildEstimator(ParentEstimator):
    _param_constraints: ClassVar = {"mode": allow_options("b")}

    def __init__(self, depth):
        self.depth, self.mode = depth, "b"


def test_subclass_overrides_constraint_of_its_base():
    validation.validate_parameters(ChildEstimator(depth=1))


@pytest.mark.parametrize("error_type", [ValueError, TypeError])
def test_inherited_constraint_error_names_parameter_and_value(error_type):
    with pytest.raises(
        error_type, match=r"'depth' parameter of ChildEstimator must be an integer >= 1. Got 0"
    ):
        validation.validate_parameters(ChildEstimator(depth=0))
