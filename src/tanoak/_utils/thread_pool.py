"""Run kernels on threads.

Starting a thread takes as long as a small prediction, so idle threads are reused. Each call acquires its
threads exclusively, which makes nested and concurrent calls safe. A forked child starts with none.
"""

import atexit
import functools
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from weakref import WeakSet

import joblib
from joblib.parallel import get_active_backend

_count_cpus = functools.cache(joblib.cpu_count)


def resolve_thread_count(n_jobs: int | None) -> int:
    """Resolve scikit-learn's `n_jobs`.

    None means the `n_jobs` of `joblib.parallel_config`, or else the number of cores assigned to this process.
    """
    if n_jobs is not None:
        return n_jobs if n_jobs > 0 else max(1, int(_count_cpus()) + 1 + n_jobs)
    backend, configured_n_jobs = get_active_backend()
    if configured_n_jobs is not None:
        return resolve_thread_count(configured_n_jobs)
    # joblib and Dask assign cores to a worker process through this variable.
    thread_limit = os.environ.get("OMP_NUM_THREADS", "")
    if thread_limit.isdecimal():
        return max(1, min(int(thread_limit), int(_count_cpus())))
    return 1 if backend.nesting_level else int(_count_cpus())


class _WorkerThread(threading.Thread):
    """Runs tasks in order. `ThreadPoolExecutor` rejects tasks once the main thread has returned."""

    def __init__(self) -> None:
        # As a daemon, an idle thread does not block the exit.
        super().__init__(name="tanoak", daemon=True)
        self._tasks: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._submitted_count = self._finished_count = 0

    @property
    def is_idle(self) -> bool:
        return self._finished_count == self._submitted_count

    def submit_task(self, task: Callable[[], None]) -> None:
        self._submitted_count += 1
        self._tasks.put(task)

    def stop(self) -> None:
        """Stop the thread after its submitted tasks, without waiting for it."""
        _stopping_threads.add(self)
        self._tasks.put(None)

    def run(self) -> None:
        while (task := self._tasks.get()) is not None:
            # A task reports its error through a future.
            with suppress(BaseException):
                task()
            # An idle thread must not keep the task's arrays alive.
            del task
            self._finished_count += 1


_idle_threads: list[_WorkerThread] = []
_stopping_threads: WeakSet[_WorkerThread] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_threads.clear)


@atexit.register
def _join_stopping_threads() -> None:
    """Wait for interrupted kernels, whose code and arrays the interpreter is about to free."""
    for thread in list(_stopping_threads):
        thread.join()


class _WorkerPool[Item, Result]:
    """The threads that one call has acquired, and its queue of items."""

    def __init__(self, function: Callable[[Item], Result], max_threads: int) -> None:
        self._function, self._max_threads = function, max_threads
        self._pending_items: deque[tuple[Item, Future[Result]]] = deque()
        #: Ordered by the time of their latest task, oldest first.
        self.threads: list[_WorkerThread] = []

    def submit_item(self, item: Item) -> Future[Result]:
        """Queue `item`, and schedule a thread, if there is one, to drain the queue."""
        future: Future[Result] = Future()
        self._pending_items.append((item, future))
        if len(self.threads) < self._max_threads and not any(thread.is_idle for thread in self.threads):
            # No thread can start at shutdown or at the system's thread limit. The caller then runs the items.
            with suppress(RuntimeError):
                self.threads.append(_acquire_thread())
        if self.threads:
            thread = next((thread for thread in self.threads if thread.is_idle), self.threads[0])
            self.threads.remove(thread)
            self.threads.append(thread)
            thread.submit_task(self._drain_queue)
        return future

    def run_next_item(self) -> bool:
        """Run the first pending item, or return False if there is none."""
        try:
            item, future = self._pending_items.popleft()
        except IndexError:
            return False
        try:
            future.set_result(self._function(item))
        except BaseException as error:
            future.set_exception(error)
            raise
        return True

    def release_threads(self, is_done: bool) -> None:
        """Make the threads reusable, or stop them without waiting if they may be busy, as after Ctrl-C."""
        self._pending_items.clear()
        for thread in self.threads:
            if is_done:
                _idle_threads.append(thread)
            else:
                thread.stop()

    def _drain_queue(self) -> None:
        while self.run_next_item():
            pass


def _acquire_thread() -> _WorkerThread:
    try:
        return _idle_threads.pop()
    except IndexError:
        thread = _WorkerThread()
        thread.start()
        return thread


def map_ordered[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: int, interruptible: bool = False
) -> Iterator[Result]:
    """Yield `function(item)` for each item in order, holding only a few results at a time.

    A kernel cannot be interrupted. With `interruptible`, the caller only waits, and so handles Ctrl-C.
    """
    # During finalization no other thread can take the GIL.
    if (threads == 1 and not interruptible) or sys.is_finalizing():
        yield from map(function, items)
        return
    pool = _WorkerPool(function, threads if interruptible else threads - 1)
    futures: deque[Future[Result]] = deque()

    def get_next_result() -> Result:
        # The calling thread needs no wake-up, so it runs any item that no worker has started.
        while not ((interruptible and pool.threads) or futures[0].done()) and pool.run_next_item():
            pass
        while not futures[0].done():
            # On Windows, Ctrl-C does not end a wait that has no timeout.
            with suppress(TimeoutError):
                futures[0].exception(timeout=0.2)
        return futures.popleft().result()

    try:
        for item in items:
            futures.append(pool.submit_item(item))
            if len(futures) > 3 * threads:
                yield get_next_result()
        while futures:
            yield get_next_result()
    finally:
        pool.release_threads(is_done=not futures)


def run_for_each[Item](function: Callable[[Item], object], items: Iterable[Item], threads: int) -> None:
    """Call `function` on each item, and return when all are done."""
    deque(map_ordered(function, items, threads), maxlen=0)


def split_range(total: int, size: int) -> list[slice]:
    """Split `range(total)` into consecutive slices of at most `size` elements."""
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]
