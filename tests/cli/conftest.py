import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tanoak.cli.app import run_cli


class CliRunner:
    """Runs commands in this process, and captures the output of the last one."""

    def __init__(self, capsys):
        self._capsys = capsys

    def get_exit_code(self, command_line, *arguments):
        exit_code = run_cli([*command_line.split(), *map(str, arguments)])
        self.stdout, self.stderr = self._capsys.readouterr()
        return exit_code

    def run_command(self, command_line, *arguments):
        """Assert that the command succeeds, and return its standard output."""
        assert self.get_exit_code(command_line, *arguments) == 0, self.stderr
        return self.stdout

    def get_json(self, command_line, *arguments):
        return json.loads(self.run_command(command_line, *arguments, "--json"))

    def get_error(self, command_line, *arguments):
        """Assert that the command rejects its input, and return its standard error."""
        assert self.get_exit_code(command_line, *arguments) == 1, self.stderr
        return self.stderr


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return CliRunner(capsys)


@pytest.fixture
def plant(cli):
    """Write plant.csv: ten days of hourly rows whose target depends on the load, the unit and the hour."""
    rng = np.random.default_rng(0)
    time = pd.date_range("2024-03-08", periods=240, freq="h")
    load, unit = rng.uniform(100, 300, 240).round(1), rng.choice(["东", "西"], 240)
    coal = load / 2 + 30 * (unit == "东") + 40 * (time.hour < 6) + rng.normal(size=240)
    tags = [f"{index:04d}" for index in range(240)]
    frame = pd.DataFrame({"Time": time, "Tag": tags, "Unit": unit, "Load": load, "Coal flow": coal.round(2)})
    frame.to_csv("plant.csv", index=False)
    return frame


@pytest.fixture
def iris(cli):
    """Write iris.csv with its one repeated row altered, and fit iris.tanoak on it."""
    cli.run_command("example iris -o iris.csv")
    path = Path("iris.csv")
    path.write_bytes(path.read_bytes().replace(b"5.8,2.7,5.1,1.9", b"5.8,2.7,5.1,1.8", 1))
    cli.run_command("fit iris.csv --target species --trees 30 -o iris.tanoak")
    return pd.read_csv("iris.csv")
