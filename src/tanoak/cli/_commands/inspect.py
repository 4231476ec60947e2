"""`tanoak inspect`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import tanoak.workflows as workflows
from tanoak.cli._options import common
from tanoak.cli._output.console import print_result
from tanoak.cli._output.descriptions import format_model_description, format_table_description
from tanoak.tables.options import ReadOptions


def run_inspect(
    file: Annotated[Path, Parameter(help="A table, a directory of spectra or a model file.")],
    /,
    *,
    tree: int = 1,
    depth: int = 3,
    read_options: common.ReadGroup = ReadOptions(),
    as_json: common.JsonFlag = False,
) -> None:
    """Show the parsed columns of a table, or the features, parameters and rules of a model.

    For example:

        tanoak inspect plant.xlsx --sheet March
        tanoak inspect wine.tanoak --tree 5 --depth 4

    Parameters
    ----------
    tree
        For a model: the tree whose rules to show, numbered from 1.
    depth
        For a model: the maximum depth of the rules, or 0 for the whole tree.
    """
    from tanoak.tables._readers.dispatch import is_model_file

    if is_model_file(file):
        model = workflows.describe_model(common.load_model(file), tree=tree, depth=depth)
        print_result(model, format_model_description(file.name, model), as_json)
    else:
        table = workflows.describe_table(file, read_options)
        data = {"rows": table.row_count, "columns": table.columns}
        print_result(data, format_table_description(table), as_json, table.notes)
