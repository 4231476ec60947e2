"""The sections that show what a published method chose while it was fitted."""

import copy

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from sklearn.base import BaseEstimator, is_classifier

from tanoak._evaluation.model_steps import list_steps
from tanoak._model.schema import Column, Schema
from tanoak._utils.text import format_count
from tanoak.estimators._rounding import describe_rounding
from tanoak.features import FeatureClusterSelector, OOBFeatureEliminator, PrincipalComponents
from tanoak.report._blocks import Section, TableBlock
from tanoak.report._charts import render_chart
from tanoak.report._column_labels import ColumnLabels
from tanoak.report._formatting import format_percent
from tanoak.report._sections.elimination import build_elimination_section
from tanoak.report._sections.feature_clusters import build_feature_cluster_section

_MAX_TABLE_ROWS = 200


def build_method_sections(model: BaseEstimator, columns: ColumnLabels) -> list[Section]:
    """Return a section for each feature selector and PCA in `model`, and one for ID3's rounding."""
    sections, steps = [], list_steps(model)
    for step in (getattr(step, "step_", step) for step in steps):
        if isinstance(step, OOBFeatureEliminator):
            sections.append(build_elimination_section(_rename_features(step, columns), is_classifier(model)))
        elif isinstance(step, FeatureClusterSelector):
            sections.append(build_feature_cluster_section(_rename_features(step, columns)))
        elif isinstance(step, PrincipalComponents):
            sections.append(_build_components_section(step))
    if rounding := list(describe_rounding(steps[-1]).items()):
        description = (
            f"ID3 gives each value a branch, so it rounded {len(rounding):,} of the features to the "
            "multiples of a step that suits their spread."
        )
        table = TableBlock("", ("feature", "step"), rounding[:_MAX_TABLE_ROWS], 10)
        notes = [f"The table lists the first {_MAX_TABLE_ROWS}."] * (len(rounding) > _MAX_TABLE_ROWS)
        sections.append(Section("Rounding", description, [table], notes))
    return sections


def _rename_features[Selector: BaseEstimator](selector: Selector, columns: ColumnLabels) -> Selector:
    """Return a shallow copy of `selector` whose features have their display names."""
    renamed, schema = copy.copy(selector), selector.schema_
    renamed.schema_ = Schema([Column(columns.get_name(name)) for name in schema.names], schema.has_names)
    return renamed


def _build_components_section(step: PrincipalComponents) -> Section:
    variances = np.cumsum(step.explained_variance_ratio_)

    def draw_variances(ax: Axes) -> None:
        ax.plot(np.arange(len(variances) + 1), 100 * np.append(0, variances), ".-")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.set(xlabel="components", ylabel="variance retained (%)", ylim=(0, 102))

    description = (
        f"The model projects {format_count(step.n_features_in_, 'feature')} on "
        f"{format_count(len(variances), 'component')}, with "
        f"{format_percent(min(round(variances[-1], 6), 1))} of the variance."
    )
    return Section("Principal components", description, [render_chart("", draw_variances, "wide")])
