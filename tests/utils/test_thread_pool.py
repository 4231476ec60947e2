import multiprocessing
import os
import subprocess
import sys
import threading

import joblib
import pytest

from tanoak._utils.thread_pool import map_ordered, resolve_thread_count


def test_all_cores_are_used_except_in_a_joblib_worker(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert resolve_thread_count(None) == resolve_thread_count(-1) == joblib.cpu_count()
    for backend in "loky", "threading":
        counts = joblib.Parallel(2, backend)(joblib.delayed(resolve_thread_count)(None) for _ in range(2))
        assert sum(counts) <= max(2, joblib.cpu_count())


def test_results_are_in_input_order():
    assert list(map_ordered(lambda x: x * x, range(50), 3)) == [x * x for x in range(50)]


def test_an_exception_propagates_to_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(map_ordered(lambda x: 1 / x, range(-9, 9), 3))


def collect_active_threads(count):
    barrier = threading.Barrier(count, timeout=10)
    return set(map_ordered(lambda _: (barrier.wait(), threading.current_thread())[1], range(count), count))


def test_the_requested_threads_run_concurrently_and_are_reused():
    first = collect_active_threads(4)
    assert len(first) == 4
    assert collect_active_threads(4) == first


def test_a_nested_call_acquires_separate_threads():
    assert (
        list(map_ordered(lambda _: len(collect_active_threads(3)), range(6), 3, interruptible=True))
        == [3] * 6
    )


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_does_not_wait_for_its_parents_threads():
    collect_active_threads(3)
    child = multiprocessing.get_context("fork").Process(target=collect_active_threads, args=(3,))
    child.start()
    child.join(30)
    assert child.exitcode == 0


@pytest.mark.parametrize("backend", [{}, {"backend": "threading"}, {"backend": "loky"}])
@pytest.mark.parametrize("n_jobs", [1, 3, -1, -2])
def test_parallel_config_sets_the_default_thread_count(monkeypatch, backend, n_jobs):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    with joblib.parallel_config(n_jobs=n_jobs, **backend):
        assert resolve_thread_count(None) == joblib.effective_n_jobs(None)
        assert resolve_thread_count(5) == 5


def test_parallel_config_is_not_applied_again_inside_its_workers():
    with joblib.parallel_config("threading", n_jobs=3):
        assert joblib.Parallel()(joblib.delayed(resolve_thread_count)(None) for _ in range(3)) == [1, 1, 1]


@pytest.mark.parametrize("interruptible", [False, True])
def test_the_caller_runs_the_items_when_no_thread_can_start(monkeypatch, interruptible):
    def fail_to_start(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr("tanoak._utils.thread_pool._idle_threads", [])
    monkeypatch.setattr(threading.Thread, "start", fail_to_start)
    assert list(map_ordered(abs, range(50), 3, interruptible)) == list(range(50))


SHUTDOWN_SCRIPT = """
import atexit, threading

def report_prediction(stage):
    print(stage, (forest.predict(X) == expected).all(), flush=True)

def predict_after_main_thread():
    threading.main_thread().join()
    report_prediction("thread")
    barrier = threading.Barrier(3, timeout=30)
    print("parallel", len(set(map_ordered(lambda _: barrier.wait(), range(3), 3))) == 3)

atexit.register(report_prediction, "atexit")
import numpy as np
from tanoak import RandomForestRegressor
from tanoak._utils.thread_pool import map_ordered

X = np.random.default_rng(0).random((50_000, 3))
forest = RandomForestRegressor(20, n_jobs=1).fit(X[:500], X[:500, 0])
expected = forest.predict(X)
forest.n_jobs = 3
threading.Thread(target=predict_after_main_thread).start()
"""


def test_threaded_predict_works_after_the_main_thread_has_returned():
    process = subprocess.run([sys.executable, "-c", SHUTDOWN_SCRIPT], capture_output=True, text=True)
    assert process.stdout.splitlines() == ["thread True", "parallel True", "atexit True"], process.stderr
    assert process.returncode == 0


LATE_FIRST_USE_SCRIPT = """
import threading
import tanoak

def fit_after_main_thread():
    threading.main_thread().join()
    print(tanoak.DecisionTreeRegressor().fit([[0], [1]], [3, 5]).predict([[1]])[0])

threading.Thread(target=fit_after_main_thread).start()
"""


def test_the_first_use_can_come_after_the_main_thread_has_returned():
    process = subprocess.run([sys.executable, "-c", LATE_FIRST_USE_SCRIPT], capture_output=True, text=True)
    assert process.stdout == "5.0\n", process.stderr
