"""Run studies with the weights, groups and time order of a dataset."""

from collections.abc import Callable, Mapping, Sequence
from typing import Unpack

from sklearn.base import BaseEstimator

from tanoak.studies import Comparison, Sweep, Tuning, compare
from tanoak.studies._candidates import configure_estimator
from tanoak.studies._grid import expand_grid
from tanoak.studies._runner import StudyKwargs
from tanoak.studies.sweeping import TRAIN_SIZE, sweep_estimators
from tanoak.studies.tuning import tune_estimators
from tanoak.tables._dataset import TableDataset
from tanoak.tables._schema.estimator_schema import get_last_step
from tanoak.tables._split_data import TimesLike
from tanoak.workflows._estimators import fit_estimator
from tanoak.workflows.datasets import drop_unsupported_groups, plan_dataset
from tanoak.workflows.fitting import enable_calibration, finalize_model, require_target

type EstimatorFactory = Callable[[dict[str, object]], BaseEstimator]


def compare_dataset(
    estimators: Mapping[str, BaseEstimator], dataset: TableDataset, **options: Unpack[StudyKwargs]
) -> Comparison:
    """Score several estimators on the same splits of a dataset, as ``tanoak compare`` does.

    Parameters
    ----------
    estimators : dict of str to estimator
        The unfitted estimators by name.
    dataset : TableDataset
        A labeled dataset from `load_dataset`. It supplies `sample_weight`, `groups` and `times`.
    **options
        The keyword arguments of `tanoak.studies.compare`.

    Returns
    -------
    Comparison
        The scores and their paired differences.
    """
    return compare(estimators, dataset.X, dataset.y, **_add_dataset_options(dataset, options))


def tune_dataset(
    estimator: BaseEstimator | EstimatorFactory,
    grid: Mapping[str, Sequence[object]],
    dataset: TableDataset,
    *,
    refit: bool = True,
    calibrate: bool = False,
    **options: Unpack[StudyKwargs],
) -> Tuning:
    """Run a grid search on a dataset, as ``tanoak tune`` does.

    Parameters
    ----------
    estimator : estimator or callable
        An unfitted estimator, or a function from a dict with one grid point to an unfitted estimator.
    grid : dict of str to list
        The values of each parameter.
    dataset : TableDataset
        A labeled dataset from `load_dataset`. It supplies `sample_weight`, `groups` and `times`.
    refit : bool, default=True
        Fit the best estimator on all rows, and prepare it for `predict_file` as `fit_dataset` does.
    calibrate : bool, default=False
        Calibrate the probabilities of the refitted estimator, if it is a bootstrapped forest classifier.
    **options
        The keyword arguments of `tanoak.studies.tune`.

    Returns
    -------
    Tuning
        The scores and the best estimator.
    """
    grid_points = expand_grid(grid)
    estimators = [_create_estimator(estimator, params) for params in grid_points]
    for candidate in estimators:
        # Conformal calibration needs the out-of-bag predictions.
        if getattr(candidate, "bootstrap", False):
            candidate.set_params(oob_score=True)
    result = tune_estimators(
        estimators, grid_points, dataset.X, dataset.y, refit, _add_dataset_options(dataset, options)
    )
    if (best := result.best_estimator) is not None:
        if calibrate and getattr(get_last_step(enable_calibration(best)), "calibrate", False):
            fit_estimator(best, drop_unsupported_groups(dataset, best), plan=plan_dataset(dataset))
        finalize_model(best, dataset)
        # Selection on the same rows biases this score.
        vars(best).pop("oob_score_", None)
    return result


def sweep_dataset(
    estimator: BaseEstimator | EstimatorFactory,
    parameter: str,
    values: Sequence[object],
    dataset: TableDataset,
    **options: Unpack[StudyKwargs],
) -> Sweep:
    """Score an estimator at each value of one parameter, as ``tanoak sweep`` does.

    Parameters
    ----------
    estimator : estimator or callable
        An unfitted estimator, or a function from a dict with one value to an unfitted estimator.
    parameter : str
        The name of the parameter, or "train_size" for a learning curve.
    values : list
        The values to score.
    dataset : TableDataset
        A labeled dataset from `load_dataset`. It supplies `sample_weight`, `groups` and `times`.
    **options
        The keyword arguments of `tanoak.studies.sweep`.

    Returns
    -------
    Sweep
        The scores at each value.
    """
    estimators = [
        _create_estimator(estimator, {} if parameter == TRAIN_SIZE else {parameter: value})
        for value in values
    ]
    return sweep_estimators(
        estimators, parameter, list(values), dataset.X, dataset.y, _add_dataset_options(dataset, options)
    )


def _create_estimator(
    estimator: BaseEstimator | EstimatorFactory, params: dict[str, object]
) -> BaseEstimator:
    return configure_estimator(estimator, params) if hasattr(estimator, "get_params") else estimator(params)


def _add_dataset_options(dataset: TableDataset, options: StudyKwargs) -> StudyKwargs:
    require_target(dataset)
    # `load_dataset` has decided whether there is a time order.
    times: TimesLike = False if dataset.times is None else dataset.times
    return StudyKwargs(sample_weight=dataset.weights, groups=dataset.groups, times=times) | options
