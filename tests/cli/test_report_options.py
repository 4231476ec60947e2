"""`--title`, `--metadata`, `--threshold`, and the reports of the forest families."""

import html
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from tests.cli.test_causal_commands import make_campaign
from tests.cli.test_survival_commands import make_trial


@pytest.fixture(autouse=True)
def stub_savefig(monkeypatch):
    monkeypatch.setattr(Figure, "savefig", lambda _, file, **__: file.write("<svg></svg>"))


def read_text(name="r.html"):
    """Return the text of a page, with single spaces between its elements."""
    return " ".join(html.unescape(re.sub("<[^>]+>", " ", Path(name).read_text("utf-8"))).split())


def test_historian_export_gets_units_a_time_name_and_row_identifiers(cli, plant):
    plant.loc[230, "Coal flow"] = 500
    plant.loc[5, "Coal flow"] = np.nan
    header, *lines = plant.rename(columns={"Time": "", "Coal flow": "DGS3"}).to_csv(index=False).splitlines()
    Path("log.csv").write_text("\n".join([header, ",,,MW,t/h", *lines]), "utf-8")
    Path("tags.csv").write_text("DGS3,Total coal flow\nLoad,Gross <b>power\n")
    fit = "fit log.csv --target DGS3 --trees 10 --skip-unlabelled --metadata tags.csv -o m.tanoak"
    cli.run_command(fit)
    cli.run_command("report m.tanoak log.csv -o r.html")
    text = read_text()
    assert "Predicting Total coal flow (DGS3)" in text and "Load Gross <b>power MW" in text
    assert "row time Tag actual (t/h) predicted (t/h) residual (t/h) 231 2024-03-17 14:00 0230 500.0" in text
    assert "time (hour)" in text and "column_1" not in text
    cli.run_command("evaluate m.tanoak log.csv --report r.html --title", "Unit <1>")
    assert "<h1>Unit &lt;1&gt;</h1>" in Path("r.html").read_text("utf-8")
    assert "--title requires --report" in cli.get_error(fit, "--title", "x")
    assert "also an input" in cli.get_error(fit, "--report", "tags.csv")
    cli.run_command(
        "sweep log.csv --target DGS3 --skip-unlabelled --over trees=2,3 --metadata tags.csv --report r.html"
    )
    assert "for “Total coal flow” (DGS3)" in read_text() and "column_1" not in read_text()


def test_calibrated_log_reports_the_probabilities_that_fit_scored(cli, plant):
    noise = np.random.default_rng(1).normal(0, 60, len(plant))
    plant.assign(high=plant.pop("Coal flow") + noise > 130).to_csv("log.csv", index=False)
    scores = cli.get_json("fit log.csv --target high --trees 20 -o m.tanoak --report r.html")[
        "forward_in_time"
    ]
    assert f"{scores['auc']:.4f} {scores['log_loss']:.4f} Forward in time, constant" in read_text()


def test_threshold_selects_a_class_by_its_probability(cli, iris):
    iris[50:].to_csv("two.csv", index=False)
    cli.run_command("fit two.csv --target species --trees 10 --no-calibrate -o two.tanoak")
    for model, argument, label in (
        ("two", "0.1", "virginica"),
        ("two", "versicolor=1", "versicolor"),
        ("iris", "versicolor=0.1", "versicolor"),
    ):
        cli.run_command(f"predict {model}.tanoak two.csv -o out.csv --threshold {argument}")
        output = pd.read_csv("out.csv")
        expected = output[f"probability_{label}"] >= float(argument.split("=")[-1])
        assert (output["prediction"] == label).equals(expected)
        assert not expected.equals(output[f"probability_{label}"] > 0.5)
    for argument, message in (
        ("0.3", "--threshold 0.3 requires a label, as in setosa=0.3"),
        ("rose=0.3", "'rose', which is not one of the classes"),
        ("setosa=30", "--threshold 30 must be a probability between 0 and 1"),
        ("high", "--threshold high must be a probability"),
    ):
        assert message in cli.get_error("predict iris.tanoak two.csv -o out.csv --threshold", argument)


def test_survival_report_has_the_risk_groups_of_the_command(cli):
    make_trial(300, 0).to_csv("trial.csv", index=False)
    result = cli.get_json(
        "fit trial.csv --task survival --target days --event status --trees 20 -o m.tanoak --report fit.html"
    )
    cli.run_command("report m.tanoak trial.csv -o r.html")
    group = result["risk_groups"][-1]
    for text in read_text("fit.html"), read_text():
        assert f"{result['concordance']:.3f} concordance (out of bag)" in text
        assert f"highest risk {group['rows']} {group['events']} {group['median_time']:.4g} days" in text
    assert "--threshold 0.5 requires a classifier" in cli.get_error(
        "predict m.tanoak trial.csv -o out.csv --threshold 0.5"
    )
    assert "--test trial.csv does not apply" in cli.get_error(
        "report m.tanoak trial.csv --test trial.csv -o r.html"
    )


def test_causal_report_has_the_intervals_of_the_command(cli):
    make_campaign(400, 0).to_csv("train.csv", index=False)
    make_campaign(300, 1).to_csv("test.csv", index=False)
    for command in (
        "fit train.csv --target spend --treatment offer --trees 40 -o m.tanoak",
        "evaluate m.tanoak test.csv",
    ):
        result = cli.get_json(command, "--report", "r.html")
        expected = "The average effect is {estimate:.4g}, with a 95% interval of {lower:.4g} to {upper:.4g}"
        assert expected.format(**result["average_effect"]) in read_text()
    assert "highest effect {estimate:#.4g} {lower:#.4g}".format(**result["effect_groups"][-1]) in read_text()


def test_anomaly_report_names_the_row_and_its_reason(cli, plant):
    plant.loc[100, "Load"] = 9000
    plant.to_csv("plant.csv", index=False)
    Path("tags.csv").write_text("name,unit\nLoad,MW\n")
    cli.run_command("anomalies plant.csv --save m.tanoak --metadata tags.csv --report fit.html")
    cli.run_command("report m.tanoak plant.csv --metadata tags.csv -o r.html")
    for text in read_text("fit.html"), read_text():
        assert re.search(r"unusual values 101 2024-03-12 04:00 0100 0\.\d+ Load: 9,000 MW \(typically", text)
