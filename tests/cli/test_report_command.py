from pathlib import Path

import pandas as pd
import pytest
from matplotlib.figure import Figure

from tests.dependent_rows import make_drifting_log, make_repeated_noise


@pytest.fixture(autouse=True)
def stub_savefig(monkeypatch):
    monkeypatch.setattr(Figure, "savefig", lambda _, file, **__: file.write("<svg></svg>"))


def read_html(name):
    return Path(name).read_text("utf-8")


def test_fit_report_contains_the_forward_score_and_the_command_line(cli, plant):
    result = cli.get_json(
        "fit plant.csv --trees 20 --seed 5 -o m.tanoak --report fit.html --target", "Coal flow"
    )
    text = read_html("fit.html")
    assert f"explains {result['forward_in_time']['r2']:.1%} of the variance on the latest rows" in text
    assert f"{result['out_of_bag']['r2']:.4f}" in text
    assert (
        "tanoak fit plant.csv --trees 20 --seed 5 -o m.tanoak --report fit.html --target &#39;Coal flow&#39;"
        in text
    )
    assert "<dd>5</dd>" in text
    assert "optimistic" in text


def test_training_file_is_scored_out_of_bag_and_other_files_as_test_sets(cli, iris):
    iris.assign(w=1 + iris.index % 3, batch=iris.index % 25)[::2].to_csv("train.csv", index=False)
    iris[1::2].to_csv("test.csv", index=False)
    fitted = cli.get_json("fit train.csv --target species --weights w --groups batch --trees 30 -o m.tanoak")
    test_scores = cli.get_json("evaluate m.tanoak test.csv --report test.html")
    out_of_bag = f"accuracy is {fitted['out_of_bag']['accuracy']:.1%} on out-of-bag rows"
    assert f"accuracy is {test_scores['accuracy']:.1%} on the 75 test rows" in read_html("test.html")
    assert "Out of bag: computed on the training file" in read_html("test.html")
    for command in "report m.tanoak train.csv -o", "evaluate m.tanoak train.csv --report":
        cli.run_command(command, "train.html")
        assert out_of_bag in read_html("train.html")
    cli.run_command("report m.tanoak train.csv --test test.csv -o both.html")
    assert all(label in read_html("both.html") for label in ("Test set", "Out of bag"))


def test_report_cannot_overwrite_an_input_or_the_model(cli, iris):
    before = Path("iris.tanoak").read_bytes()
    assert cli.get_exit_code("fit iris.csv --target species -o m.tanoak --report m.tanoak") == 1
    assert cli.get_exit_code("evaluate iris.tanoak iris.csv --report iris.tanoak") == 1
    assert cli.get_exit_code("report iris.tanoak iris.csv -o iris.tanoak") == 1
    assert Path("iris.tanoak").read_bytes() == before


def test_modified_training_file_is_rejected(cli, iris):
    iris.iloc[2, 0] += 0.1
    iris.to_csv("iris.csv", index=False)
    assert cli.get_exit_code("report iris.tanoak iris.csv -o r.html") == 1
    assert "has changed since" in cli.stderr


@pytest.mark.parametrize("options", ["--trees 20", "--trees 20 --method pca --zscore", "--method auto"])
def test_report_of_a_log_repeats_the_forward_score_of_the_fit(cli, options):
    X, y = make_drifting_log()
    X.assign(y=y).to_csv("log.csv", index=False)
    r2 = cli.get_json(f"fit log.csv --target y {options} -o m.tanoak")["forward_in_time"]["r2"]
    cli.run_command("report m.tanoak log.csv -o r.html")
    assert f"<b>{r2:.3f}</b>R² (forward in time)" in read_html("r.html")
    assert "Residuals in time order" in read_html("r.html")


def test_time_none_holds_in_the_report_and_in_studies(cli):
    X, y = make_drifting_log()
    X.assign(y=y).to_csv("log.csv", index=False)
    cli.run_command("fit log.csv --target y --time none --trees 20 -o m.tanoak")
    cli.run_command("report m.tanoak log.csv -o r.html")
    assert "Forward" not in read_html("r.html")
    assert cli.get_json("tune log.csv --target y --time none --grid trees=20")["plan"] == "independent"


def test_report_on_part_of_the_training_rows_leads_with_the_stored_score(cli, iris):
    accuracy = cli.get_json("fit iris.csv --target species --trees 20 -o m.tanoak")["out_of_bag"]["accuracy"]
    iris[::2].to_csv("part.csv", index=False)
    cli.run_command("report m.tanoak part.csv -o r.html")
    assert f"<b>{accuracy:.1%}</b>accuracy (out of bag)" in read_html("r.html")
    assert "75 of the 75 test rows were seen in training" in read_html("r.html")


@pytest.mark.parametrize("sampling", ["uniform", "stratified"])
def test_explain_has_oob_results_only_if_copies_were_sampled_together(cli, sampling):
    X, y = make_repeated_noise()
    pd.DataFrame(X, columns=list("abcd")).assign(y=y).to_csv("noise.csv", index=False)
    cli.run_command(f"fit noise.csv --target y --trees 20 --sampling {sampling} -o m.tanoak")
    result = cli.get_json("explain m.tanoak noise.csv")
    assert result["evaluation"]["plan"] == "repeated"
    assert ("oob_curve" in result) == (sampling == "uniform") != ("shap" in result)


def test_a_training_file_with_a_boolean_column_is_recognized(cli, iris):
    iris.assign(is_even=iris.index % 2 == 0).to_csv("flags.csv", index=False)
    cli.run_command("fit flags.csv --target species --trees 20 --zscore -o m.tanoak")
    cli.run_command("report m.tanoak flags.csv -o r.html")
    assert "It was fitted on 150 rows" in read_html("r.html")
