"""File-based workflows: what the `tanoak` commands do, as Python functions."""

from importlib import import_module
from typing import TYPE_CHECKING

from tanoak.tables.options import ColumnRoles, ReadOptions

if TYPE_CHECKING:
    from tanoak.workflows.anomalies import AnomalyResult, find_anomalies_file, fit_anomalies_file
    from tanoak.workflows.causal import CausalResult, evaluate_causal_file, fit_causal_dataset
    from tanoak.workflows.clustering import ClusteringResult, cluster_file
    from tanoak.workflows.data_check import check_dataset
    from tanoak.workflows.datasets import load_dataset, load_test_dataset
    from tanoak.workflows.evaluation import EvaluationResult, evaluate_file
    from tanoak.workflows.examples import write_example
    from tanoak.workflows.explanation import ExplanationResult, explain_file
    from tanoak.workflows.exporting import ExportResult, export_model
    from tanoak.workflows.fitting import FitResult, fit_dataset
    from tanoak.workflows.forecasting import forecast_file
    from tanoak.workflows.imputation import ImputationResult, fit_impute_file, impute_file
    from tanoak.workflows.inspection import TableDescription, describe_model, describe_table
    from tanoak.workflows.parquet import ParquetFitResult, fit_parquet_directory
    from tanoak.workflows.prediction import PredictionResult, predict_file
    from tanoak.workflows.progress import use_progress_display
    from tanoak.workflows.reporting import report_datasets, report_file, report_result
    from tanoak.workflows.studies import compare_dataset, sweep_dataset, tune_dataset
    from tanoak.workflows.survival import SurvivalResult, evaluate_survival_file, fit_survival_dataset
else:

    def __getattr__(name: str) -> object:
        # Importing on first use keeps each command from loading the dependencies of the others.
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


_EXPORTS = {
    "anomalies": ["AnomalyResult", "find_anomalies_file", "fit_anomalies_file"],
    "causal": ["CausalResult", "evaluate_causal_file", "fit_causal_dataset"],
    "clustering": ["ClusteringResult", "cluster_file"],
    "data_check": ["check_dataset"],
    "datasets": ["load_dataset", "load_test_dataset"],
    "evaluation": ["EvaluationResult", "evaluate_file"],
    "examples": ["write_example"],
    "explanation": ["ExplanationResult", "explain_file"],
    "exporting": ["ExportResult", "export_model"],
    "fitting": ["FitResult", "fit_dataset"],
    "forecasting": ["forecast_file"],
    "imputation": ["ImputationResult", "fit_impute_file", "impute_file"],
    "inspection": ["TableDescription", "describe_model", "describe_table"],
    "parquet": ["ParquetFitResult", "fit_parquet_directory"],
    "prediction": ["PredictionResult", "predict_file"],
    "progress": ["use_progress_display"],
    "reporting": ["report_datasets", "report_file", "report_result"],
    "studies": ["compare_dataset", "sweep_dataset", "tune_dataset"],
    "survival": ["SurvivalResult", "evaluate_survival_file", "fit_survival_dataset"],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}

__all__ = [
    "AnomalyResult",
    "CausalResult",
    "ClusteringResult",
    "ColumnRoles",
    "EvaluationResult",
    "ExplanationResult",
    "ExportResult",
    "FitResult",
    "ImputationResult",
    "ParquetFitResult",
    "PredictionResult",
    "ReadOptions",
    "SurvivalResult",
    "TableDescription",
    "check_dataset",
    "cluster_file",
    "compare_dataset",
    "describe_model",
    "describe_table",
    "evaluate_causal_file",
    "evaluate_file",
    "evaluate_survival_file",
    "explain_file",
    "export_model",
    "find_anomalies_file",
    "fit_anomalies_file",
    "fit_causal_dataset",
    "fit_dataset",
    "fit_impute_file",
    "fit_parquet_directory",
    "fit_survival_dataset",
    "forecast_file",
    "impute_file",
    "load_dataset",
    "load_test_dataset",
    "predict_file",
    "report_datasets",
    "report_file",
    "report_result",
    "sweep_dataset",
    "tune_dataset",
    "use_progress_display",
    "write_example",
]


def __dir__() -> list[str]:
    return __all__
