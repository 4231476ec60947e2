import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from tanoak import RandomForestRegressor
from tanoak.studies import Splits, _runner, compare, tune


@pytest.fixture
def executed_tasks(monkeypatch):
    tasks, run_task = [], _runner.run_task
    monkeypatch.setattr(
        _runner, "run_task", lambda context, task: tasks.append(task) or run_task(context, task)
    )
    return tasks


@pytest.fixture
def checkpoint(tmp_path):
    return tmp_path / "study.jsonl"


def test_an_interrupted_study_resumes(regression_data, checkpoint, executed_tasks):
    def interrupt_study(done, total):
        assert total == 12
        if done >= 6:
            raise KeyboardInterrupt

    arguments = RandomForestRegressor(), {"n_estimators": [3, 6], "max_depth": [2, 3]}, *regression_data
    options = {"cv": 3, "n_jobs": 1, "checkpoint": checkpoint}
    with pytest.raises(KeyboardInterrupt):
        tune(*arguments, **options, progress=interrupt_study)
    with checkpoint.open("ab") as file:
        file.write(b'\n{"truncated li')
    resumed = tune(*arguments, **options)
    assert len(executed_tasks) == 6
    tune(*arguments, **options | {"n_jobs": 2})
    assert len(executed_tasks) == 6
    np.testing.assert_array_equal(resumed.runs.values, tune(*arguments, cv=3).runs.values)


def test_more_repeats_and_estimators_execute_only_the_new_runs(regression_data, checkpoint, executed_tasks):
    options = {"n_jobs": 1, "checkpoint": checkpoint}
    compare({"a": Ridge(1)}, *regression_data, cv=Splits(repeats=2), **options)
    compare({"b": Ridge(2), "renamed": Ridge(1)}, *regression_data, cv=Splits(repeats=3), **options)
    assert len(executed_tasks) == 6


def test_a_change_to_any_input_invalidates_the_runs(regression_data, checkpoint, executed_tasks):
    X, y = regression_data
    perturbed = X.copy()
    perturbed[57, 3] += 1e-9
    defaults = {"estimators": {"m": RandomForestRegressor(3)}, "X": X, "y": y, "cv": Splits(repeats=1)}

    def make_scaled_estimators(factor):
        return {"m": make_pipeline(FunctionTransformer(lambda X: X * factor), Ridge())}

    changes = [
        {},
        {"X": perturbed},
        {"y": y[::-1]},
        {"sample_weight": np.linspace(1, 2, 100)},
        {"groups": np.arange(100) // 2},
        {"random_state": 1},
        {"cv": Splits(repeats=1, test_size=0.3)},
        {"cv": None, "test": (X[18:27], y[:9]), "seeds": 1},
        {"cv": None, "test": (X[9:18], y[:9]), "seeds": 1},
        {"scoring": lambda model, X, y: 1},
        {"scoring": lambda model, X, y: 2},
        {"estimators": {"m": RandomForestRegressor(4)}},
        {"estimators": {"m": RandomForestRegressor(3, random_state=9)}},
        {"estimators": make_scaled_estimators(1)},
        {"estimators": make_scaled_estimators(2)},
    ]
    for change in changes * 2:
        compare(**defaults | change, n_jobs=1, checkpoint=checkpoint)
    assert len(executed_tasks) == len(changes)


def test_a_column_named_table_does_not_hide_the_other_columns(regression_data, checkpoint, executed_tasks):
    X, y = regression_data
    for column in 1, 2:
        frame = pd.DataFrame({"table": X[:, 0], "depth": X[:, column]})
        compare({"m": Ridge()}, frame, y, cv=Splits(repeats=1), checkpoint=checkpoint)
    assert len(executed_tasks) == 2


def test_the_fingerprint_of_a_user_class_depends_only_on_its_code():
    script = """
import pandas as pd
from sklearn.base import BaseEstimator
from tanoak.studies._fingerprint import compute_fingerprint
for offset, step in (0, 1), (1, 1), (0, 2):
    exec(f'''
class UserEstimator(BaseEstimator):
    def fit(self, X, y):
        super().__init__()
        return [offset + {step} for name in X if name in {{"a", "b", "c"}}]
''')
    print(compute_fingerprint(UserEstimator(), pd.DataFrame({"text": ["x", None], "number": [1, None]})))
"""
    first, second = (subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2))
    assert first == second
    assert len(set(first.split())) == 3


def test_runs_with_an_unpicklable_scorer_are_repeated(regression_data, checkpoint, executed_tasks):
    lock = threading.Lock()
    options = {"scoring": lambda *_: lock.locked(), "checkpoint": checkpoint}
    for _ in range(2):
        with pytest.warns(UserWarning, match="cannot be pickled"):
            compare({"m": Ridge()}, *regression_data, cv=Splits(repeats=1), **options)
    assert len(executed_tasks) == 2


def test_a_file_that_is_not_a_checkpoint_is_not_modified(regression_data, tmp_path):
    (path := tmp_path / "data.csv").write_text("a,b\n")
    with pytest.raises(ValueError, match="not a tanoak checkpoint"):
        compare({"m": Ridge()}, *regression_data, checkpoint=path)
    assert path.read_text() == "a,b\n"
