"""fit with --method and the preprocessing options."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tanoak

FIT = "fit sensors.csv -o model"


@pytest.fixture
def sensors(cli):
    rng = np.random.default_rng(0)
    load = 100 + 20 * np.sin(np.arange(240) / 15)
    frame = pd.DataFrame(
        {
            "time": pd.date_range("2020-01-01", periods=240, freq="10min"),
            "load": load,
            "air": np.where(rng.random(240) < 0.1, np.nan, load + rng.normal(size=240)),
            "shift": rng.choice(["a", "b", "c"], 240),
            "weight": rng.integers(1, 3, 240),
            "coal": load / 2 + 0.1 * rng.normal(size=240),
        }
    )
    frame.to_csv("sensors.csv", index=False)
    return frame


def read_predictions(cli, path):
    cli.run_command(f"predict model {path} -o output.csv")
    return pd.read_csv("output.csv")


@pytest.mark.parametrize(
    "method",
    [
        "auto",
        "pca --as-published --variance 0.99",
        "autoencoder --as-published",
        "feature-cluster --trees 20 --fill-gaps --zscore",
        "eliminate --trees 10",
    ],
)
def test_method_reports_only_a_validation_score_and_works_with_other_commands(cli, sensors, method):
    result = cli.get_json(f"{FIT} --target coal --drop time --weights weight --method {method}")
    assert result["out_of_bag"] is None
    assert result["validation_score"] > 0.9
    assert result["method"]["summary"]
    assert np.abs(read_predictions(cli, "sensors.csv").prediction - sensors.coal).mean() < 1
    cli.run_command("inspect model")
    cli.run_command("evaluate model sensors.csv")


def test_forest_option_overrides_only_that_published_parameter(cli, sensors):
    cli.run_command(f"{FIT} --target shift --method feature-cluster --as-published --trees 7 --time none")
    forest = tanoak.load("model").model_
    assert (len(forest), forest.algorithm, forest.voting) == (7, "c45", "hard")


def test_despike_uses_time_order_regardless_of_row_order(cli, sensors):
    frame = sensors[["time", "load", "coal"]]
    frame.sample(frac=1, random_state=0).to_csv("sensors.csv", index=False)
    cli.run_command(f"{FIT} --target coal --despike --time time")
    with_spike = frame.assign(load=frame.load.mask(frame.index == 70, 9999))
    with_spike.sample(frac=1, random_state=1).to_csv("new.csv", index=False)
    output = read_predictions(cli, "new.csv").set_index("load")
    assert output.prediction[9999] == pytest.approx(frame.coal[70], abs=1.5)


def test_spectrum_normalization_is_invariant_to_brightness(cli):
    rng = np.random.default_rng(0)
    flux = pd.DataFrame(rng.uniform(0.98, 1.02, (80, 40)), columns=[f"w{index}" for index in range(40)])
    flux.iloc[:40, 8:12] *= 0.9
    flux.mul(rng.lognormal(size=80), axis=0).assign(kind=["A"] * 40 + ["K"] * 40).to_csv(
        "stars.csv", index=False
    )
    result = cli.get_json("fit stars.csv --target kind --spectra continuum --bin 4 -o model")
    assert result["out_of_bag"]["accuracy"] == 1
    assert next(iter(result["importance"])) == "w9"
    assert tanoak.load("model")[-1].n_features_in_ == 10


@pytest.mark.parametrize("options", ["pca --trees 20", "pca --zscore --trees 20", "auto --time-budget 0.1"])
def test_top_features_of_a_method_are_columns_of_the_file(cli, options):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 3)), columns=["a", "b", "c"])
    frame.assign(y=3 * frame["b"] + frame["c"]).to_csv("rows.csv", index=False)
    assert list(cli.get_json(f"fit rows.csv --target y --method {options} -o model")["importance"]) == [
        "b",
        "c",
        "a",
    ]


def test_auto_takes_class_weights_and_can_skip_calibration(cli):
    Path("rows.csv").write_text("x,label\n" + "".join(f"{i % 7},{'ab'[i % 5 < 2]}\n" for i in range(19)))
    command = "fit rows.csv --target label --method auto -o model.tanoak"
    cli.get_json(f"{command} --class-weight b=3 --no-calibrate")
    model = tanoak.load("model.tanoak")
    assert (model.class_weight, model.calibrator_) == ({"b": 3}, None)
    assert "--class-weight balanced." in cli.get_error(f"{command} --class-weight balanced_subsample")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--time-budget 5", "--method auto"),
        ("--method auto --trees 5", "--seed"),
        ("--despike --time none", "--time rows"),
        ("--method pca --quantiles", "cannot be combined with --method"),
    ],
)
def test_incompatible_options_are_rejected(cli, sensors, options, message):
    assert message in cli.get_error(f"{FIT} --target coal {options}")


def test_id3_lists_the_rounding_that_it_chose(cli):
    Path("rows.csv").write_text(
        "x,y\n" + "".join(f"{i * 37 % 101 * 0.3:.1f},{'ab'[i % 2]}\n" for i in range(101))
    )
    fit = "fit rows.csv --target=y --trees=5 --algorithm=id3 -o=m.tanoak"
    assert "ID3 rounded x to 5 " in cli.run_command(fit)
    assert "ID3 rounded" not in cli.run_command(fit, "--decimals=0")
