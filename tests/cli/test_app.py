"""Help, error handling, exit codes and start-up imports."""

import json
import logging
import subprocess
import sys
from pathlib import Path

import pytest

import tanoak
from tanoak.cli.app import COMMANDS


def test_terminal_escape_sequences_in_data_are_escaped(cli):
    Path("t.csv").write_text("a\x1b[2J,b\n1,x\x1b[31m\n2,y\n")
    assert "\x1b" not in cli.run_command("inspect t.csv --encoding utf-8")


@pytest.mark.parametrize(
    ("command_line", "exit_code", "message"),
    [
        ("fit iris.csv --target speces", 1, "no column 'speces'. Did you mean 'species'?"),
        ("fit iris.csv --target 9", 1, "from 1 to 5"),
        ("fit iris.csv", 1, "--target"),
        ("fit absent.csv --target 1", 1, "absent.csv: No such file"),
        ("fit header.csv --target y", 1, "no rows"),
        ("fit infinite.csv --target y", 1, "'x' in infinite.csv contains infinity"),
        ("fit iris.csv --target 5 --trees 0", 1, "--trees must be"),
        ("fit iris.csv --target 5 --trees many", 2, "--trees"),
        ("fit iris.csv --target 5 --tres 5", 2, "--tres"),
        ("fit iris.csv --target 5 --max-features lots", 1, "--max-features must be"),
        ("fit iris.csv --target 5 --class-weight rose=2", 1, "The labels are setosa"),
        ("fit iris.csv --target 1 --voting hard", 1, "does not apply to regression"),
        ("fit iris.csv --target 5 --task regression", 1, "has no numbers"),
        ("fit iris.csv --target 5 --drop 1,2,3,4", 1, "no column left"),
        ("fit old.csv --target 1", 1, "also an input"),
        ("predict iris.tanoak infinite.csv", 1, "no column 'sepal length (cm)'"),
        ("predict iris.csv iris.tanoak", 1, "iris.csv"),
        ("predict iris.tanoak iris.tanoak", 1, "is a model, not a table"),
    ],
)
def test_invalid_input_prints_one_error_line_and_changes_no_file(cli, iris, command_line, exit_code, message):
    Path("header.csv").write_text("x,y\n")
    Path("infinite.csv").write_text("x,y\n1,a\ninf,b\n")
    Path("old.csv").write_text("old")
    assert cli.get_exit_code(f"{command_line} -o old.csv --json") == exit_code
    assert message in cli.stderr and cli.stderr.count("\n") == 1
    assert message in json.loads(cli.stdout)["error"]
    assert Path("old.csv").read_text() == "old"


def test_interrupt_exits_with_130_after_log_records_reach_stderr(cli, iris, monkeypatch):
    def raise_interrupt(*_, **__):
        logging.getLogger("tanoak").warning("compiling")
        raise KeyboardInterrupt

    monkeypatch.setattr(tanoak.RandomForestClassifier, "fit", raise_interrupt)
    assert cli.get_exit_code("fit iris.csv --target 5 -o m.tanoak") == 130
    assert (cli.stdout, cli.stderr.split()) == ("", ["compiling", "interrupted"])


@pytest.mark.parametrize("command", COMMANDS)
def test_command_help_contains_an_example(cli, command):
    assert f"tanoak {command} " in cli.run_command(f"{command} --help").partition("example:")[2]


def list_imported_modules(command_line):
    command = [sys.executable, "-X", "importtime", "-m", "tanoak", *command_line.split()]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    return {record.rpartition("|")[2].strip() for record in process.stderr.splitlines()}


def test_help_imports_no_numerical_library():
    modules = list_imported_modules("--help")
    assert "cyclopts" in modules
    assert not modules & {"numba", "sklearn", "numpy", "pyarrow"}


@pytest.mark.parametrize(
    "command_line", ["fit iris.csv --target 5 -o m.tanoak", "predict iris.tanoak iris.csv -o o.csv"]
)
def test_fit_and_predict_skip_unused_slow_imports(iris, command_line):
    modules = list_imported_modules(command_line)
    assert "sklearn.utils" in modules
    assert not modules & {
        "pandas.core",
        "sklearn.metrics",
        "sklearn.tree._tree",
        "matplotlib",
        "rich.console",
    }
