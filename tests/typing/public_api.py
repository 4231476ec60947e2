"""User code that mypy checks and nothing runs. Under `strict`, an ignore that is not needed is an error."""

from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

import tanoak

X, y = np.zeros((4, 2)), ["a", "b", "a", "b"]
forest = tanoak.RandomForestClassifier(10, criterion="entropy", max_features="sqrt").fit(X, y)

assert_type(forest, tanoak.RandomForestClassifier)
assert_type(forest.predict_proba(X), NDArray[np.float64] | Any)
assert_type(forest.score(X, y), float)
assert_type(forest[0].rules(), str)
assert_type(tanoak.analysis.oob_curve(forest, X, y).error, NDArray[np.float64])
positive_proba = forest.predict_proba(X)[:, 1]

tanoak.RandomForestClassifier(criterion="gni")  # type: ignore[arg-type]
tanoak.RandomForestRegressor(criterion="gini")  # type: ignore[arg-type]
tanoak.ExtraTreesRegressor(device="gpu")  # type: ignore[arg-type]
tanoak.DecisionTreeClassifier(max_features="auto")  # type: ignore[arg-type]
tanoak.RandomForestClasifier()  # type: ignore[attr-defined]
tanoak.analysis.oob_curv(forest, X, y)  # type: ignore[attr-defined]
forest.predict_proba(X).argmaxx()  # type: ignore[union-attr]
