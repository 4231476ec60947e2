"""Fit, score and check a Parquet directory that exceeds a worker's memory."""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from sklearn.base import clone

from tanoak._evaluation.duplicates import DuplicateRows
from tanoak._evaluation.metrics import compute_baseline_metrics
from tanoak._evaluation.plan import describe_repeat_count
from tanoak._evaluation.stored import ScoreMethod, StoredEvaluation
from tanoak._utils.dask_tasks import map_on_cluster, submit_value
from tanoak.analysis.conformal import store_oob_scores
from tanoak.analysis.data_check import DataCheck, describe_repeats, find_rare_classes
from tanoak.distributed._schema import summarize_table
from tanoak.distributed._shuffled_fit import ShuffledFitResult, fit_shuffled
from tanoak.estimators._fitting import validate_model_parameters
from tanoak.estimators._parameters import keeps_category_order
from tanoak.estimators._prediction import apply_calibrators
from tanoak.tables.encoding import learn_schema
from tanoak.tables.options import ReadOptions
from tanoak.workflows._estimators import store_read_config
from tanoak.workflows._importance import rank_features
from tanoak.workflows._parquet_chunks import (
    HOLDOUT_PERIOD,
    ChunkPreparer,
    IndexedChunk,
)
from tanoak.workflows.data_check import check_dataset
from tanoak.workflows.datasets import plan_dataset
from tanoak.workflows.fitting import (
    FitResult,
    calibrate_on_held_out_rows,
    score_oob_outputs,
    store_scores,
)
from tanoak.workflows.progress import track_progress

if TYPE_CHECKING:
    from distributed import Client

    from tanoak._evaluation.metrics import MetricReport
    from tanoak._utils.arrays import Array
    from tanoak.estimators import BaseForest
    from tanoak.tables._dataset import TableDataset

_TRAINING_FRACTION = 1 - 1 / HOLDOUT_PERIOD
#: A sample cannot count these, so the fit does.
_COUNTED_FINDINGS = ("repeated_rows", "rare_class")


def create_preparer(
    model: BaseForest, sample: TableDataset, options: ReadOptions, row_count: int
) -> ChunkPreparer:
    """Return the preparer that repeats on every chunk what loading decided for `sample`."""
    schema = learn_schema(sample.X, model.categorical_features, keep_order=keeps_category_order(vars(model)))
    schema = replace(schema, read_config=sample.read_config.to_json())
    classes = np.unique(sample.y).tolist() if sample.task == "classification" else []
    preparer = ChunkPreparer(schema, classes, sample.y.dtype, options)
    if sample.times is None:
        return preparer
    if sample.read_config.time is None:
        return replace(preparer, cutoff=_TRAINING_FRACTION * row_count)
    return replace(
        preparer, cutoff=np.nanquantile(preparer.compute_times(sample.raw_table, 0), _TRAINING_FRACTION)
    )


@dataclass(frozen=True)
class DirectoryFitter:
    """Fits and scores a forest on chunks that only the workers read."""

    client: Client
    chunks: list[IndexedChunk]
    preparer: ChunkPreparer
    sample_rows: int | None
    #: The fraction of the table that this process can hold.
    sample_rate: float

    def fit_and_check(self, model: BaseForest, sample: TableDataset) -> tuple[FitResult, int, DataCheck]:
        """Fit `model` in place. Return its scores, the row count and the data check."""
        validate_model_parameters(model.set_params(oob_score=model.oob_score or model.bootstrap))
        fit, class_counts = self._fit_forest(model, "Growing trees", omits_holdout=False)
        plan, oob_scores = plan_dataset(sample), None
        duplicates = DuplicateRows(fit.copy_count, fit.copy_count > 0, None)
        evaluation = StoredEvaluation(plan=plan.kind, reason=plan.reason)
        if fit.copy_count and plan.kind in ("independent", "repeated"):
            reason, is_grouped = describe_repeat_count(fit.copy_count), fit.groups_copies
            evaluation = StoredEvaluation(plan="repeated", reason=reason, groups_copies=is_grouped)
        # Out of bag, a row's group is in the bag.
        if (scored := fit.scoring_sample) and sample.groups is None:
            y = model.classes_[scored.y[:, 0]] if model.schema_.classes else scored.y[:, 0]
            oob_scores = score_oob_outputs(model, y, scored.calibrated_means, None)
            store_oob_scores(model, apply_calibrators(model, scored.means), scored.y, None)
        row_count, scores = int(class_counts.sum()), None
        if sample.times is not None or sample.groups is not None:
            scores = self._validate_on_holdout(model, sample, row_count)
        forward_scores = None if sample.times is None else scores
        method: ScoreMethod = "forward" if forward_scores else "validation" if scores else "out_of_bag"
        evaluation = store_scores(model, evaluation, method, scores or oob_scores)

        findings = [item for item in check_dataset(sample).findings if item.kind not in _COUNTED_FINDINGS]
        findings += describe_repeats(duplicates)
        if classes := model.schema_.classes:
            findings += find_rare_classes(str(sample.read_config.target), list(classes[0]), class_counts)
        importances = rank_features(model, sample, plan)
        result = FitResult(model, forward_scores, oob_scores, None, importances, evaluation)
        return result, row_count, DataCheck(findings)

    def _fit_forest(
        self, model: BaseForest, label: str, omits_holdout: bool
    ) -> tuple[ShuffledFitResult, Array]:
        """Return the result of the fit, and the row count of each class or of the table."""
        import dask

        preparer, columns = submit_value(self.client, self.preparer), self.preparer.schema.columns
        read_partition = dask.delayed(ChunkPreparer.read_partition)
        partitions = [
            read_partition(preparer, omits_holdout, dask.delayed(chunk, traverse=False))
            for chunk in self.chunks
        ]
        nominal_indices = [index for index, column in enumerate(columns) if column.is_nominal]
        with track_progress("Reading the rows"):
            scanner = clone(model).set_params(categorical_features=nominal_indices)
            summary = summarize_table(self.client, partitions, scanner)
        # Prepared rows lose the order of categories, but they have the categories that the sample lacks.
        pairs = zip(columns, summary.schema.columns, strict=True)
        merged = [scanned if sampled.is_nominal else sampled for sampled, scanned in pairs]
        summary = summary._replace(schema=replace(summary.schema, columns=merged))
        with track_progress(label, model.n_estimators) as advance:
            fit = fit_shuffled(self.client, model, partitions, summary, self.sample_rows, None, advance)
        store_read_config(model, self.preparer.config)
        targets = summary.targets
        counts = (
            np.bincount(targets.y[:, 0], targets.row_counts) if summary.schema.classes else targets.row_counts
        )
        return fit, counts.astype(np.int64)

    def _validate_on_holdout(
        self, model: BaseForest, sample: TableDataset, row_count: int
    ) -> MetricReport | None:
        """Fit a clone without the latest rows or some groups, and score and calibrate `model` on those."""
        rate = self.sample_rate * HOLDOUT_PERIOD
        sample_rows = partial(self.preparer.sample_held_out_rows, rate)
        table = pa.concat_tables(map_on_cluster(self.client, operator.call, sample_rows, self.chunks))
        if self.preparer.cutoff is not None:
            table = table.take(self.preparer.compute_times(table, 0).argsort(stable=True))
        test = self.preparer.prepare_rows(sample.file.name, table)
        is_held_out = (
            self.preparer.mark_held_out_rows(sample.raw_table, 0)
            if sample.times is None
            else sample.times >= np.nanquantile(sample.times, _TRAINING_FRACTION)
        )
        if test is None or is_held_out.all():
            sample.diagnostics.add_message(
                "There are too few timestamps or groups to hold some out for a score"
            )
            return None
        earlier_model = clone(model).set_params(oob_score=False)
        if "calibrate" in vars(model):
            earlier_model.set_params(calibrate=False)
        counts = self._fit_forest(
            earlier_model, "Growing trees without the held-out rows", omits_holdout=True
        )[1]
        scores = calibrate_on_held_out_rows(model, earlier_model, test, row_count)
        baseline = compute_baseline_metrics(sample.y[~is_held_out], test.y, getattr(model, "classes_", None))
        return scores | {
            "fitted_rows": int(counts.sum()),
            "time": sample.read_config.time,
            "baseline": baseline,
        }
