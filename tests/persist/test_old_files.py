"""Files that earlier releases wrote still load, and give their recorded predictions.

Never rewrite a fixture. For a new format or class, add a file and its entry in `expected.json`.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tanoak
from tanoak.persist import FORMAT_VERSION

FIXTURES = Path(__file__).parent / "fixtures"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", EXPECTED["answers"])
def test_an_old_file_gives_its_recorded_predictions(name):
    model, rows = tanoak.load(FIXTURES / name), pd.DataFrame(EXPECTED["rows"])
    for method, expected in EXPECTED["answers"][name].items():
        actual = np.asarray(getattr(model, method)(rows.astype({"when": "datetime64[us]"})))
        if actual.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol=1e-12)
        else:
            assert actual.tolist() == expected


def test_a_format_2_file_keeps_its_category_order_and_source_types():
    tree = tanoak.load(FIXTURES / "format2-tree.tanoak")
    assert tree.rules().startswith("site <= south")
    with pytest.raises(ValueError, match="'when' held times without a time zone"):
        tree.predict(pd.DataFrame(EXPECTED["rows"]).assign(when=pd.Timestamp("2024-01-01", tz="UTC")))


def test_every_format_has_a_fixture():
    formats = {name.partition("-")[0] for name in EXPECTED["answers"]}
    assert formats == {f"format{version}" for version in range(1, FORMAT_VERSION + 1)}
