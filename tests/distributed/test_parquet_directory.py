"""Fit and predict a Parquet directory. The oracle is the same table in one file."""

import json

import numpy as np
import pandas as pd
import pytest

import tanoak
from tanoak.cli.app import run_cli
from tanoak.workflows import parquet
from tests.distributed.helpers import FRAME, TEST_FRAME


def make_untidy_frame():
    """The typo, the sentinel and the misspelled site are each in a row or two, which a sample would miss."""
    frame = FRAME[:3000].assign(
        record_id=np.arange(3000),
        price=[f"${index % 97}.50" for index in range(3000)],
        day=pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(3000) * 37 % 400, unit="D"),
        grade=pd.Categorical.from_codes(np.arange(3000) % 3, ["low", "mid", "high"], ordered=True),
        is_new=np.arange(3000) % 7 == 0,
        weight=1.0 + np.arange(3000) % 2,
    )
    frame.loc[[700, 2100], "b"], frame.loc[1234, "site"], frame.loc[2345, "y"] = -9999, "North", "dwon"
    frame.loc[55, "y"] = None
    return frame.assign(outcome_code=frame["y"].map({"up": 1, "down": 2, "rare": 3, "dwon": 2}))


@pytest.fixture
def run_fit(local_client, tmp_path, monkeypatch, capsys):
    """Return a function that fits a frame as a directory or as a file, and returns the JSON output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(parquet, "_MAX_SAMPLE_ROWS", 1000)

    def fit_frame(frame, *options, is_directory=True):
        name = "rows" if is_directory else "rows.parquet"
        if is_directory:
            (tmp_path / name).mkdir()
            for index, rows in enumerate(np.array_split(np.arange(len(frame)), 3)):
                frame.iloc[rows].to_parquet(f"rows/{index}.parquet", index=False, row_group_size=400)
            options = (*options, "--scheduler", local_client.scheduler.address)
        else:
            frame.to_parquet(name, index=False)
        arguments = ["fit", name, "--target=y", "--trees=4", "--seed=0", f"-o={name}.tanoak", "--json"]
        exit_code, output = run_cli([*arguments, *options]), capsys.readouterr()
        assert exit_code == 0, output.err
        return json.loads(output.out)

    return fit_frame


def test_directory_that_fits_a_worker_gives_the_model_file_of_a_single_file(run_fit, tmp_path):
    frame = make_untidy_frame()
    run_fit(frame, "--skip-unlabelled")
    run_fit(frame, "--skip-unlabelled", is_directory=False)
    assert (tmp_path / "rows.tanoak").read_bytes() == (tmp_path / "rows.parquet.tanoak").read_bytes()


def test_large_directory_is_prepared_and_checked_like_a_single_file(run_fit):
    frame, options = make_untidy_frame(), ["--skip-unlabelled", "--weights=weight"]
    result, expected = (
        run_fit(frame, *options, "--sample-rows=1500"),
        run_fit(frame, *options, is_directory=False),
    )
    assert result.keys() == expected.keys()
    assert (result["rows"], result["features"]) == (2999, expected["features"])
    findings = [
        {(item["kind"], item["column"]) for item in output["data_check"]} for output in (result, expected)
    ]
    assert (
        findings[0]
        == findings[1]
        >= {
            ("identifier", "record_id"),
            ("sentinel", "b"),
            ("spelling", "site"),
            ("rare_class", "y"),
            ("leakage", "outcome_code"),
        }
    )
    model, expected_model = tanoak.load("rows.tanoak"), tanoak.load("rows.parquet.tanoak")
    assert model.schema_.columns == expected_model.schema_.columns
    assert model.schema_.classes == expected_model.schema_.classes
    assert model.calibrators_


@pytest.mark.parametrize(
    "target", [FRAME["y"], FRAME["y"] == "up", FRAME["a"] + FRAME["b"]], ids=["text", "bool", "float"]
)
def test_model_of_a_large_directory_predicts_a_directory_with_intervals(run_fit, local_client, target):
    result = run_fit(FRAME.assign(y=target), "--sample-rows=3000")
    assert (result["evaluation"]["plan"], result["evaluation"]["method"]) == ("independent", "out_of_bag")
    assert result["out_of_bag"].get("accuracy", result["out_of_bag"].get("r2")) > 0.8
    scheduler = ["--scheduler", local_client.scheduler.address]
    assert run_cli(["predict", "rows.tanoak", "rows", "-o=out.parquet", "--interval=0.8", *scheduler]) == 0
    expected = tanoak.load("rows.tanoak").predict(FRAME)
    assert expected.dtype.kind == np.asarray(target).dtype.kind
    np.testing.assert_array_equal(pd.read_parquet("out.parquet")["prediction"], expected)


def test_target_can_be_a_partition_key(local_client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_parquet("rows", partition_cols=["y"], index=False)
    options = ["--target=Y", "--drop=c", "--trees=4", "--seed=0", "--sample-rows=2000", "-o=m.tanoak"]
    assert run_cli(["fit", "rows", *options, "--scheduler", local_client.scheduler.address]) == 0
    model = tanoak.load("m.tanoak")
    assert model.schema_.names == ["a", "b", "site"]
    assert model.score(TEST_FRAME, TEST_FRAME["y"]) > 0.85


def test_copies_in_other_files_are_counted_and_do_not_inflate_the_score(run_fit):
    frame = FRAME[:1000].assign(y=np.random.default_rng(0).choice(["no", "yes"], 1000))
    result = run_fit(pd.concat([frame] * 3), "--sample-rows=1500")
    assert result["evaluation"]["plan"] == "repeated"
    assert [item["count"] for item in result["data_check"] if item["kind"] == "repeated_rows"] == [2000]
    assert result["out_of_bag"]["accuracy"] == pytest.approx(0.5, abs=0.07)


def test_groups_that_span_files_are_held_out_whole(run_fit):
    rng, groups = np.random.default_rng(0), np.arange(3000) % 500
    features = rng.normal(size=(500, 3))[groups] + 0.001 * rng.normal(size=(3000, 3))
    frame = pd.DataFrame(features, columns=list("abc")).assign(
        batch=groups, y=rng.choice(["no", "yes"], 500)[groups]
    )
    evaluation = run_fit(frame, "--groups=batch", "--sample-rows=1500")["evaluation"]
    assert (evaluation["plan"], evaluation["method"]) == ("grouped", "validation")
    assert evaluation["scores"]["accuracy"] == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize("has_timestamps", [False, True])
def test_log_is_scored_forward_in_time(run_fit, has_timestamps):
    walks = np.random.default_rng(0).normal(size=(3000, 3)).cumsum(axis=0)
    frame = pd.DataFrame(walks, columns=["a", "b", "y"])
    if has_timestamps:
        frame["time"] = pd.date_range("2024-01-01", periods=3000, freq="min")
    result = run_fit(frame, "--sample-rows=1500")
    assert result["evaluation"]["method"] == "forward"
    assert result["forward_in_time"]["fitted_rows"] == pytest.approx(
        2400, abs=0 if not has_timestamps else 400
    )
    assert result["forward_in_time"]["r2"] < 0.5 < result["out_of_bag"]["r2"]


def test_sample_rows_requires_a_directory_and_a_scheduler(tmp_path, capsys):
    assert run_cli(["fit", str(tmp_path), "--target=y", f"-o={tmp_path}.tanoak", "--sample-rows=5"]) == 1
    assert "--sample-rows 5 requires" in capsys.readouterr().err
