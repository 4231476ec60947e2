"""Convert a file to the arguments of `fit`, for a new model or a fitted one."""

import dataclasses
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tanoak._evaluation.task_inference import Task
from tanoak._model.schema import Category, Schema, format_category
from tanoak._utils.arrays import Array
from tanoak._utils.typing import PathLike
from tanoak.tables._column_names import ColumnResolver
from tanoak.tables._diagnostics import TableDiagnostics, quote_value
from tanoak.tables._parsing.column_parser import ColumnParser
from tanoak.tables._readers.dispatch import open_table
from tanoak.tables._readers.table_file import TableFile
from tanoak.tables._schema.alignment import SchemaAligner, open_table_for_schema
from tanoak.tables._schema.cleaning import clean_column
from tanoak.tables._schema.feature_selection import derive_features, resolve_time_order, select_features
from tanoak.tables._schema.paired_target import TargetColumns, read_paired_target, validate_paired_roles
from tanoak.tables._schema.read_config import ReadConfig
from tanoak.tables._schema.sentinels import mask_sentinels
from tanoak.tables._schema.target import drop_unlabelled_rows, read_target
from tanoak.tables.options import ColumnRoles, ReadOptions, TableError

_MIN_MEAN_GROUP_SIZE = 1.25
#: A temporary column that follows the rows through filters. Normalized names have no NUL character.
_ROW_NUMBERS = "\0row"
#: The fields of `ColumnRoles` and of `ReadConfig` that name one column.
_ROLES = ("target", "event", "treatment", "weights", "groups")


@dataclass(frozen=True, kw_only=True)
class TableDataset:
    """The features, target and fit parameters that were read from one file."""

    file: TableFile
    #: The same rows unparsed, to be copied to an output file.
    raw_table: pa.Table
    #: Each row's position among the file's data rows, from 1. Unlabelled rows leave gaps.
    row_numbers: Array
    X: pa.Table
    read_config: ReadConfig
    #: An array. Like `task`, it is None if no target was requested.
    y: Any = None
    task: Task | None = None
    #: The evidence for an inferred task; empty for an explicit one.
    task_reason: str = ""
    #: For survival, 1 where `y` is the time of an event and 0 where it is censored.
    event: Array | None = None
    #: For treatment effects on `y`: 1 and 0 for two labels, or else the column's numbers.
    treatment: Array | None = None
    weights: Array | None = None
    groups: Array | None = None
    #: Whether `groups` come from an identifier that repeats, and were not requested.
    has_inferred_groups: bool = False
    #: The sort key of each row in time, NaN where it is missing. None if the rows have no time order.
    times: Array | None = None
    #: The columns of `X` that were booleans in training, and that alignment converted to numbers.
    boolean_indices: tuple[int, ...] = ()

    @property
    def diagnostics(self) -> TableDiagnostics:
        """The messages about how the file was read."""
        return self.file.diagnostics

    @property
    def is_training_data(self) -> bool:
        """Whether the rows match the checksum in `read_config`."""
        X = self.X
        for index in self.boolean_indices:
            X = X.set_column(index, X.column_names[index], X[index].cast(pa.bool_()))
        return self.read_config.digest == _compute_digest(X, self.y)

    @property
    def full_target(self) -> Any:
        """`y`, after the event or the treatment as a first column if there is one."""
        first = self.treatment if self.event is None else self.event
        return self.y if first is None else np.column_stack([first, self.y])

    @property
    def fit_arguments(self) -> dict[str, Any]:
        """The keyword arguments of `fit` that the file provides, other than `X` and `y`."""
        arguments = {"sample_weight": self.weights, "groups": self.groups}
        return {name: values for name, values in arguments.items() if values is not None}

    def take_rows(self, indices: Array) -> "TableDataset":
        """Return the subset of rows at `indices`."""
        arrays = {
            name: getattr(self, name) for name in ("y", "event", "treatment", "weights", "groups", "times")
        }
        subsets = {name: values[indices] for name, values in arrays.items() if values is not None}
        return dataclasses.replace(
            self,
            raw_table=self.raw_table.take(indices),
            row_numbers=self.row_numbers[indices],
            X=self.X.take(indices),
            **subsets,
        )


def read_dataset(
    path: PathLike | TableFile, options: ReadOptions, roles: ColumnRoles, for_anomalies: bool = False
) -> TableDataset:
    """Read a file for a new model: select and parse the features, and infer the task."""
    validate_paired_roles(roles)
    specifiers = [roles.target, roles.event, roles.treatment, roles.weights, roles.groups, roles.time]
    file = open_table(
        path, options, [name for name in specifiers if name not in (None, "last", "rows", "none")]
    )
    table = file.read_all_rows()
    resolver, parser = (
        ColumnResolver(table.column_names, file.description),
        ColumnParser(file, table, options),
    )
    names = _resolve_roles(resolver, roles)
    _reject_shared_columns(names, resolver.resolve_columns(roles.drop, "--drop"))
    target, weights, groups = map(names.get, ("target", "weights", "groups"))
    verbatim = resolver.resolve_columns(roles.keep, "--keep")
    verbatim += resolver.resolve_columns(roles.categorical, "--categorical")
    y: Array | None = None
    task: Task | None = None
    task_reason, pair, table = "", TargetColumns(table, {}, {}), _append_row_numbers(table)
    if roles.event or roles.treatment:
        pair = read_paired_target(parser, table, _select_pair(names), roles, verbatim, {})
        table, y, task = pair.table, pair.values["target"], "regression"
    elif target is not None:
        table, labels, task, task_reason = read_target(parser, table, target, roles, target in verbatim)
        y = labels.to_numpy(zero_copy_only=False)
    table, row_numbers = _pop_row_numbers(table)
    if len(table) < 2:
        raise TableError(
            f"{file.name} has only 1 usable row, but fitting requires at least 2. Add more rows."
        )
    columns = select_features(table, parser, resolver, roles, {*names.values()}, for_anomalies)
    verbatim += list(columns) * for_anomalies
    time, times = resolve_time_order(table, parser, resolver, roles.time, columns)
    if groups is None and target is not None and times is None:
        groups = _find_group_column(parser, table)
    X, feature_config = derive_features(columns, table, parser)
    read_config = dataclasses.replace(
        feature_config,
        target=target,
        event=names.get("event"),
        treatment=names.get("treatment"),
        codings=pair.codings,
        weights=weights,
        groups=groups,
        time=time,
        skip_unlabelled=roles.skip_unlabelled,
        sentinels=feature_config.sentinels | {name: [] for name in verbatim},
        digest=_compute_digest(X, y),
        reader_version=2,
    )
    return TableDataset(
        file=file,
        raw_table=table,
        row_numbers=row_numbers,
        X=X,
        read_config=read_config,
        y=y,
        task=task,
        task_reason=task_reason,
        event=pair.values.get("event"),
        treatment=pair.values.get("treatment"),
        weights=_parse_role_column(parser, table, "--weights", weights),
        groups=_parse_role_column(parser, table, "--groups", groups),
        has_inferred_groups=groups is not None and roles.groups is None,
        times=times,
    )


def read_dataset_for_schema(
    schema: Schema,
    classes: list[Category],
    path: PathLike | TableFile,
    options: ReadOptions,
    roles: ColumnRoles,
    as_fitted: bool,
) -> TableDataset:
    """Read a labelled file for a fitted model. `classes` is empty for a regressor.

    The target defaults to the model's. With `as_fitted`, so do the weights and the groups, and the training
    file then reproduces the arguments of the original fit.
    """
    extra_names = filter(None, (roles.target, roles.event, roles.treatment))
    file = open_table_for_schema(path, options, schema, list(extra_names))
    table = file.read_all_rows()
    resolver, config = ColumnResolver(table.column_names, file.description), ReadConfig.from_schema(schema)
    if not as_fitted:
        config = dataclasses.replace(config, weights=None, groups=None)
    names = _resolve_roles(resolver, roles)
    non_features = [*names.values(), *resolver.resolve_columns(roles.drop, "--drop")]
    aligner = SchemaAligner(schema, file, table, options, non_features)
    for role in _ROLES:
        if role not in names and (stored := getattr(config, role)):
            if source := aligner.find_source_column(stored):
                names[role] = source
            elif role not in ("weights", "groups"):
                raise resolver.create_missing_error([stored], f", the model's {role} (--{role} overrides)")
    if "target" not in names:
        raise TableError("The model does not store the name of its target column. Specify --target.")
    roles = dataclasses.replace(roles, skip_unlabelled=roles.skip_unlabelled or config.skip_unlabelled)
    table = _append_row_numbers(table)
    if len(pair_names := _select_pair(names)) > 1:
        verbatim = [name for name, codes in config.sentinels.items() if not codes]
        stored_codings = {} if roles.event_value or roles.treated or roles.control else config.codings
        pair = read_paired_target(aligner.parser, table, pair_names, roles, verbatim, stored_codings)
    else:
        pair = _align_target(aligner, table, names["target"], classes, roles.skip_unlabelled, as_fitted)
    table, row_numbers = _pop_row_numbers(pair.table)
    return TableDataset(
        file=file,
        raw_table=table,
        row_numbers=row_numbers,
        X=aligner.align_features(table),
        boolean_indices=tuple(i for i, column in schema.annotated_columns.items() if column.unit == "bool"),
        read_config=dataclasses.replace(
            config,
            target=names["target"],
            event=names.get("event"),
            treatment=names.get("treatment"),
            codings=pair.codings,
        ),
        y=pair.values["target"],
        task="classification" if classes else "regression",
        event=pair.values.get("event"),
        treatment=pair.values.get("treatment"),
        weights=_parse_role_column(aligner.parser, table, "--weights", names.get("weights")),
        groups=_parse_role_column(aligner.parser, table, "--groups", names.get("groups")),
    )


def _append_row_numbers(table: pa.Table) -> pa.Table:
    return table.append_column(_ROW_NUMBERS, pa.array(np.arange(1, len(table) + 1)))


def _pop_row_numbers(table: pa.Table) -> tuple[pa.Table, Array]:
    return table.remove_column(table.num_columns - 1), table.column(table.num_columns - 1).to_numpy()


def _align_target(
    aligner: SchemaAligner,
    table: pa.Table,
    name: str,
    classes: list[Category],
    skip_unlabelled: bool,
    as_fitted: bool,
) -> TargetColumns:
    """Parse the target of a classifier or a regressor, which has no second column."""
    file, config = aligner.file, aligner.read_config
    y = aligner.parser.require_finite(name, aligner.align_categories(name, table[name], classes))
    table, y = drop_unlabelled_rows(file, name, table, y, skip_unlabelled)
    codes = config.sentinels.get(config.target or "")
    y = mask_sentinels(name, y, codes or [], file.diagnostics)
    # A target whose codes were kept in training must be read the same way, to recognize the training file.
    if not (classes or as_fitted or config.is_legacy or codes == []):
        y = clean_column(aligner.parser, name, y)
    table, y = drop_unlabelled_rows(file, name, table, y, True)
    return TargetColumns(table, {"target": y.to_numpy(zero_copy_only=False)}, {})


def _resolve_roles(resolver: ColumnResolver, roles: ColumnRoles) -> dict[str, str]:
    """Return the name of each column that has a role, by role."""
    specifiers = {role: getattr(roles, role) for role in _ROLES}
    return {role: resolver.resolve_column(name, f"--{role}") for role, name in specifiers.items() if name}


def _select_pair(names: dict[str, str]) -> dict[str, str]:
    return {role: names[role] for role in ("target", "event", "treatment") if role in names}


def _reject_shared_columns(names: dict[str, str], dropped: list[str]) -> None:
    for role, name in _select_pair(names).items():
        others = [other for other in names if other != role and names[other] == name] + ["drop"] * (
            name in dropped
        )
        if others:
            raise TableError(
                f"{quote_value(name)} is both the {role} and in --{others[0]}. Remove it from --{others[0]}."
            )


def _find_group_column(parser: ColumnParser, table: pa.Table) -> str | None:
    """Return an excluded identifier whose rows are replicates, which would predict each other."""
    diagnostics = parser.file.diagnostics
    for name in (finding.column for finding in diagnostics.findings if finding.kind == "identifier"):
        labels = parser.parse_categorical(table[name])
        if not labels.null_count and len(labels) >= _MIN_MEAN_GROUP_SIZE * pc.count_distinct(labels).as_py():
            diagnostics.add_message("Rows that share an identifier form a group (--drop overrides)", name)
            return name
    return None


def _compute_digest(X: pa.Table, y: Array | None) -> str:
    """Return a checksum of 100 rows. Model files store it, so its definition must not change."""
    indices = np.linspace(0, len(X) - 1, 100).astype(np.intp)
    columns = [column.take(indices).to_pylist() for column in X.columns[:20]]
    columns.append([] if y is None else y[indices].tolist())
    content = repr([len(X), *(list(map(format_category, column)) for column in columns)])
    return f"{zlib.crc32(content.encode()):08x}"


def _parse_role_column(parser: ColumnParser, table: pa.Table, option: str, name: str | None) -> Array | None:
    """Parse and validate the column of `option`, which is "--weights" or "--groups"."""
    if name is None:
        return None
    is_groups = option == "--groups"
    values = parser.parse_categorical(table[name]) if is_groups else parser.parse_numeric(name, table[name])
    parser.require_finite(name, values)
    is_invalid = values.is_null() if is_groups else pc.fill_null(pc.less(values, 0), True)
    if (index := pc.index(is_invalid, True).as_py()) >= 0:
        value = values[index].as_py() or "missing"
        raise TableError(
            f"{option} {quote_value(name)} is {value} in data row {index + 1:,}. "
            f"Give every row {'a group' if is_groups else 'a weight of 0 or more'}."
        )
    return np.asarray(values.to_numpy(zero_copy_only=False))
