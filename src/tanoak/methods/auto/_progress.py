"""The progress output of an AutoForest fit."""

import sys
import time

from tanoak.estimators._growth import get_progress_callback


class SearchProgress:
    """Passes tree counts to `report_progress`, and with `verbose` prints each step to standard error."""

    def __init__(self, verbose: int) -> None:
        self.is_verbose, self._callback = bool(verbose), get_progress_callback()
        self._start_time = time.perf_counter()

    def add_trees(self, tree_count: int) -> None:
        """Record newly grown trees."""
        if self._callback is not None:
            self._callback(tree_count)

    def print_step(self, message: str) -> None:
        """Print `message` with the elapsed time."""
        if self.is_verbose:
            seconds = time.perf_counter() - self._start_time
            print(f"tanoak: [{seconds:.1f} s] {message}", file=sys.stderr, flush=True)
