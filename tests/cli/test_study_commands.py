from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import mean_absolute_percentage_error

import tanoak
from tanoak._jit import cache
from tanoak.studies import Splits, _runner, compare


def test_tuned_model_equals_fit_with_the_best_options(cli, iris):
    grid = "--grid trees=20,30 --grid max-depth=1,none --grid algorithm=cart,extra"
    result = cli.get_json(f"tune iris.csv --target species {grid} -o best.tanoak --table grid.xlsx")
    assert pd.read_excel("grid.xlsx", engine="openpyxl")["accuracy"].tolist() == pytest.approx(
        [row["accuracy"] for row in result["table"]]
    )
    assert len(result["table"]) == 8
    assert "selection bias" in result["cautions"][0]
    assert result["best"]["max-depth"] == "none"
    best_options = f"--trees {result['best']['trees']} --algorithm {result['best']['algorithm']}"
    fitted = cli.get_json(f"fit iris.csv --target species {best_options} -o same.tanoak")
    assert fitted["out_of_bag"]["accuracy"] == result["table"][0]["accuracy"]
    for name in "best", "same":
        cli.run_command(f"predict {name}.tanoak iris.csv --interval 0.9 -o {name}.csv")
    assert Path("best.csv").read_text() == Path("same.csv").read_text()
    assert not hasattr(tanoak.load("best.tanoak"), "oob_score_")


def test_compare_builds_each_model_from_its_specification(cli, iris):
    models = "--model", "c45 voting=hard", "--model", "trees=3", "--model", "pca", "--model", "linear"
    result = cli.get_json(
        "compare iris.csv --target species --trees 9 --repeats 3 --threads 1 --report r.html", *models
    )
    forests = {
        "c45": tanoak.RandomForestClassifier(9, algorithm="c45", voting="hard", random_state=0),
        "few": tanoak.RandomForestClassifier(3, random_state=0),
    }
    expected = compare(forests, iris.iloc[:, :4], iris["species"], cv=Splits(repeats=3))
    assert result["runs"]["accuracy"][:2] == expected.runs.values.tolist()
    assert min(row["accuracy"] for row in result["table"]) > 0.85
    assert len(result["differences"]) == 6
    assert "c45 voting=hard" in Path("r.html").read_text("utf-8")


def test_time_ordered_table_uses_forward_splits(cli, plant):
    text = cli.run_command(
        "sweep plant.csv --target last --over train-size --trees 5 --fill-gaps --threads 1"
    )
    assert "5 splits forward in time" in text


def test_test_file_is_aligned_to_the_training_schema(cli, plant):
    plant[:200].to_csv("past.csv", index=False)
    plant[200:].iloc[:, ::-1].to_excel("later.xlsx", index=False)
    result = cli.get_json("sweep past.csv --target last --over trees=5,20 --test later.xlsx --score mape")
    cli.run_command("fit past.csv --target last --trees 20 -o m.tanoak")
    cli.run_command("predict m.tanoak later.xlsx -o out.csv")
    output = pd.read_csv("out.csv")
    assert result["table"][1]["mape"] == pytest.approx(
        100 * mean_absolute_percentage_error(output["Coal flow"], output["prediction"])
    )


def test_interrupted_study_resumes_and_deletes_its_checkpoint(cli, iris, monkeypatch):
    command, run, tasks = "compare iris.csv --target species --trees 5 --threads 1", _runner.run_task, []
    expected = cli.get_json(command)["runs"]["accuracy"]
    monkeypatch.setattr(cache, "get_cache_directory", Path.cwd)

    def interrupt_twelfth_task(context, task):
        tasks.append(task)
        if len(tasks) == 12:
            raise KeyboardInterrupt
        return run(context, task)

    monkeypatch.setattr(_runner, "run_task", interrupt_twelfth_task)
    assert cli.get_exit_code(command, "--json") == 130
    assert "same command again" in cli.stderr
    assert cli.get_json(command)["runs"]["accuracy"] == expected
    assert "restored 11 of 30 runs" in cli.stderr
    assert len(tasks) == 31
    assert not list(Path("studies").iterdir())


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("tune --grid tres=5", "Did you mean trees?"),
        ("tune --grid trees=many", "'many' is not a valid value for --trees"),
        ("tune --grid max-depth=3,0", "--max-depth must be"),
        ("tune --grid trees", "must have the form NAME=A,B,C"),
        ("tune --table iris.csv", "also an input"),
        ("tune --checkpoint iris.tanoak", "not a tanoak checkpoint"),
        ("compare --model boosting", "--model 'boosting' must be one of"),
        ("compare --split oob", "which tree does not have"),
        ("compare --split grouped", "requires --groups"),
        ("compare --test iris.csv", "contains the training rows"),
        ("compare --test iris.csv --folds 3", "cannot be combined with --folds"),
        ("sweep --over train-size=500", "exceeds the 120 training rows"),
        ("sweep --score mape", "not a classification metric"),
    ],
)
def test_invalid_study_options_are_rejected(cli, iris, command, message):
    assert cli.get_exit_code(command, "iris.csv", "--target", "species") == 1
    assert message in cli.stderr
