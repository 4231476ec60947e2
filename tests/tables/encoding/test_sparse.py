"""A corrupt sparse matrix raises ValueError before any compiled code reads it."""

import numpy as np
import pytest
from scipy import sparse

import tanoak
from tanoak import analysis
from tanoak.studies import compare

X = np.arange(1.0, 25).reshape(8, 3)
Y = np.arange(8) % 2
#: The format, the array to corrupt, the index in it, and the new value.
CORRUPTIONS = [
    *((name, "indices", -1, value) for name in ("csr", "csc", "bsr") for value in (-1, 8, 10**9)),
    ("csr", "indices", -1, 3),
    *(
        (name, "indptr", index, value)
        for name in ("csr", "csc")
        for index, value in ((0, 1), (1, -5), (1, 10**9), (-1, 10**9))
    ),
    ("coo", "row", 0, 10**9),
    ("coo", "col", 0, -1),
    ("lil", "rows", 0, [0, 1, 10**9]),
    ("lil", "data", 0, [1.0] * 1000),
    ("dia", "offsets", 0, 0),
]


@pytest.mark.parametrize(
    ("name", "attribute", "index", "value"), CORRUPTIONS, ids=lambda value: str(value)[:12]
)
def test_corrupt_matrix_is_rejected_by_every_entry_point(name, attribute, index, value):
    forest = tanoak.RandomForestClassifier(3, random_state=0).fit(X, Y)
    matrix = sparse.csr_array(X).asformat(name)
    # SciPy caches that a matrix is canonical, so an earlier use must not exempt it.
    assert forest.predict(matrix).tolist() == forest.predict(X).tolist()
    getattr(matrix, attribute)[index] = value
    for call in (
        lambda: tanoak.DecisionTreeClassifier().fit(matrix, Y),
        lambda: forest.predict(matrix),
        lambda: analysis.shap_values(forest, matrix),
        lambda: compare({"forest": forest}, matrix, Y, cv=2),
    ):
        with pytest.raises(ValueError, match="corrupt sparse matrix"):
            call()
