"""`tanoak impute`."""

from pathlib import Path

import tanoak.workflows as workflows
from tanoak._utils.text import format_count
from tanoak.cli._options import common
from tanoak.cli._output.console import format_table, format_written_paths, print_result
from tanoak.tables.options import ColumnRoles, ReadOptions
from tanoak.workflows._paths import validate_output_paths

_QUALITY_KEYS = ("metric", "score", "baseline")


def run_impute(
    file: common.TableArgument,
    /,
    *,
    output: common.OutputPath,
    target: str | None = None,
    fill_all: common.Flag = False,
    save: Path | None = None,
    model: Path | None = None,
    trees: int = 50,
    seed: int = 0,
    threads: common.ThreadCount = None,
    raw_text: common.RawTextFlag = False,
    columns: common.FeatureGroup = common.FeatureOptions(),
    read_options: common.ReadGroup = ReadOptions(),
    as_json: common.JsonFlag = False,
) -> None:
    """Replace each missing value in a table with a forest's prediction from the rest of its row.

    The added column 'imputed' names the imputed columns of each row.

    For example:

        tanoak impute survey.csv --output imputed.csv
        tanoak impute train.xlsx --target outcome --save imputer.tanoak -o train_imputed.xlsx
        tanoak impute new.xlsx --model imputer.tanoak -o new_imputed.xlsx

    Parameters
    ----------
    output
        The output file: .csv, .tsv, .xlsx or .parquet.
    target
        The column that a model will predict. It is neither used nor imputed, so it cannot leak.
    fill_all
        Also impute the columns that are often missing and poorly predicted.
    save
        Save the fitted imputer to this file, for use with --model.
    model
        Apply an imputer from --save instead of fitting one.
    trees
        The number of trees for each column.
    seed
        The random seed. The same seed and table give the same values.
    """
    from tanoak.analysis import ForestImputer
    from tanoak.persist import save as save_model

    validate_output_paths([output, save], file, model, read_options.labels)
    if model is None:
        imputer = ForestImputer(trees, skip_complete=save is None, random_state=seed, n_jobs=threads)
        result = workflows.fit_impute_file(
            imputer,
            file,
            output,
            fill_all=fill_all,
            raw_text=raw_text,
            columns=ColumnRoles(target=target, **vars(columns)),
            read_options=read_options,
        )
        if save:
            save_model(imputer, save)
    elif save or target or columns != common.FeatureOptions():
        raise ValueError(
            f"--model {model} cannot be combined with --save, --target or the column options, such as --drop."
        )
    else:
        imputer = common.load_model(model, threads)
        result = workflows.impute_file(
            imputer, file, output, fill_all=fill_all, raw_text=raw_text, read_options=read_options
        )
    counts, rows = result.imputed_counts, format_count(result.row_count, "row")
    lines = [f"Imputed {format_count(sum(counts.values()), 'missing value')} in {rows}."]
    if table := [
        (
            name,
            counts.get(name, 0),
            result.unfilled_counts.get(name, 0),
            *map(result.quality.get(name, {}).get, _QUALITY_KEYS),
        )
        for name in counts | result.unfilled_counts
    ]:
        lines += format_table(table, ("column", "imputed", "left missing", *_QUALITY_KEYS))
    lines += format_written_paths(output, save)
    data = {"output": output, "rows": result.row_count, "filled": counts}
    data |= {"unfilled": result.unfilled_counts, "quality": result.quality}
    print_result(data, lines, as_json, result.notes)
