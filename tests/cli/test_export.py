import pickle
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import tanoak
from tanoak.export import build_onnx_inputs

FIT = "fit rows.csv --target=y --trees=20 --seed=0 -o=m.tanoak"


@pytest.fixture
def frame(cli):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.random(80).round(2), "site": rng.choice(["p", "q"], 80)})
    frame.assign(y=frame["a"] * 2).to_csv("rows.csv", index=False)
    return frame


def test_onnx_model_runs_on_the_listed_inputs(cli, frame):
    cli.run_command(FIT)
    inputs = {name: frame[[name]].to_numpy() for name in cli.get_json("export m.tanoak -o=m.onnx")["inputs"]}
    actual = onnxruntime.InferenceSession("m.onnx").run(None, inputs)[0]
    np.testing.assert_allclose(actual, tanoak.load("m.tanoak").predict(frame))


def test_pickle_contains_only_scikit_learn_classes(cli, frame):
    cli.run_command(FIT, "--drop=site")
    cli.run_command("export m.tanoak -o=m.pkl --check-on=rows.csv")
    content = Path("m.pkl").read_bytes()
    assert b"tanoak" not in content
    np.testing.assert_allclose(
        pickle.loads(content).predict(frame[["a"]]), tanoak.load("m.tanoak").predict(frame)
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o=old.pkl", "'site'"),
        ("-o=old.pkl --float32", "--float32 does not apply"),
        ("-o=m.pmml", "--output m.pmml must end in .onnx"),
    ],
)
def test_rejected_export_names_the_cause_and_changes_no_file(cli, frame, options, message):
    cli.run_command(FIT)
    Path("old.pkl").write_text("old")
    assert message in cli.get_error(f"export m.tanoak {options}")
    assert Path("old.pkl").read_text() == "old"


@pytest.mark.parametrize("target", ["y", "is_high"])
@pytest.mark.parametrize("options", ["", "--method=pca --fill-gaps --zscore", "--despike --method=eliminate"])
def test_onnx_model_of_any_method_reads_the_columns_of_the_file(cli, frame, target, options):
    times = pd.date_range("2024-01-01", periods=len(frame), freq="5h")
    frame = frame.assign(time=times, **{target: frame["a"] * 2 if target == "y" else frame["a"] > 0.5})
    frame.to_csv("rows.csv", index=False)
    cli.run_command(f"fit rows.csv --target={target} --trees=20 -o=m.tanoak {options}")
    summary = cli.get_json("export m.tanoak -o=m.onnx")
    assert summary["features"] == list(summary["inputs"]) == ["a", "site", "time"]
    model, session = tanoak.load("m.tanoak"), onnxruntime.InferenceSession("m.onnx")
    rows = pd.read_csv("rows.csv")
    expected = model.predict(rows) if target == "y" else model.predict_proba(rows)
    np.testing.assert_allclose(session.run(None, build_onnx_inputs(session, rows))[-1], expected, atol=1e-12)
