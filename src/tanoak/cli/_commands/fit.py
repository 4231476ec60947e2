"""`tanoak fit`."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

import tanoak.workflows as workflows
from tanoak.cli._options import common
from tanoak.cli._options.forest import ForestOptions, format_flag
from tanoak.cli._options.method import MethodOptions
from tanoak.cli._output.families import format_causal_result, format_survival_result
from tanoak.cli._output.fit_summary import FitOutput, print_fit, print_fit_result
from tanoak.tables.options import ColumnRoles, ReadOptions
from tanoak.workflows._paths import validate_output_paths

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator


def run_fit(
    file: common.TableArgument,
    /,
    *,
    output: common.OutputPath,
    quantiles: common.Flag = False,
    report: common.ReportPath = None,
    title: common.ReportTitle = None,
    metadata: common.MetadataPath = None,
    columns: common.ColumnGroup = ColumnRoles(),
    forest: common.ForestGroup = ForestOptions(),
    method: common.MethodGroup = MethodOptions(),
    read_options: common.ReadGroup = ReadOptions(),
    scheduler: common.SchedulerAddress = None,
    sample_rows: int | None = None,
    as_json: common.JsonFlag = False,
) -> None:
    """Fit a model that predicts one column of a table from the others, and save it.

    For example:

        tanoak fit wine.csv --target cultivar --output wine.tanoak
        tanoak fit plant.xlsx --sheet 2 --target "Coal flow" --drop Operator -o coal.tanoak
        tanoak fit wine.csv --target cultivar --method auto -o best.tanoak
        tanoak fit spectra/ --target spectral_type --trees 500 -o stars.tanoak
        tanoak fit trial.csv --task survival --target days --event status -o survival.tanoak
        tanoak fit campaign.csv --target spend --treatment coupon -o effects.tanoak

    Parameters
    ----------
    output
        The model file to write, such as model.tanoak.
    quantiles
        Fit a quantile regression forest, so that the width of 'predict --interval' varies by row.
    sample_rows
        For a Parquet directory with --scheduler: the most rows that a worker grows trees on at once.
    """
    from tanoak.estimators._parameters import REGRESSION_CRITERIA
    from tanoak.persist import save
    from tanoak.tables._readers.parquet import find_parquet_parts
    from tanoak.tables._schema.paired_target import validate_paired_roles
    from tanoak.workflows.fitting import enable_calibration

    validate_output_paths([output, report], file, read_options.labels, metadata)
    common.validate_report_options(report, title)
    validate_paired_roles(columns)
    is_partitioned = scheduler is not None and file.is_dir() and bool(find_parquet_parts(file))
    if sample_rows is not None and not is_partitioned:
        raise ValueError(f"--sample-rows {sample_rows} requires a Parquet directory and --scheduler.")
    if columns.event or columns.treatment:
        unsupported = {"--quantiles": quantiles, "--scheduler (Dask)": scheduler}
        unsupported |= {format_flag(name): value for name, value in vars(method).items()}
        if flag := next((flag for flag, value in unsupported.items() if value), None):
            raise ValueError(
                f"{flag} cannot be combined with {'--event' if columns.event else '--treatment'}."
            )
        _fit_family(file, output, report, title, metadata, columns, forest, read_options, as_json)
        return

    def calibrate_by_default[Estimator: "BaseEstimator"](estimator: Estimator) -> Estimator:
        return enable_calibration(estimator) if forest.calibrate is None else estimator

    if method != MethodOptions() and (quantiles or scheduler):
        flag = "--quantiles" if quantiles else "--scheduler"
        raise ValueError(f"{flag} cannot be combined with --method or the preprocessing options.")
    # These options imply regression, even for a target with few distinct integers.
    if columns.task is None and (quantiles or forest.criterion in REGRESSION_CRITERIA):
        columns = dataclasses.replace(columns, task="regression")
    columns = common.resolve_target(columns, read_options)
    with common.connect_scheduler(scheduler) as client:
        if is_partitioned:
            assert client is not None
            for name, value in {"quantiles": quantiles, "report": report, "metadata": metadata}.items():
                if value:
                    raise ValueError(f"{format_flag(name)} does not apply to a directory with --scheduler.")
            parquet_result = workflows.fit_parquet_directory(
                lambda *arguments: calibrate_by_default(forest.create_forest(*arguments)),
                file,
                columns,
                client,
                read_options=read_options,
                sample_rows=sample_rows,
            )
            save(parquet_result.model, output)
            dataset, data_check = parquet_result.dataset, parquet_result.data_check
            print_fit_result(
                parquet_result, dataset, data_check, output, None, as_json, parquet_result.row_count
            )
            return
        dataset = common.attach_metadata(workflows.load_dataset(file, columns, read_options), metadata)
        estimator = method.create_estimator(forest, dataset)
        if quantiles:
            estimator = _create_quantile_forest(estimator, forest)
        result = workflows.fit_dataset(calibrate_by_default(estimator), dataset, client=client)
    save(result.model, output)
    if report:
        common.save_report(
            workflows.report_datasets(
                result.model, dataset, title=title, forward_scores=result.forward_scores
            ),
            report,
        )
    print_fit_result(result, dataset, workflows.check_dataset(dataset), output, report, as_json)


def _fit_family(
    file: Path,
    output: Path,
    report: Path | None,
    title: str | None,
    metadata: Path | None,
    columns: ColumnRoles,
    options: ForestOptions,
    read_options: ReadOptions,
    as_json: bool,
) -> None:
    """Fit, save and print a survival forest or a causal forest."""
    from tanoak.estimators._fitting import validate_model_parameters
    from tanoak.estimators.causal import CausalForest
    from tanoak.estimators.survival import RandomSurvivalForest
    from tanoak.persist import save

    forest = options.configure_family(RandomSurvivalForest() if columns.event else CausalForest())
    validate_model_parameters(forest)
    dataset = common.attach_metadata(workflows.load_dataset(file, columns, read_options), metadata)
    result: workflows.SurvivalResult | workflows.CausalResult
    if isinstance(forest, RandomSurvivalForest):
        result = survival = workflows.fit_survival_dataset(forest, dataset)
        measure = "loss of out-of-bag concordance when permuted"
        fit = FitOutput(*format_survival_result(survival), survival.importances, measure)
    else:
        result = causal = workflows.fit_causal_dataset(forest, dataset)
        fit = FitOutput(
            *format_causal_result(causal), causal.importances, "share of the splits that vary the effect"
        )
    save(forest, output)
    if report:
        common.save_report(workflows.report_result(result, title=title), report)
    print_fit(fit, dataset, workflows.check_dataset(dataset), output, report, as_json)


def _create_quantile_forest(forest: "BaseEstimator", options: ForestOptions) -> "BaseEstimator":
    """Return a quantile forest with the parameters of `forest`, but its own default leaf size."""
    from tanoak.analysis import QuantileForestRegressor
    from tanoak.estimators import RandomForestRegressor

    if not isinstance(forest, RandomForestRegressor):
        raise ValueError(f"--quantiles requires regression with CART trees, not a {type(forest).__name__}.")
    params = forest.get_params()
    if options.min_samples_leaf is None:
        del params["min_samples_leaf"]
    return QuantileForestRegressor(**params)
