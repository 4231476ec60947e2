"""`tanoak explain`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import tanoak.workflows as workflows
from tanoak._utils.text import format_count
from tanoak.cli._options import common
from tanoak.cli._output.console import format_table, format_written_paths, print_result
from tanoak.cli._output.metrics import format_evaluation
from tanoak.cli._output.plots import save_plots, validate_plot_path
from tanoak.tables.options import ReadOptions
from tanoak.workflows._paths import validate_output_paths

if TYPE_CHECKING:
    from tanoak.analysis import Result

_MAX_COLUMNS = 8


def run_explain(
    model: common.ModelArgument,
    file: common.TableArgument,
    /,
    *,
    output: common.OutputPath | None = None,
    feature: common.StringList = (),
    plot: Path | None = None,
    top: int = 15,
    target: str | None = None,
    scoring: str | None = None,
    raw_text: common.RawTextFlag = False,
    threads: common.ThreadCount = None,
    read_options: common.ReadGroup = ReadOptions(),
    as_json: common.JsonFlag = False,
) -> None:
    """Compute feature importances, partial dependence and per-row SHAP values.

    On the training file of a forest, this computes out-of-bag permutation importance and the error by number
    of trees. Otherwise it ranks the columns by their SHAP values, and on labeled held-out rows also by
    permutation importance. The model may be a forest, a method, a pipeline or a search.

    For example:

        tanoak explain wine.tanoak wine.csv
        tanoak explain wine.tanoak wine.csv --feature proline --plot proline.png
        tanoak explain wine.tanoak new_wines.csv --output shap.xlsx

    Parameters
    ----------
    output
        Write each row's SHAP values to this .csv, .tsv, .xlsx or .parquet file. With the base value, they
        sum to the prediction, or to the probability of the predicted class.
    feature
        Show the partial dependence of the prediction on this feature. Can be repeated.
    plot
        Plot the results to this .png, .svg or .pdf file.
    top
        The number of features to list. --json lists all of them.
    target
        The column with the true values, for a model that was fitted in Python.
    scoring
        Measure permutation importance with this scikit-learn scorer, such as roc_auc or neg_log_loss. On its
        training file, a model without out-of-bag rows is refitted on up to five folds.
    """
    from tanoak._evaluation.stored import get_stored_evaluation

    validate_output_paths([output, plot], file, model, read_options.labels)
    validate_plot_path(plot)
    if top < 1:
        raise ValueError(f"--top {top} must be at least 1.")
    estimator = common.load_model(model, threads)
    explanation = workflows.explain_file(
        estimator,
        file,
        output,
        features=feature,
        target=target,
        scoring=scoring,
        raw_text=raw_text,
        read_options=read_options,
    )
    results = [*explanation.results.values(), *explanation.dependence.values()]
    if plot:
        save_plots(plot, results)
    lines = [
        f"Explained {model.name} on {format_count(explanation.row_count, 'row')} of {explanation.source}."
    ]
    stored = get_stored_evaluation(estimator)
    evaluation = asdict(stored) if stored else None
    if evaluation and evaluation["scores"]:
        lines += ["", *format_evaluation(evaluation)]
    for result in results:
        lines += ["", result.title, *_format_result(result, top)]
    lines += [f"\n{line}" for line in format_written_paths(output, plot)]
    data = {
        "rows": explanation.row_count,
        "output": output,
        "evaluation": evaluation,
        **{name: result.table() for name, result in explanation.results.items()},
        "dependence": {name: curve.table() for name, curve in explanation.dependence.items()},
    }
    print_result(data, lines, as_json, explanation.notes)


def _format_result(result: "Result", max_rows: int) -> list[str]:
    from tanoak.analysis import ErrorCurve, PartialDependence

    columns = dict(list(result.table().items())[:_MAX_COLUMNS])
    rows = list(zip(*(values.tolist() for values in columns.values()), strict=True))
    if isinstance(result, ErrorCurve):
        tree_counts = sorted({max(1, len(rows) * percent // 100) for percent in (10, 20, 50, 80, 100)})
        rows = [rows[count - 1] for count in tree_counts]
    elif not isinstance(result, PartialDependence) and len(rows) > max_rows:
        return [*format_table(rows[:max_rows], list(columns)), f"  and {len(rows) - max_rows:,} more"]
    return format_table(rows, list(columns))
