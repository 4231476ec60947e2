"""`tanoak compare`."""

import tanoak.workflows as workflows
from tanoak.cli._options import common
from tanoak.cli._options.forest import ForestOptions
from tanoak.cli._options.method import MethodOptions
from tanoak.cli._options.study import StudyGroup, StudyOptions
from tanoak.cli._options.variants import VariantFactory
from tanoak.cli._output.studies import output_study
from tanoak.tables.options import ColumnRoles, ReadOptions

_DEFAULT_MODELS = ("forest", "extra", "tree")


def run_compare(
    file: common.TableArgument,
    /,
    *,
    model: common.StringList = (),
    study: StudyGroup = StudyOptions(),
    columns: common.ColumnGroup = ColumnRoles(),
    forest: common.ForestGroup = ForestOptions(),
    method: common.MethodGroup = MethodOptions(),
    read_options: common.ReadGroup = ReadOptions(),
    as_json: common.JsonFlag = False,
) -> None:
    """Score several models on the same splits, and test their differences for significance.

    By default there are ten splits that each hold out 20% of the rows. For example:

        tanoak compare wine.csv --target cultivar
        tanoak compare sonar.csv --target last --model forest --model pca --repeats 100
        tanoak compare stars.csv --target type --model "trees=50" --model "trees=1500" --seeds 100

    Parameters
    ----------
    model
        A model type (forest, extra, id3, c45, tree, linear, pca, autoencoder, feature-cluster, eliminate
        or auto) followed by any options, as in "c45 trees=200 voting=hard". Can be repeated.
        By default forest, extra and tree.
    """
    study.validate_options(file, read_options)
    dataset = workflows.load_dataset(file, common.resolve_target(columns, read_options), read_options)
    factory = VariantFactory(forest, method, dataset)
    estimators = {
        specification: factory.parse_model(specification) for specification in model or _DEFAULT_MODELS
    }
    with study.open_study(dataset, forest, read_options) as options:
        output_study(workflows.compare_dataset(estimators, dataset, **options), dataset, study, as_json)
