"""Run independent tasks sequentially, on threads, in processes or on a Dask cluster."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import joblib

from tanoak._utils.dask_tasks import map_on_cluster
from tanoak._utils.thread_pool import resolve_thread_count

if TYPE_CHECKING:
    from distributed import Client

#: Task durations vary, so load balancing needs several tasks per core.
_MIN_TASKS_PER_CORE = 4
#: Each running task holds a copy of the table. This limits their total element count.
_MAX_RESIDENT_ELEMENTS = 2**27


class TaskExecutor(NamedTuple):
    """The backend and the degree of parallelism of a study."""

    n_workers: int
    threads_per_task: int
    releases_gil: bool
    client: "Client | None" = None

    def map_unordered[Context, Task, Output](
        self, function: Callable[[Context, Task], Output], context: Context, tasks: Iterable[Task]
    ) -> Iterator[Output]:
        """Yield `function(context, task)` for each task, in completion order."""
        if self.client is not None:
            return map_on_cluster(self.client, function, context, tasks)
        if self.n_workers == 1:
            return (function(context, task) for task in tasks)
        prefer = "threads" if self.releases_gil else "processes"
        pool = joblib.Parallel(self.n_workers, prefer=prefer, batch_size=1, return_as="generator_unordered")
        outputs: Iterator[Output] = pool(joblib.delayed(function)(context, task) for task in tasks)
        return outputs


def create_executor(
    n_jobs: int | None, client: "Client | None", n_tasks: int, n_elements: int, releases_gil: bool
) -> TaskExecutor:
    """Parallelize across tasks, or within each task if there are too few tasks to use every core."""
    if client is not None:
        return TaskExecutor(1, 1, releases_gil, client)
    n_cores = resolve_thread_count(n_jobs)
    n_workers = min(n_cores, n_tasks, max(1, _MAX_RESIDENT_ELEMENTS // max(1, n_elements)))
    if releases_gil and (n_workers < n_cores or n_tasks < _MIN_TASKS_PER_CORE * n_cores):
        n_workers = 1
    return TaskExecutor(n_workers, n_cores // n_workers, releases_gil)
