"""Lose workers of a local cluster, or start without any."""

import os
import signal
from contextlib import suppress

import dask.dataframe as dd
import numpy as np
import pytest
from distributed import Client, KilledWorker
from sklearn.base import clone

import tanoak
from tanoak import distributed
from tanoak._utils import dask_tasks
from tanoak.distributed import _schema, _shuffle
from tests.distributed.helpers import FRAME, X, Y, assert_same_trees, create_cluster


def create_killing_callback(client, worker_count):
    """Return a progress callback that kills `worker_count` of this cluster's workers on its first call."""

    def kill_workers(tree_count=0):
        if not killed_ids:
            client.wait_for_workers(2, timeout=300)
            killed_ids.extend(list(client.run(os.getpid).values())[:worker_count])
            for process_id in killed_ids:
                os.kill(process_id, signal.SIGKILL)

    killed_ids = []
    return kill_workers


@pytest.mark.parametrize("worker_count", [1, 2])
def test_worker_failure_does_not_change_an_in_memory_fit(client, worker_count):
    model = tanoak.RandomForestClassifier(60, oob_score=True, random_state=0)
    client.wait_for_workers(2, timeout=300)
    expected, before = clone(model).fit(X, Y), set(client.nthreads())
    distributed.fit(model, X, Y, client=client, progress=create_killing_callback(client, worker_count))
    client.wait_for_workers(2, timeout=300)
    assert len(before - set(client.nthreads())) == worker_count
    assert_same_trees(model, expected)
    assert model.oob_score_ == expected.oob_score_


def test_worker_failure_in_every_phase_does_not_change_a_shuffled_fit(client, tmp_path, monkeypatch):
    """A worker exits in each pass over the table, and another while the subtrees grow."""
    marker, phases, submit_per_partition = tmp_path / "kill", [], _shuffle.submit_per_partition

    def read_partition(index):
        with suppress(FileNotFoundError):
            if index == 2:
                marker.unlink()
                os.kill(os.getpid(), signal.SIGKILL)
        return FRAME[index::3]

    def submit_failing_pass(client, function, *arguments):
        phases.append(getattr(function, "func", function).__name__)
        # This raises if the previous pass killed no worker.
        marker.touch(exist_ok=False)
        return submit_per_partition(client, function, *arguments)

    model = tanoak.RandomForestClassifier(12, oob_score=True, calibrate=True, random_state=0)
    table = dd.from_map(read_partition, range(3), meta=FRAME[:0])
    options = {"client": client, "sample_rows": 2000, "batches": 1}
    expected = distributed.fit(clone(model), table, "y", **options)
    monkeypatch.setattr(_shuffle, "_MAX_FAN_OUT", 2)
    for module in _schema, _shuffle:
        monkeypatch.setattr(module, "submit_per_partition", submit_failing_pass)
    distributed.fit(model, table, "y", progress=create_killing_callback(client, 1), **options)
    assert phases == [
        "_scan_partition",
        "_route_partition",
        "_count_leaf_rows",
        "_route_partition",
        "_take_scoring_rows",
    ]
    assert not marker.exists()
    assert_same_trees(model, expected)
    assert (model.oob_score_, model.calibrators_) == (expected.oob_score_, expected.calibrators_)


def test_lazy_predictions_survive_the_loss_of_every_worker(client):
    model = tanoak.RandomForestClassifier(5, random_state=0).fit(X, Y)
    predictions = distributed.predict(model, dd.from_pandas(X, 4), client=client)
    create_killing_callback(client, 2)()
    np.testing.assert_array_equal(client.compute(predictions).result(), model.predict(X))


@pytest.mark.parametrize("is_partitioned", [False, True])
def test_adaptive_cluster_without_workers_scales_up(is_partitioned):
    model = tanoak.RandomForestClassifier(4, random_state=0)
    with create_cluster(0, processes=False) as cluster, Client(cluster, set_as_default=False) as client:
        cluster.adapt(minimum=0, maximum=2, interval="100ms", wait_count=100)
        arguments = (dd.from_pandas(FRAME, 2), "y") if is_partitioned else (X, Y)
        assert_same_trees(distributed.fit(clone(model), *arguments, client=client), model.fit(X, Y))


def test_wait_for_a_queued_worker_is_reported_and_has_no_timeout(monkeypatch):
    messages = []
    with create_cluster(0, processes=False) as cluster, Client(cluster, set_as_default=False) as client:

        def start_worker(message, **options):
            messages.append(message)
            cluster.scale(1)

        monkeypatch.setattr(dask_tasks, "_WAIT_MESSAGE_SECONDS", 0.01)
        monkeypatch.setattr(dask_tasks, "print", start_worker, raising=False)
        assert list(dask_tasks.map_on_cluster(client, pow, 2, [1, 2, 3])) == [2, 4, 8]
    assert len(messages) == 1 and "waiting for the first Dask worker" in messages[0]


def test_repeatedly_killed_task_is_reported_as_a_cluster_failure():
    with (
        pytest.raises(ConnectionError, match=r"4 Dask workers exited .* memory limit"),
        dask_tasks.translate_worker_failures(),
    ):
        raise KilledWorker("task", None, 3)
