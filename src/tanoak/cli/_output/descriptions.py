"""Format the descriptions of tables and models for `tanoak inspect`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tanoak._utils.text import format_count
from tanoak.cli._output.console import format_table
from tanoak.cli._output.families import format_average_effect
from tanoak.cli._output.messages import translate_parameter_names
from tanoak.cli._output.metrics import format_evaluation
from tanoak.tables._diagnostics import format_list, quote_value
from tanoak.tables._schema.codings import describe_question

if TYPE_CHECKING:
    from tanoak.workflows.inspection import ModelDescription, TableDescription

_MAX_ROWS = 200


def format_table_description(table: "TableDescription") -> list[str]:
    """Return a title and one line for each column."""
    rows = []
    for number, column in enumerate(table.columns, 1):
        bounds = [column["min"], column["max"]] if "min" in column else []
        values = " to ".join(f"{bound:.7g}" if isinstance(bound, float) else str(bound) for bound in bounds)
        values = values or ", ".join(map(quote_value, column.get("commonest", ())))
        kind = column["kind"] + " (identifier)" * column.get("identifier", False)
        rows.append((number, column["name"], kind, column["gaps"], column["distinct"], values))
    title = (
        f"{table.name} has {format_count(table.row_count, 'row')} and {format_count(len(rows), 'column')}."
    )
    return [
        title,
        "",
        *_format_truncated_table(rows, ("", "column", "type", "missing", "distinct", "values")),
    ]


def format_model_description(name: str, model: "ModelDescription") -> list[str]:
    """Return the scores, features, parameters and rules of a model."""
    size = f" of {format_count(model['trees'], 'tree')}" if "trees" in model else ""
    target = f" that predicts {model['target']!r}" if model["target"] and "family" not in model else ""
    lines = [f"{name} contains a model ({model['estimator']}){size}{target}."]
    if question := describe_question(model["reading"]):
        lines.append(question)
    if "average_effect" in model:
        lines += ["", format_average_effect("Average effect", model["average_effect"])]
        lines += filter(None, [translate_parameter_names(model["average_effect"]["overlap_message"] or "")])
    if model["classes"] is not None:
        lines.append(f"Classes: {format_list(map(str, model['classes']))}")
    if model["evaluation"]:
        lines += ["", *format_evaluation(model["evaluation"])]
    for label, score in (
        ("Out-of-bag", model["out_of_bag_score"]),
        ("Validation", model["validation_score"]),
    ):
        if score is not None and not model["evaluation"]:
            metric = "concordance" if "family" in model else "R2" if model["classes"] is None else "accuracy"
            if isinstance(scorer := model["settings"].get("oob_score"), str) and label == "Out-of-bag":
                metric = scorer
            lines.append(f"{label} {metric}: {score:.4f}")
    features = [
        (column["name"], column["kind"], format_list(map(quote_value, column["levels"])))
        for column in model["columns"]
    ]
    params = [(key, str(value)) for key, value in model["settings"].items() if value is not None]
    lines += ["", "Features", *_format_truncated_table(features), "", "Parameters", *format_table(params)]
    if "rules" in model:
        lines += ["", f"Rules of tree {model['tree']} (select others with --tree and --depth)"]
        lines += [f"  {rule}" for rule in model["rules"]]
    return lines


def _format_truncated_table(rows: Sequence[Sequence[object]], header: Sequence[str] = ()) -> list[str]:
    if len(rows) <= _MAX_ROWS:
        return format_table(rows, header)
    lines = format_table([*rows[:20], *rows[-5:]], header)
    return [*lines[:-5], f"  ... {len(rows) - 25:,} more, which --json lists", *lines[-5:]]
