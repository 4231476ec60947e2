"""Progress messages on standard error."""

import itertools
import sys
from collections.abc import Callable
from datetime import timedelta
from time import monotonic


class ProgressReporter:
    """Prints `template`, formatted with `done` and `total`, after every `step` items and after the last.

    A positive `min_interval` in seconds limits the message rate. It also adds an estimate of the remaining
    time, and omits the final message.
    """

    def __init__(self, template: str, *, step: int = 1, min_interval: float = 0) -> None:
        self._template, self._step, self._min_interval = template, step, min_interval
        self._last_report_time = monotonic()
        self._first_update: tuple[float, int] | None = None

    def report_progress(self, done: int, total: int) -> None:
        """Record that `done` of `total` items have finished."""
        if not done or (done % self._step and done < total):
            return
        message = "tanoak: " + self._template.format(done=done, total=total)
        if self._min_interval:
            now = monotonic()
            # The rate excludes the first update, which includes start-up time and resumed items.
            start_time, start_count = self._first_update = self._first_update or (now, done)
            if done >= total or now - self._last_report_time < self._min_interval:
                return
            self._last_report_time = now
            if done > start_count:
                remaining_seconds = (now - start_time) * (total - done) / (done - start_count)
                message += f", about {timedelta(seconds=round(remaining_seconds))} remaining"
        print(message, file=sys.stderr, flush=True)

    def make_increment_callback(self, initial_count: int, total: int) -> Callable[[int], None]:
        """Return a thread-safe callback that takes the number of newly finished items."""
        counter = itertools.count(initial_count + 1)

        def advance_counter(increment: int) -> None:
            for done in itertools.islice(counter, increment):
                self.report_progress(done, total)

        return advance_counter
