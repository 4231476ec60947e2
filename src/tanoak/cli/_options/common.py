"""Annotations and helpers for the arguments that several commands accept."""

import dataclasses
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Group, Parameter

from tanoak.cli._options.forest import ForestOptions
from tanoak.cli._options.method import MethodOptions
from tanoak.tables.options import ColumnRoles, ReadOptions

if TYPE_CHECKING:
    from distributed import Client
    from sklearn.base import BaseEstimator

    from tanoak.report import Report
    from tanoak.tables._dataset import TableDataset

#: The running command, quoted for a shell.
COMMAND_LINE: ContextVar[str] = ContextVar("command_line")

_TABLE_HELP = "A table (CSV, ARFF, LIBSVM, xlsx, xls, Parquet, FITS), or a directory of Parquet or spectra."
_RAW_TEXT_HELP = "In CSV output, do not escape text such as =1+1, which a spreadsheet evaluates as a formula."
_SCHEDULER_HELP = "Run on the Dask cluster at this address, such as tcp://HOST:8786."

TableArgument = Annotated[Path, Parameter(help=_TABLE_HELP)]
ModelArgument = Annotated[Path, Parameter(help="A model file from 'tanoak fit' or tanoak.save.")]
OutputPath = Annotated[Path, Parameter(alias="-o")]
ReportPath = Annotated[Path | None, Parameter(help="Also write a report with charts to this .html file.")]
ReportTitle = Annotated[str | None, Parameter(help="The heading of the report.")]
MetadataPath = Annotated[
    Path | None, Parameter(help="A table of column names with their descriptions and units, for the report.")
]
JsonFlag = Annotated[
    bool, Parameter(name="--json", help="Print the result as one JSON object.", show_default=False)
]
Flag = Annotated[bool, Parameter(show_default=False)]
StringList = Annotated[tuple[str, ...], Parameter(show_default=False)]
RawTextFlag = Annotated[bool, Parameter(help=_RAW_TEXT_HELP, show_default=False)]
ThreadCount = Annotated[int | None, Parameter(help="The number of threads. By default, one per core.")]
DeviceName = Annotated[
    Literal["cpu", "cuda"], Parameter(help="The prediction device: cuda is an NVIDIA GPU.")
]
SchedulerAddress = Annotated[str | None, Parameter(help=_SCHEDULER_HELP)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class FeatureOptions:
    """Feature selection for the unsupervised commands. The output keeps every column of the file.

    Parameters
    ----------
    drop
        Columns to exclude, such as a label. Repeat the option, or separate names with commas.
    keep
        Columns to use as features even if they are detected as row identifiers.
    features
        Use only these columns as features.
    categorical
        Numeric columns to treat as categories.
    numeric
        Columns to parse as numbers, with non-numeric values treated as missing.
    """

    drop: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()


_COLUMNS = Parameter(name="*", group=Group("Columns", sort_key=1), show_default=False)
ColumnGroup = Annotated[ColumnRoles, _COLUMNS]
FeatureGroup = Annotated[FeatureOptions, _COLUMNS]
ForestGroup = Annotated[ForestOptions, Parameter(name="*", group=Group("Forest", sort_key=2))]
ReadGroup = Annotated[ReadOptions, Parameter(name="*", group=Group("Input format", sort_key=3))]
MethodGroup = Annotated[
    MethodOptions, Parameter(name="*", group=Group("Methods and preprocessing", sort_key=4))
]


def resolve_target(columns: ColumnRoles, read_options: ReadOptions) -> ColumnRoles:
    """Require `--target`, which defaults to the last column with `--labels`."""
    if columns.target is not None:
        return columns
    if read_options.labels is None:
        raise ValueError(
            "--target is required: the column to predict. 'tanoak inspect FILE' lists the columns."
        )
    return dataclasses.replace(columns, target="last")


def load_model(path: Path, threads: int | None = None, device: str = "cpu") -> "BaseEstimator":
    """Load a model, and apply `--threads` and `--device`."""
    from tanoak.persist import load
    from tanoak.tables._schema.estimator_schema import get_last_step
    from tanoak.workflows._families import get_family

    if threads is not None and threads < 1:
        raise ValueError(f"--threads {threads} must be at least 1.")
    model = load(path)
    if type(model).__name__ == "ForestForecaster":
        raise ValueError(f"{path} contains a forecaster. Use 'tanoak forecast FILE --model {path}'.")
    model.set_params(**{name: threads for name in model.get_params() if name.endswith("n_jobs")})
    if device != "cpu":
        final_step = get_last_step(model)
        if "device" not in final_step.get_params():
            raise ValueError(
                f"--device {device} requires a forest, but {path} contains a {type(final_step).__name__}."
            )
        if get_family(model):
            raise ValueError(
                f"{type(final_step).__name__} does not support the GPU. Remove --device {device}."
            )
        final_step.set_params(device=device)
    return model


def connect_scheduler(address: str | None) -> AbstractContextManager["Client | None"]:
    """Return a context manager for the client of `--scheduler`, or for None without that option."""
    if address is None:
        return nullcontext()
    from tanoak.distributed import connect

    return connect(address)


def validate_report_options(report: Path | None, title: str | None, metadata: Path | None = None) -> None:
    """Reject the options that would have no effect without `--report`."""
    for flag, value in ("--title", title), ("--metadata", metadata):
        if value is not None and report is None:
            raise ValueError(f"{flag} requires --report FILE.html.")


def attach_metadata(dataset: "TableDataset", path: Path | None) -> "TableDataset":
    """Add `--metadata` to the read configuration, which a model that is fitted on `dataset` stores."""
    from tanoak.tables._column_metadata import merge_metadata
    from tanoak.tables._metadata_file import read_metadata_file

    if path is None:
        return dataset
    metadata = merge_metadata(
        dataset.read_config.metadata, read_metadata_file(path, dataset.raw_table.column_names)
    )
    return dataclasses.replace(
        dataset, read_config=dataclasses.replace(dataset.read_config, metadata=metadata)
    )


def save_report(report: "Report", path: Path) -> None:
    """Save `report` with the running command line."""
    report.command = COMMAND_LINE.get()
    report.save(path)
