"""The options of `tune`, `compare` and `sweep`, and their conversion to study arguments."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Group, Parameter

import tanoak.workflows as workflows
from tanoak._utils.atomic_write import check_writable
from tanoak.cli._options.common import COMMAND_LINE, connect_scheduler, validate_report_options
from tanoak.cli._options.forest import ForestOptions, format_flag, parse_count_or_fraction
from tanoak.cli._output.console import print_message
from tanoak.tables.options import ReadOptions
from tanoak.workflows._paths import validate_output_paths

if TYPE_CHECKING:
    from tanoak.studies import Splits
    from tanoak.studies._runner import StudyKwargs
    from tanoak.tables._dataset import TableDataset


@dataclass(frozen=True, kw_only=True)
class StudyOptions:
    """The validation scheme and the output files of a study.

    Parameters
    ----------
    split
        How to hold out rows. By default forward for rows in time order, grouped with --groups, stratified
        for classification and random for regression. oob uses out-of-bag scores instead.
    repeats
        The number of random splits; with --folds, the number of repetitions.
    folds
        Cross-validate with this many folds.
    test_size
        The fraction or number of rows that a split holds out. By default 0.2.
    test
        Fit on the whole table, and score on this file.
    seeds
        Fit on each split with this many random seeds.
    score
        The metric to rank by: accuracy (the default), error, precision, recall or f_score for classification;
        r2 (the default), error, rmse, mae or mape for regression; or the name of a scikit-learn scorer.
    table
        Write the table of results to this .csv, .tsv, .xlsx or .parquet file.
    report
        Write a report with charts to this .html file.
    title
        The heading of the report.
    metadata
        A table of column names with their descriptions and units, for the report.
    checkpoint
        Store every run in this file for later studies. An interrupted command resumes even without it.
    scheduler
        Run on the Dask cluster at this address, such as tcp://HOST:8786.
    """

    split: Literal["random", "stratified", "grouped", "forward", "oob"] | None = None
    repeats: int | None = None
    folds: int | None = None
    test_size: str | None = None
    test: Path | None = None
    seeds: int | None = None
    score: str | None = None
    table: Path | None = None
    report: Path | None = None
    title: str | None = None
    metadata: Path | None = None
    checkpoint: Path | None = None
    scheduler: str | None = None

    def validate_options(self, file: Path, read_options: ReadOptions, output: Path | None = None) -> None:
        """Reject conflicting options and invalid output paths before any computation."""
        from tanoak.tables._writers.dispatch import check_output_path

        outputs = [self.table, self.report, self.checkpoint, output]
        validate_output_paths(outputs, file, self.test, read_options.labels, self.metadata)
        validate_report_options(self.report, self.title, self.metadata)
        if self.table:
            check_output_path(self.table, 1, 1)
        for flag, is_set, incompatible in (
            ("--test", self.test, ("split", "repeats", "folds", "test_size")),
            ("--split oob", self.split == "oob", ("repeats", "folds", "test_size")),
            ("--folds", self.folds is not None, ("test_size",)),
        ):
            for name in incompatible:
                if is_set and (value := getattr(self, name)) is not None:
                    raise ValueError(f"{flag} cannot be combined with {format_flag(name)} {value}.")

    @contextlib.contextmanager
    def open_study(
        self, dataset: "TableDataset", forest: ForestOptions, read_options: ReadOptions
    ) -> Iterator["StudyKwargs"]:
        """Yield the study's keyword arguments. If the block fails, the same command resumes it."""
        test = workflows.load_test_dataset(dataset, self.test, read_options) if self.test else None
        if self.split == "grouped" and dataset.groups is None:
            raise ValueError("--split grouped requires --groups COLUMN.")
        checkpoint = self.checkpoint or _get_temporary_checkpoint()
        with connect_scheduler(self.scheduler) as client:
            try:
                yield {
                    "cv": self._create_cv(),
                    "test": (test.X, test.y) if test else None,
                    "seeds": self.seeds,
                    "scoring": self.score,
                    "random_state": forest.seed,
                    "n_jobs": forest.threads,
                    "client": client,
                    "checkpoint": checkpoint,
                }
            except KeyboardInterrupt:
                if checkpoint:
                    print_message("Completed runs are saved. Run the same command again to resume.")
                raise
        if checkpoint and not self.checkpoint:
            checkpoint.unlink(missing_ok=True)

    def _create_cv(self) -> "Splits | Literal['oob'] | None":
        from tanoak.studies import Splits

        if self.split == "oob":
            return self.split
        if (self.split, self.repeats, self.folds, self.test_size) == (None, None, None, None):
            return None
        test_size = Splits.test_size if self.test_size is None else parse_count_or_fraction(self.test_size)
        if not isinstance(test_size, int | float):
            raise ValueError(f"--test-size {self.test_size} must be a count or a fraction.")
        repeats = 1 if self.repeats is None and self.seeds not in (None, 1) else self.repeats
        return Splits(self.split or "auto", repeats=repeats, folds=self.folds, test_size=test_size)


StudyGroup = Annotated[StudyOptions, Parameter(name="*", group=Group("Study", sort_key=0))]


def _get_temporary_checkpoint() -> Path | None:
    """Return a cache path that is unique to this command line, or None if the cache is not writable."""
    from tanoak._jit.cache import get_cache_directory
    from tanoak.studies._fingerprint import compute_fingerprint

    path = (
        get_cache_directory()
        / "studies"
        / f"{compute_fingerprint(str(Path.cwd()), COMMAND_LINE.get())}.jsonl"
    )
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        check_writable(path)
        return path
    return None
