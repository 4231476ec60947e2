"""What the survival, causal, isolation and embedding forests do not support is refused by name."""

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tanoak
from tanoak import analysis, distributed, studies

X = np.random.default_rng(0).normal(size=(200, 2))
#: Both an (event, time) and a (treatment, outcome) target.
TARGET = np.column_stack([np.arange(200) % 2, np.arange(200.0)])
FAMILIES = [
    tanoak.RandomSurvivalForest,
    tanoak.CausalForest,
    tanoak.IsolationForest,
    tanoak.RandomTreesEmbedding,
]


@pytest.mark.parametrize("is_pipeline", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_unsupported_operations_name_the_family(family, is_pipeline):
    forest = family(n_estimators=4, random_state=0)
    model = (make_pipeline(StandardScaler(), forest) if is_pipeline else forest).fit(X, TARGET)
    for operation, run_operation in {
        "this analysis": lambda: analysis.proximities(model, X),
        "studies": lambda: studies.compare({"model": model}, X, TARGET[:, 1]),
        "a Dask cluster": lambda: distributed.predict(model, X),
    }.items():
        with pytest.raises(TypeError, match=f"{family.__name__} does not support {operation}"):
            run_operation()


def test_an_embedding_before_the_last_step_is_supported():
    model = make_pipeline(tanoak.RandomTreesEmbedding(2, max_depth=2), tanoak.DecisionTreeRegressor())
    assert "embedded" in str(studies.compare({"embedded": model}, X, X[:, 0]))
