import numpy as np
import pyarrow as pa
import pytest

from tanoak.features._base import read_target
from tanoak.tables._schema.column_roles import infer_task


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (np.arange(2), "classification"),
        (np.arange(60) % 20, "classification"),
        (np.arange(59) % 20, "regression"),
        (np.arange(210) % 21, "regression"),
        (np.arange(60) % 2 + 0.5, "regression"),
        (np.arange(60).astype(str), "classification"),
    ],
)
def test_table_files_and_transformers_infer_the_documented_task(y, expected):
    assert infer_task(pa.array(y))[0] == expected
    assert bool(read_target(y, len(y), "auto").n_classes) == (expected == "classification")
