"""`tanoak export`."""

from pathlib import Path

import tanoak.workflows as workflows
from tanoak.cli._options import common
from tanoak.cli._output.console import format_table, print_result
from tanoak.workflows._paths import validate_output_paths


def run_export(
    model: common.ModelArgument,
    /,
    *,
    output: common.OutputPath,
    float32: common.Flag = False,
    check_on: Path | None = None,
    as_json: common.JsonFlag = False,
) -> None:
    """Convert a model to ONNX, or a forest to a pickled scikit-learn estimator.

    For example:

        tanoak export wine.tanoak --output wine.onnx
        tanoak export wine.tanoak --output wine.pkl --check-on wine.csv

    Parameters
    ----------
    output
        The output file: .onnx, or .pkl or .joblib for scikit-learn.
    float32
        For ONNX: declare numeric inputs as float32 instead of float64.
    check_on
        For scikit-learn, which casts inputs to float32: a table on which the predictions must be equal.
    """
    validate_output_paths([output], model, check_on)
    result = workflows.export_model(common.load_model(model), output, float32=float32, check_on=check_on)
    lines = [f"Wrote {output} for {result.format}."]
    for role, tensors in result.signature.items():
        lines += ["", role.capitalize(), *format_table(tensors.items())]
    data = {"output": output, "format": result.format, "features": result.features, **result.signature}
    print_result(data, lines, as_json, result.notes)
