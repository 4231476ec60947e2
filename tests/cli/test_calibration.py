"""The commands calibrate a forest classifier by default."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import tanoak

FIT = "fit noisy.csv --target label --trees 30 -o model.tanoak"


def make_noisy_rows(row_count, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(row_count, 2)).round(3), columns=["a", "b"])
    return frame.assign(label=np.where(frame["a"] + 3 * rng.normal(size=row_count) > 2, "yes", "no"))


def is_calibrated():
    model = tanoak.load("model.tanoak")
    return hasattr(model[-1] if hasattr(model, "steps") else model, "calibrators_")


def test_calibration_lowers_the_log_loss_and_changes_no_label(cli):
    make_noisy_rows(1000, 0).to_csv("noisy.csv", index=False)
    make_noisy_rows(1000, 1).to_csv("test.csv", index=False)
    outputs = []
    for options in [], ["--no-calibrate"]:
        cli.run_command(FIT, *options)
        cli.run_command("predict model.tanoak test.csv -o out.csv")
        outputs.append(pd.read_csv("out.csv"))
    calibrated, raw = (log_loss(output["label"], output["probability_yes"]) for output in outputs)
    assert calibrated < 0.9 * raw and outputs[0]["prediction"].equals(outputs[1]["prediction"])


def test_a_log_is_calibrated_on_its_latest_rows(cli):
    # Each label lasts 20 rows, so it is predictable out of bag but not ahead.
    labels = np.random.default_rng(0).choice(["no", "yes"], 100).repeat(20)
    frame = pd.DataFrame({"level": np.random.default_rng(1).normal(size=100).repeat(20), "label": labels})
    frame["level"] += np.arange(2000) * 1e-7
    frame[:1500].to_csv("noisy.csv", index=False)
    cli.run_command(FIT, "--time", "rows")
    assert log_loss(labels[1500:], tanoak.load("model.tanoak").predict_proba(frame[1500:])) < 0.8


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (f"{FIT} --zscore", True),
        (f"{FIT} --algorithm extra", True),
        (f"{FIT} --no-bootstrap", False),
        ("fit noisy.csv --target a --trees 5 --no-calibrate -o model.tanoak", False),
        ("tune noisy.csv --target label --grid trees=20,30 -o model.tanoak", True),
        ("tune noisy.csv --target label --grid trees=20,30 --no-calibrate -o model.tanoak", False),
    ],
)
def test_the_default_applies_wherever_there_are_out_of_bag_probabilities(cli, command, expected):
    make_noisy_rows(200, 0).to_csv("noisy.csv", index=False)
    cli.run_command(command)
    assert is_calibrated() == expected


def test_an_explicit_request_that_cannot_be_met_is_an_error(cli):
    make_noisy_rows(200, 0).to_csv("noisy.csv", index=False)
    assert "bootstrap" in cli.get_error(FIT, "--calibrate", "--no-bootstrap")
    assert "--calibrate does not apply to regression" in cli.get_error(
        "fit noisy.csv --target a --calibrate -o m"
    )
