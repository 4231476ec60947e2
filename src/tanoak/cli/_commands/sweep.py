"""`tanoak sweep`."""

import tanoak.workflows as workflows
from tanoak.cli._options import common
from tanoak.cli._options.forest import ForestOptions
from tanoak.cli._options.method import MethodOptions
from tanoak.cli._options.study import StudyGroup, StudyOptions
from tanoak.cli._options.variants import VariantFactory, normalize_option_name, parse_value_list
from tanoak.cli._output.studies import output_study
from tanoak.tables.options import ColumnRoles, ReadOptions

_DEFAULT_VALUES = {
    "trees": "10,20,50,100,200,500",
    "train-size": "0.1,0.2,0.4,0.6,0.8,1.0",
    "min-samples-leaf": "1,2,5,10,20,50",
    "max-features": "0.1,0.2,0.33,0.5,0.75,1.0",
    "max-depth": "2,4,8,16,32",
}


def run_sweep(
    file: common.TableArgument,
    /,
    *,
    over: str = "trees",
    study: StudyGroup = StudyOptions(),
    columns: common.ColumnGroup = ColumnRoles(),
    forest: common.ForestGroup = ForestOptions(),
    method: common.MethodGroup = MethodOptions(),
    read_options: common.ReadGroup = ReadOptions(),
    as_json: common.JsonFlag = False,
) -> None:
    """Score a model at each value of one option, or at each number of training rows.

    By default there are five splits that each hold out 20% of the rows. For example:

        tanoak sweep wine.csv --target cultivar --over train-size --report sizes.html
        tanoak sweep plant.xlsx --target "Coal flow" --over min-samples-leaf=1,5,20 --score mape

    Parameters
    ----------
    over
        A forest option, or train-size, and its values, as NAME=A,B,C. The values have defaults
        for trees, train-size, min-samples-leaf, max-features and max-depth.
    """
    from tanoak.studies.sweeping import TRAIN_SIZE

    study.validate_options(file, read_options)
    defaults = _DEFAULT_VALUES.get(over.replace("_", "-"))
    name, values = parse_value_list("--over", f"{over}={defaults}" if defaults else over)
    name = TRAIN_SIZE if name.replace("-", "_") == TRAIN_SIZE else normalize_option_name(name)
    dataset = workflows.load_dataset(file, common.resolve_target(columns, read_options), read_options)
    factory = VariantFactory(forest, method, dataset)
    with study.open_study(dataset, forest, read_options) as options:
        result = workflows.sweep_dataset(factory.create_variant, name, values, dataset, **options)
        output_study(result, dataset, study, as_json)
