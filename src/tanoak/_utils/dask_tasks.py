"""Map a function over a Dask cluster, as `thread_pool.map_ordered` does over threads."""

from __future__ import annotations

import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from distributed import Client, Future

_WAIT_MESSAGE_SECONDS = 10
_MAX_ATTEMPTS = 4


class WorkerResources(NamedTuple):
    """The thread count of a worker, and its memory limit in bytes or 0."""

    thread_count: int
    memory_limit: int


class OpaqueValue[Value]:
    """Hides a value from Dask, which would search it for tasks or align it with the partitions."""

    def __init__(self, value: Value) -> None:
        self.value = value

    def get_value(self) -> Value:
        return self.value


def wait_for_workers(client: Client) -> list[WorkerResources]:
    """Return the resources of each worker, once there is one. A batch queue can take hours to start it."""
    pending_task, has_reported = None, False
    while not (workers := client.scheduler_info(n_workers=-1)["workers"]):
        # An adaptive cluster starts workers only for pending tasks.
        if pending_task is None or pending_task.done():
            pending_task = client.submit(int, pure=False)
        try:
            pending_task.result(_WAIT_MESSAGE_SECONDS)
        except TimeoutError:
            if not has_reported:
                command = f"dask worker {client.scheduler.address}"
                message = f"tanoak: waiting for the first Dask worker. If none is queued, run `{command}`."
                print(message, file=sys.stderr, flush=True)
            has_reported = True
    return [WorkerResources(worker["nthreads"], worker["memory_limit"] or 0) for worker in workers.values()]


def count_cluster_threads(client: Client) -> int:
    """Return the cluster's total thread count, after waiting for its first worker."""
    return sum(worker.thread_count for worker in wait_for_workers(client))


def submit_value(client: Client, value: object) -> Future:
    """Return the future of `value`. Unlike scattered data, Dask can restore it after losing any workers."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(OpaqueValue.get_value, OpaqueValue(value), pure=False)


@contextmanager
def translate_worker_failures() -> Iterator[None]:
    """Raise ConnectionError if Dask abandons a task because its workers keep exiting."""
    from distributed import KilledWorker

    try:
        yield
    except KilledWorker as error:
        raise ConnectionError(
            f"{error.allowed_failures + 1} Dask workers exited while running one task, most likely at their "
            "memory limit. Check their logs, and raise the limit or use smaller partitions or sample_rows."
        ) from error


def map_on_cluster[Shared, Item, Result](
    client: Client, function: Callable[[Shared, Item], Result], shared: Shared, items: Iterable[Item]
) -> Iterator[Result]:
    """Yield `function(shared, item)` for each item in order, sending `shared` to each worker once.

    Only a few results per thread are held at a time. Losing workers, even all of them, changes no result.
    """
    shared_future = _broadcast_value(client, shared)
    pending: deque[tuple[Item, Future]] = deque()

    def submit_item(item: Item) -> tuple[Item, Future]:
        return item, client.submit(function, shared_future, item, pure=False)

    def get_next_result() -> Result:
        nonlocal shared_future, pending
        for _ in range(_MAX_ATTEMPTS):
            try:
                with translate_worker_failures():
                    result: Result = pending[0][1].result()
            except CancelledError:
                # Dask recomputes a lost task, but cannot recover scattered data.
                if client.status != "running":
                    break
                shared_future = _broadcast_value(client, shared)
                pending = deque(submit_item(item) for item, _ in pending)
            else:
                pending.popleft()
                return result
        raise ConnectionError(
            "The Dask cluster repeatedly lost its scheduler or all of its workers. Check its logs."
        )

    try:
        for item in items:
            pending.append(submit_item(item))
            # The thread count changes as queued workers start.
            if len(pending) > 3 * max(1, sum(client.nthreads().values())):
                yield get_next_result()
        while pending:
            yield get_next_result()
    finally:
        # Dropping a future cancels its task.
        pending.clear()


def _broadcast_value(client: Client, value: object) -> Future:
    wait_for_workers(client)
    try:
        # The list prevents Dask from scattering the elements of a tuple or a dictionary.
        return client.scatter([value], broadcast=True, hash=False)[0]
    except OSError:
        # A worker exited during the transfer.
        return submit_value(client, value)
