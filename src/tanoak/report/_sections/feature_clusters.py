"""The figures of KM-FCM-RF (Luo and Peng 2022): the clusters, their selection and the final order."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from tanoak._utils.text import format_count
from tanoak.analysis.result import add_legend, argsort_descending
from tanoak.features import FeatureClusterSelector
from tanoak.report._blocks import Section, TableBlock
from tanoak.report._charts import COLORS, render_chart
from tanoak.report._formatting import format_value
from tanoak.tables._diagnostics import format_list

_METHOD_NAMES = {"kmeans": "K-means", "fuzzy": "fuzzy C-means"}
_MAX_TABLE_ROWS = 200


def build_feature_cluster_section(selector: FeatureClusterSelector) -> Section:
    """Describe the clustering that was chosen, and the features that were selected from it."""
    names, clusters, order = selector.schema_.names, selector.clusters_, selector.order_
    cluster_count = int(clusters.max()) + 1
    if best := selector.clustering_:
        description = (
            f"The features form {format_count(cluster_count, 'cluster')}, by {_METHOD_NAMES[best.method]}. "
            f"That clustering has the lowest Davies-Bouldin index: {format_value(best.davies_bouldin)}."
        )
    else:
        description = "The features form a single cluster."
    description += (
        f" The method selected {len(order):,} of {len(names):,} features by relevance, which is the absolute "
        "correlation with the target. The final order takes the most important remaining feature "
        "of each cluster in turn."
    )
    cluster_rows = []
    for cluster in range(cluster_count):
        members = np.flatnonzero(clusters == cluster)
        listed = format_list(
            names[index] for index in members[argsort_descending(selector.relevance_[members])]
        )
        cluster_rows.append((cluster + 1, len(members), selector.support_[members].sum(), listed))
    order_rows = [
        (rank, names[i], clusters[i] + 1 or None, selector.relevance_[i], selector.importances_[i])
        for rank, i in enumerate(order[:_MAX_TABLE_ROWS], start=1)
    ]
    charts = [render_chart("Relevance by cluster", lambda ax: _draw_clusters(ax, selector))]
    if best:
        charts.append(render_chart("Davies-Bouldin index", lambda ax: _draw_candidates(ax, selector)))
    tables = [
        TableBlock(
            "Clusters", ("cluster", "features", "selected", "members, by relevance"), cluster_rows, 10
        ),
        TableBlock("Final order", ("rank", "feature", "cluster", "relevance", "importance"), order_rows, 10),
    ]
    notes = []
    if constant_count := int(np.count_nonzero(clusters < 0)):
        notes.append(f"The clusters omit {format_count(constant_count, 'constant feature')}.")
    if any(math.isinf(candidate.davies_bouldin) for candidate in selector.candidates_):
        notes.append("A clustering whose centers coincided has no index, and is not plotted.")
    if len(order) > len(order_rows):
        notes.append(f"The final order lists the first {len(order_rows):,} of {len(order):,} features.")
    return Section("Feature clusters", description, [*charts, *tables], notes)


def _draw_clusters(ax: Axes, selector: FeatureClusterSelector) -> None:
    # A fixed jitter separates features of equal relevance.
    x = selector.clusters_ + 1 + np.random.default_rng(0).uniform(-0.25, 0.25, len(selector.clusters_))
    is_clustered, size = selector.clusters_ >= 0, 14 if len(x) < 500 else 4
    handles = [
        ax.scatter(
            x[mask & is_clustered], selector.relevance_[mask & is_clustered], size, color, linewidths=0
        )
        for mask, color in ((~selector.support_, "#b4bcb7"), (selector.support_, COLORS[0]))
    ]
    add_legend(ax, handles, ["not selected", "selected"])
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    ax.set(xlabel="cluster", ylabel="relevance", xlim=(0.5, max(selector.clusters_.max(), 0) + 1.5))


def _draw_candidates(ax: Axes, selector: FeatureClusterSelector) -> None:
    handles, labels = [], []
    scored = [candidate for candidate in selector.candidates_ if math.isfinite(candidate.davies_bouldin)]
    for (method, label), style in zip(_METHOD_NAMES.items(), ("o-", "x--"), strict=True):
        if points := sorted(
            (each.n_clusters, each.davies_bouldin) for each in scored if each.method == method
        ):
            handles += ax.plot(*zip(*points, strict=True), style, linewidth=1, markersize=4)
            labels.append(label)
    if best := selector.clustering_:
        handles += ax.plot(best.n_clusters, best.davies_bouldin, "ko", fillstyle="none", markersize=11)
    add_legend(ax, handles, [*labels, "chosen"])
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    ax.set(xlabel="clusters", ylabel="index (lower is better)")
