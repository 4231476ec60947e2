"""`tanoak cluster`."""

from pathlib import Path

import tanoak.workflows as workflows
from tanoak._utils.text import format_count
from tanoak.cli._options import common
from tanoak.cli._output.console import format_field, format_table, format_written_paths, print_result
from tanoak.cli._output.plots import save_plots, validate_plot_path
from tanoak.tables.options import ColumnRoles, ReadOptions
from tanoak.workflows._paths import validate_output_paths


def run_cluster(
    file: common.TableArgument,
    /,
    *,
    output: common.OutputPath,
    clusters: int | None = None,
    outliers: common.Flag = False,
    plot: Path | None = None,
    save: Path | None = None,
    trees: int = 200,
    seed: int = 0,
    threads: common.ThreadCount = None,
    raw_text: common.RawTextFlag = False,
    columns: common.FeatureGroup = common.FeatureOptions(),
    read_options: common.ReadGroup = ReadOptions(),
    as_json: common.JsonFlag = False,
) -> None:
    """Cluster the rows of a table without a target, and write them with their cluster labels.

    For example:

        tanoak cluster wine.csv --drop cultivar --output clusters.csv
        tanoak cluster customers.xlsx --clusters 4 --outliers --plot map.png -o clusters.xlsx

    Parameters
    ----------
    output
        The output file: .csv, .tsv, .xlsx or .parquet.
    clusters
        The number of clusters. By default, the number from 2 to 10 that best separates the rows.
    outliers
        Also write each row's outlier score within its cluster. Check the rows that score above 10.
    plot
        Plot the proximity map to this .png, .svg or .pdf file.
    save
        Save the model to this file, so that 'tanoak predict' can assign new rows to the clusters.
    trees
        The number of trees.
    seed
        The random seed. The same seed and table give the same clusters.
    """
    from tanoak.analysis import UnsupervisedForest
    from tanoak.persist import save as save_model

    validate_output_paths([output, plot, save], file, read_options.labels)
    validate_plot_path(plot)
    if clusters is not None and clusters < 1:
        raise ValueError(f"--clusters {clusters} must be at least 1.")
    model = UnsupervisedForest(clusters or "auto", n_estimators=trees, random_state=seed, n_jobs=threads)
    result = workflows.cluster_file(
        model,
        file,
        output,
        outliers=outliers,
        compute_map=bool(plot),
        raw_text=raw_text,
        columns=ColumnRoles(**vars(columns)),
        read_options=read_options,
    )
    if save:
        save_model(model, save)
    if plot and result.map:
        save_plots(plot, [result.map])
    rows = []
    for summary in result.clusters:
        typical = ", ".join(f"{name} {format_field(value)}" for name, value in summary["typical"].items())
        rows.append((summary["cluster"], summary["rows"], typical))
    row_count = len(model.labels_)
    lines = [
        f"Assigned {format_count(row_count, 'row')} of {result.source} "
        f"to {format_count(len(rows), 'cluster')}.",
        "",
        *format_table(rows, ("cluster", "rows", "median or mode of the most distinctive features")),
        "",
        *format_written_paths(output, plot, save),
    ]
    data = {"output": output, "rows": row_count, "clusters": result.clusters, "oob_score": model.oob_score_}
    print_result(data, lines, as_json, result.notes)
