"""`tanoak tune`."""

import tanoak.workflows as workflows
from tanoak.cli._options import common
from tanoak.cli._options.forest import ForestOptions
from tanoak.cli._options.method import MethodOptions
from tanoak.cli._options.study import StudyGroup, StudyOptions
from tanoak.cli._options.variants import VariantFactory, normalize_option_name, parse_value_list
from tanoak.cli._output.studies import output_study
from tanoak.tables.options import ColumnRoles, ReadOptions

_DEFAULT_GRID = ("max-features=log2,sqrt,0.33,all", "min-samples-leaf=1,3,10")


def run_tune(
    file: common.TableArgument,
    /,
    *,
    grid: common.StringList = (),
    output: common.OutputPath | None = None,
    study: StudyGroup = StudyOptions(),
    columns: common.ColumnGroup = ColumnRoles(),
    forest: common.ForestGroup = ForestOptions(),
    method: common.MethodGroup = MethodOptions(),
    read_options: common.ReadGroup = ReadOptions(),
    as_json: common.JsonFlag = False,
) -> None:
    """Run a grid search over forest options, and save the best model.

    Scores are out of bag where that is free of leakage, and otherwise from five folds. For example:

        tanoak tune wine.csv --target cultivar --output wine.tanoak
        tanoak tune stars.csv --target type --grid trees=50,100,1000 --grid max-features=8,sqrt --folds 5

    Parameters
    ----------
    grid
        A forest option and its candidate values, as NAME=A,B,C. Can be repeated.
        By default four values of max-features and three of min-samples-leaf.
    output
        The model file for the best configuration, refitted on the whole table.
    """
    from tanoak.persist import save

    study.validate_options(file, read_options, output)
    option_grid: dict[str, list[object]] = {}
    for name, values in (parse_value_list("--grid", text) for text in grid or _DEFAULT_GRID):
        # An explicit option takes precedence over the default grid.
        if grid or getattr(forest, name.replace("-", "_")) is None:
            option_grid.setdefault(normalize_option_name(name), []).extend(values)
    dataset = workflows.load_dataset(file, common.resolve_target(columns, read_options), read_options)
    factory = VariantFactory(forest, method, dataset)
    with study.open_study(dataset, forest, read_options) as options:
        result = workflows.tune_dataset(
            factory.create_variant,
            option_grid,
            dataset,
            refit=bool(output),
            calibrate=forest.calibrate is None and "calibrate" not in option_grid,
            **options,
        )
        if output:
            save(result.best_estimator, output)
        output_study(result, dataset, study, as_json, model=output, best=result.best_params)
