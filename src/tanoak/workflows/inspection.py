"""Describe the columns of a file, or the features, parameters and rules of a model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

import pyarrow as pa
import pyarrow.compute as pc

from tanoak.tables._arrow_types import is_numeric_type, is_string_type, normalize_array
from tanoak.tables._read_table import read_typed_table
from tanoak.tables._readers.dispatch import open_table
from tanoak.tables._schema.column_roles import is_identifier_column
from tanoak.tables._schema.estimator_schema import get_input_schema, get_last_step
from tanoak.tables._schema.read_config import ReadConfig
from tanoak.tables.options import ReadOptions

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

    from tanoak._utils.arrays import Array
    from tanoak._utils.typing import PathLike

_EXAMPLE_COUNT = 3


class ColumnDescription(TypedDict):
    """A column of a file. The keys are those of ``tanoak inspect --json``."""

    name: str
    kind: str
    gaps: int
    distinct: int | None
    min: NotRequired[object]
    max: NotRequired[object]
    commonest: NotRequired[list[object]]
    identifier: NotRequired[bool]


class FeatureDescription(TypedDict):
    """A feature of a model. The keys are those of ``tanoak inspect --json``."""

    name: str
    kind: str
    levels: Sequence[object]


class ModelDescription(TypedDict):
    """A model. The keys are those of ``tanoak inspect --json``."""

    estimator: str
    target: str | None
    classes: Array | None
    columns: list[FeatureDescription]
    settings: dict[str, object]
    reading: dict[str, Any]
    evaluation: dict[str, Any] | None
    out_of_bag_score: float | None
    validation_score: float | None
    family: NotRequired[str]
    #: For a causal forest: the fields of its `AverageEffect`, and "overlap_message".
    average_effect: NotRequired[dict[str, Any]]
    trees: NotRequired[int]
    tree: NotRequired[int]
    rules: NotRequired[list[str]]


@dataclass(frozen=True)
class TableDescription:
    """The result of `describe_table`.

    Attributes
    ----------
    name : str
        The name of the file.
    row_count : int
        The number of data rows.
    columns : list of dict
        Each column's type, missing and distinct counts, and range or most frequent values, with the keys of
        ``tanoak inspect --json``.
    notes : list of str
        Diagnostics from reading the file.
    """

    name: str
    row_count: int
    columns: list[ColumnDescription]
    notes: list[str]


def describe_table(path: PathLike, read_options: ReadOptions = ReadOptions()) -> TableDescription:
    """Describe the parsed columns of a file, as ``tanoak inspect`` does.

    Parameters
    ----------
    path : str or path-like
        A delimited text, Excel, Parquet or FITS file, or a directory of spectra.
    read_options : ReadOptions, optional
        Overrides for the detected file format.

    Returns
    -------
    TableDescription
        The size of the table and a summary of each column.
    """
    file = open_table(path, read_options)
    table = read_typed_table(file, read_options)
    columns = [_describe_column(name, normalize_array(table[name])) for name in table.column_names]
    return TableDescription(file.name, table.num_rows, columns, list(file.diagnostics))


def _describe_column(name: str, column: pa.Array) -> ColumnDescription:
    description = ColumnDescription(name=name, kind="other", gaps=column.null_count, distinct=None)
    if column.null_count == len(column):
        return description | {"kind": "empty"}
    if is_numeric_type(column.type) or pa.types.is_temporal(column.type):
        temporal_kind = "time of day" if pa.types.is_time(column.type) else "date"
        description["kind"] = "number" if is_numeric_type(column.type) else temporal_kind
        description.update(pc.min_max(column).as_py())
    elif is_string_type(column.type) or pa.types.is_boolean(column.type):
        counts = pc.value_counts(column.drop_null())
        order = pc.array_sort_indices(counts.field("counts"), order="descending")
        description["kind"] = "text" if is_string_type(column.type) else "true or false"
        description["commonest"] = counts.field("values").take(order[:_EXAMPLE_COUNT]).to_pylist()
    else:
        return description
    description["distinct"] = pc.count_distinct(column).as_py()
    description["identifier"] = is_identifier_column(name, column)
    return description


def describe_model(model: BaseEstimator, *, tree: int = 1, depth: int = 3) -> ModelDescription:
    """Describe a fitted model, as ``tanoak inspect`` does.

    Parameters
    ----------
    model : fitted estimator
        A tanoak or scikit-learn estimator or pipeline.
    tree : int, default=1
        The tree whose rules to include, numbered from 1.
    depth : int, default=3
        The maximum depth of the rules, or 0 for no limit.

    Returns
    -------
    dict
        The features, parameters, scores and rules, with the keys of ``tanoak inspect --json``.
    """
    # Describing a table does not need scikit-learn, which is slow to import.
    from tanoak._evaluation.leakage import has_supervised_preprocessing
    from tanoak._evaluation.seen_rows import TRAINING_ROWS_KEY
    from tanoak._evaluation.stored import EVALUATION_KEY, get_stored_evaluation
    from tanoak.estimators._tree_text import describe_nodes, format_rules
    from tanoak.workflows._families import get_family

    schema, final_step = get_input_schema(model), get_last_step(model)
    params, evaluation = model.get_params().items(), get_stored_evaluation(model)
    scored_step = None if has_supervised_preprocessing(model) else final_step
    oob_score = getattr(scored_step, "oob_score_", None)
    if evaluation and evaluation.plan == "repeated" and not evaluation.groups_copies:
        # `oob_score_` includes rows whose copies were in the bag.
        scores = (evaluation.method == "out_of_bag" and evaluation.scores) or {}
        oob_score = scores.get("accuracy", scores.get("r2"))
    description = ModelDescription(
        estimator=type(model).__name__,
        target=ReadConfig.from_schema(schema).target,
        classes=getattr(model, "classes_", None),
        columns=[
            {"name": column.name, "kind": column.kind, "levels": column.categories}
            for column in schema.columns
        ],
        settings={
            name: value for name, value in params if not hasattr(value, "get_params") and name != "steps"
        },
        reading={
            key: value
            for key, value in schema.read_config.items()
            if key not in (EVALUATION_KEY, TRAINING_ROWS_KEY)
        },
        evaluation=asdict(evaluation) if evaluation else None,
        out_of_bag_score=oob_score,
        validation_score=getattr(scored_step, "validation_score_", None),
    )
    forest = getattr(final_step, "model_", final_step)
    if not hasattr(forest, "forest_"):
        return description
    if not 1 <= tree <= len(forest.forest_):
        raise ValueError(f"tree={tree} must be between 1 and {len(forest.forest_)}.")
    if depth < 0:
        raise ValueError(f"depth={depth} must be at least 0.")
    description["trees"] = len(forest.forest_)
    if family := get_family(model):
        description["family"] = family
    if family == "causal":
        # A leaf holds moments, which mean nothing until they are averaged over the trees.
        average = forest.estimate_average_effect()._asdict()
        description["average_effect"] = average | {"overlap_message": forest.overlap_message_}
        return description
    nodes = describe_nodes(
        forest.schema_, forest.forest_.slice_trees(tree - 1, tree), depth or None, forest._has_missing_values
    )
    description.update({"tree": tree, "rules": format_rules(nodes).split("\n")})
    return description
