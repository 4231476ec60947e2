"""The reports of survival, causal and isolation forests."""

from collections.abc import Mapping, Sequence

import numpy as np

from tanoak.analysis import DataCheck
from tanoak.analysis._explained_model import ExplainedModel
from tanoak.analysis.anomalies import AnomalySummary
from tanoak.analysis.effect_summary import CausalSummary
from tanoak.analysis.result import argsort_descending
from tanoak.analysis.survival_summary import SurvivalSummary
from tanoak.estimators._ensemble import BaseTreeEnsemble
from tanoak.report._blocks import Section
from tanoak.report._column_labels import MetadataLike, create_column_labels
from tanoak.report._context import encode_table
from tanoak.report._row_labels import read_row_labels
from tanoak.report._sections.anomalies import add_anomaly_sections
from tanoak.report._sections.data import build_data_section
from tanoak.report._sections.data_check import add_data_check_section
from tanoak.report._sections.dependence import MAX_DEPENDENCE_PLOTS, build_dependence_section
from tanoak.report._sections.effects import add_effect_sections, build_overlap_section
from tanoak.report._sections.importance import Ranking, rank_by_shap, summarize_importances
from tanoak.report._sections.survival import add_survival_section
from tanoak.report.models import create_report
from tanoak.report.page import Report
from tanoak.tables._dataset import TableDataset
from tanoak.tables._schema.codings import describe_question


def build_family_report(
    model: BaseTreeEnsemble,
    summary: SurvivalSummary | CausalSummary | AnomalySummary,
    dataset: TableDataset,
    *,
    importances: Mapping[str, float],
    notes: Sequence[str],
    data_check: DataCheck | None,
    title: str | None,
    metadata: MetadataLike | None,
) -> Report:
    """Report `summary`, which is of the rows of `dataset`. `importances` are a survival forest's, if any."""
    config, target = dataset.read_config, dataset.read_config.target or ""
    rows = read_row_labels(dataset)
    columns = create_column_labels(
        model.schema_, target, metadata, dataset.file.metadata, time=rows.axis.name
    )
    report = create_report(model, len(model.forest_), "", dataset.file.name, columns)
    if question := describe_question(config.to_json()):
        report.summary.append(question.replace("Task:", "The model estimates", 1))
    if isinstance(summary, SurvivalSummary):
        default_title = f"Survival in {dataset.file.name}"
        add_survival_section(report, summary, target)
        _add_feature_sections(report, model, dataset, importances, "risk")
    elif isinstance(summary, CausalSummary):
        assert dataset.treatment is not None
        treatment = columns.describe_column(config.treatment or "")
        default_title = f"Effect of {treatment} on {columns.describe_column(target)}"
        # The effect on a labeled outcome is a probability, which has no unit.
        outcome = "" if config.codings.get("target") else target
        add_effect_sections(report, summary, outcome, rows)
        _add_feature_sections(report, model, dataset, {}, columns.append_unit("effect", outcome))
        report.sections.append(build_overlap_section(summary, dataset.treatment))
    else:
        default_title = f"Anomalies in {dataset.file.name}"
        add_anomaly_sections(report, summary, rows)
    report.title = title or default_title
    encoded = encode_table(dataset.X, model.schema_)
    report.sections.append(build_data_section(encoded, dataset.y, False, target, notes, columns))
    if data_check is not None:
        add_data_check_section(report, data_check)
    return report


def _add_feature_sections(
    report: Report, model: BaseTreeEnsemble, dataset: TableDataset, permuted: Mapping[str, float], output: str
) -> None:
    """Add the `permuted` importances, or else mean absolute SHAP values, and the dependence of `output`."""
    explained = ExplainedModel.from_encoded_rows(model, dataset.X)
    if permuted:
        names, values = list(permuted), np.array(list(permuted.values()))
        description = "The loss of out-of-bag concordance when a feature is shuffled."
        ranking = Ranking(values, [f"{value:.3g}" for value in values], description, [])
    else:
        names, ranking = explained.names, rank_by_shap(explained)
    bars = summarize_importances(report, names, ranking.values, ranking.labels)
    report.sections.append(Section("Feature importance", ranking.description, [bars], ranking.notes))
    top_indices = argsort_descending(ranking.values)[:MAX_DEPENDENCE_PLOTS]
    indices = [explained.names.index(names[index]) for index in top_indices if ranking.values[index] > 0]
    report.sections += filter(None, [build_dependence_section(explained, indices, report.columns, output)])
