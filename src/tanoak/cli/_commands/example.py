"""`tanoak example`."""

from typing import Literal

import tanoak.workflows as workflows
from tanoak._utils.text import format_count
from tanoak.cli._options import common
from tanoak.cli._output.console import print_result


def run_example(
    name: Literal["wine", "iris", "breast_cancer", "digits", "diabetes"],
    /,
    *,
    output: common.OutputPath,
    as_json: common.JsonFlag = False,
) -> None:
    """Write a small example dataset. Nothing is downloaded.

    For example:

        tanoak example wine --output wine.csv

    Parameters
    ----------
    name
        The dataset. diabetes is for regression, and the others are for classification.
    output
        The output file: .csv, .tsv, .xlsx or .parquet.
    """
    row_count, target, attribution = workflows.write_example(name, output)
    lines = [
        f"Wrote {format_count(row_count, 'row')} to {output}. Data: {attribution}.",
        f"Next: tanoak fit {output} --target {target} --output {name}.tanoak",
    ]
    print_result(
        {"output": output, "rows": row_count, "target": target, "credit": attribution}, lines, as_json
    )
