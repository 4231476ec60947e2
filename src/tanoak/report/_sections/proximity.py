"""The section with the proximity map and the outliers."""

import numpy as np

from tanoak.analysis import outlier_scores, proximity_map
from tanoak.analysis._sampling_limits import sample_row_indices
from tanoak.analysis.result import argsort_descending
from tanoak.estimators import RandomForestClassifier, RandomForestRegressor
from tanoak.report._blocks import Section
from tanoak.report._charts import render_chart
from tanoak.report._column_labels import ColumnLabels
from tanoak.report._context import ForestContext
from tanoak.report._sections.rows import build_row_table

_MIN_ROWS, _MAX_ROWS = 10, 2000
_MAX_OUTLIERS = 10
#: Outlier scores cost the square of the tree count or of the row count, and more trees barely change them.
_MAX_TREES = 500


def build_proximity_section(context: ForestContext, columns: ColumnLabels) -> Section | None:
    """Plot the proximity map and list the rows with the highest outlier scores."""
    weights, is_classification = context.fit_params["sample_weight"], hasattr(context.forest, "classes_")
    weighted_rows = np.arange(len(context.y)) if weights is None else np.flatnonzero(np.asarray(weights))
    rows = weighted_rows[sample_row_indices(len(weighted_rows), _MAX_ROWS)]
    if len(rows) < _MIN_ROWS:
        return None
    forest, X, y = context.truncate_forest(_MAX_TREES).forest, context.select_rows(rows), context.y[rows]
    notes = [f"This section uses the first {_MAX_TREES} trees."] * (forest is not context.forest)
    is_sampled = len(rows) < len(weighted_rows)
    # Rows rarely share a leaf if they are a small sample, or if the trees are unpruned regression trees.
    if is_sampled or not (is_classification and context.oob_data):
        leaf_size = 1 if is_classification else max(3, len(rows) // 100)
        forest = (RandomForestClassifier if is_classification else RandomForestRegressor)(
            max_features="sqrt",
            min_samples_leaf=leaf_size,
            random_state=0,
            n_jobs=getattr(forest, "n_jobs", None),
        ).fit(X, y)
        sample = f"a random sample of {len(rows):,} of {len(weighted_rows):,}" if is_sampled else "these"
        constraint = f", with at least {leaf_size} rows per leaf" * (leaf_size > 1)
        notes = [f"This section uses a separate forest, fitted on {sample} rows{constraint}."]
    scores = outlier_scores(forest, X, y).scores
    top = argsort_descending(scores)[:_MAX_OUTLIERS]
    cells = [
        ("target", y[top].astype(str).tolist() if is_classification else y[top]),
        ("outlier score", scores[top]),
    ]
    blocks = (
        render_chart("Proximity map", proximity_map(forest, X, y).plot),
        build_row_table("Highest outlier scores", context.rows.take_rows(rows[top]), columns, cells),
    )
    neighbors = "rows of its own class, and may be mislabeled" if is_classification else "other rows"
    description = (
        "Rows are close on the map if they often reach the same leaves. An outlier rarely shares a leaf with "
        f"{neighbors}. Check the rows that score above 10."
    )
    return Section("Proximities and outliers", description, blocks, notes)
