"""Track which runs of a study are pending, finished or restored from a checkpoint."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from tanoak._utils.arrays import Floats
from tanoak._utils.progress import ProgressReporter
from tanoak._utils.typing import PathLike
from tanoak.studies._candidates import StudyCandidate
from tanoak.studies._checkpoint import CheckpointFile, compute_context_key, compute_split_key
from tanoak.studies._fingerprint import compute_fingerprint
from tanoak.studies._fitting import CachedSplit, FitTask, StudyContext, TaskScores

_PROGRESS_INTERVAL_SECONDS = 10


class RunTracker:
    """Generates the pending tasks and collects all scores. A run is one split with one seed."""

    def __init__(
        self,
        candidates: Sequence[StudyCandidate],
        context: StudyContext,
        n_splits: int,
        n_seeds: int,
        checkpoint: PathLike | None,
        progress: bool | Callable[[int, int], None],
    ) -> None:
        self._candidates, self._n_seeds = candidates, n_seeds
        self._shape = len(candidates), n_splits * n_seeds
        self._scores: TaskScores = {}
        self._run_keys: dict[int, str] = {}
        self.test_train_ratios: list[float] = []
        self.n_resumed, self.n_runs = 0, math.prod(self._shape)
        # Candidates that share ranks are adjacent, because a split caches only its latest ranks.
        self._growth_groups = defaultdict[str, list[int]](list)
        for index in sorted(range(len(candidates)), key=lambda index: candidates[index].ranking_key):
            self._growth_groups[candidates[index].growth_key].append(index)
        self.n_tasks = len(self._growth_groups) * self._shape[1]
        reporter = ProgressReporter(
            "{done:,} of {total:,} runs done", min_interval=_PROGRESS_INTERVAL_SECONDS
        )
        self._callback = progress if callable(progress) else reporter.report_progress if progress else None
        self._checkpoint = None if checkpoint is None else CheckpointFile(checkpoint)
        self._context_key = "" if checkpoint is None else compute_context_key(context, candidates)
        self._report_progress()

    def generate_tasks(self, splits: Iterable[CachedSplit], n_threads: int) -> Iterator[FitTask]:
        """Yield the tasks whose scores are not in the checkpoint."""
        for split in splits:
            split_key = compute_split_key(split) if self._checkpoint else ""
            if split.test is not None:
                self.test_train_ratios.append(len(split.test) / len(split.train))
            for seed_index in range(self._n_seeds):
                run_index = split.index * self._n_seeds + seed_index
                self._run_keys[run_index] = f"{self._context_key} {split_key} {seed_index} {run_index}"
                for group in self._growth_groups.values():
                    pending = {i: self._candidates[i] for i in group if not self._restore_run(i, run_index)}
                    if pending:
                        yield FitTask(pending, split, run_index, seed_index, n_threads)

    def record_scores(self, scores: TaskScores) -> None:
        """Store the scores of a finished task."""
        if self._checkpoint:
            self._checkpoint.append_scores(
                {self._compute_key(*indices): scores[indices] for indices in scores}
            )
        self._scores.update(scores)
        self._report_progress()

    def collect_scores(self) -> dict[str, Floats]:
        """Return an array of shape (n_candidates, n_runs) per metric, with NaN for missing scores."""
        arrays = defaultdict[str, Floats](lambda: np.full(self._shape, np.nan))
        for indices in sorted(self._scores):
            for name, value in self._scores[indices].items():
                arrays[name][indices] = value
        return dict(arrays)

    def _report_progress(self) -> None:
        if self._callback is not None:
            self._callback(len(self._scores), self.n_runs)

    def _compute_key(self, candidate_index: int, run_index: int) -> str:
        return compute_fingerprint(self._run_keys[run_index], self._candidates[candidate_index].fingerprint)

    def _restore_run(self, candidate_index: int, run_index: int) -> bool:
        scores = self._checkpoint and self._checkpoint.scores.get(
            self._compute_key(candidate_index, run_index)
        )
        if scores:
            self._scores[candidate_index, run_index] = scores
            self.n_resumed += 1
        return bool(scores)
