"""The encoding of a table into the matrix that trees split on, and of predictions back into labels."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, Self, cast, overload

import numpy as np

from tanoak._model.migration import MigrationMixin
from tanoak._utils.arrays import Array, Int32s

Category = str | int | float | bool
#: A class label: a `Category`, or a hashable value such as bytes, a timestamp or an interval.
Label = Any
#: A column's type in training, where its encoding does not imply it. "empty" is a column without values.
SourceType = Literal["", "naive", "zoned", "duration", "time_of_day", "empty"]

#: Float64 represents every integer up to this magnitude.
MAX_EXACT_INTEGER = 2**53


def format_category(value: object) -> str:
    """Return the same text for 7, 7.0 and "7", so that matching does not depend on a reader's dtype."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def get_field_values(record: "Column | Schema") -> dict[str, object]:
    """Return the dataclass fields of `record` by name, without its cached properties."""
    return {item.name: getattr(record, item.name) for item in fields(record)}


@dataclass(frozen=True)
class Column(MigrationMixin):
    """The encoding of one feature. A missing value or an unseen category is encoded as NaN."""

    name: str
    kind: Literal["number", "category", "time"] = "number"
    #: The distinct values of a categorical column, sorted unless `ordered`. A value's code is its index.
    categories: tuple[Category, ...] = ()
    #: A time is encoded as "us" or "ns" since 1970 (UTC), and a "bool" as 0 or 1.
    unit: Literal["", "bool", "us", "ns"] = ""
    #: Subtracted from integers and times that are too large for float64 to represent.
    origin: int = 0
    #: If no `origin` keeps the values distinct, a value is encoded as the number of edges below it.
    bin_edges: tuple[int, ...] = ()
    #: Whether `categories` are in the user's declared order, so that trees split the codes by threshold.
    ordered: bool = False
    source_type: SourceType = ""

    _renamed_attributes: ClassVar[Mapping[str, str]] = {"levels": "categories", "cuts": "bin_edges"}

    __getstate__ = get_field_values

    @property
    def is_passthrough(self) -> bool:
        """Whether the column is numeric and its encoding is the identity."""
        return self.kind == "number" and not self.origin and not self.bin_edges

    @property
    def is_nominal(self) -> bool:
        """Whether the column is categorical and unordered."""
        return self.kind == "category" and not self.ordered

    @property
    def needs_encoding(self) -> bool:
        """Whether an input value must be converted before the trees can use it."""
        return not self.is_passthrough or self.source_type in ("duration", "time_of_day")

    @cached_property
    def category_codes(self) -> dict[object, int]:
        """Each category's code, keyed by its value and by its text."""
        codes: dict[object, int] = {format_category(value): i for i, value in enumerate(self.categories)}
        return codes | {value: i for i, value in enumerate(self.categories)}

    def decode_value(self, encoded: float) -> Category | np.datetime64:
        """Return the largest input value whose encoding is at most `encoded`, which must be finite."""
        if self.kind == "category":
            return self.categories[int(encoded)]
        if self.is_passthrough:
            return float(encoded)
        if edges := self.bin_edges:
            value = edges[int(encoded)] if encoded < len(edges) else edges[-1] + 1
        else:
            # Beyond MAX_EXACT_INTEGER, integers up to halfway to the next float round down to this one.
            value = (math.floor(encoded) + math.floor(math.nextafter(encoded, math.inf))) // 2
            value += self.origin - (float(value) > encoded)
        return np.datetime64(value, "ns" if self.unit == "ns" else "us") if self.kind == "time" else value


class ColumnList(Sequence[Column]):
    """Column names, and the columns that have a non-default encoding. The others are created lazily."""

    def __init__(self, names: list[str], columns: dict[int, Column]) -> None:
        self.names = names
        self.annotated_columns = {
            index: column
            for index, column in sorted(columns.items())
            if column.unit or column.source_type or not column.is_passthrough
        }

    @cached_property
    def _columns(self) -> tuple[Column, ...]:
        return tuple(self.annotated_columns.get(i) or Column(name) for i, name in enumerate(self.names))

    def __len__(self) -> int:
        return len(self.names)

    @overload
    def __getitem__(self, index: int) -> Column: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[Column, ...]: ...
    def __getitem__(self, index: int | slice) -> Column | tuple[Column, ...]:
        return self._columns[index]

    def __iter__(self) -> Iterator[Column]:
        return iter(self._columns)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, ColumnList):
            return (self.names, self.annotated_columns) == (other.names, other.annotated_columns)
        return self._columns == other

    def __repr__(self) -> str:
        return repr(self._columns)

    def __reduce__(self) -> tuple[type, tuple[list[str], dict[int, Column]]]:
        return ColumnList, (self.names, self.annotated_columns)


@dataclass(frozen=True)
class Schema(MigrationMixin):
    """A model's input columns and output labels."""

    columns: Sequence[Column]
    #: Whether the names come from the user, so that input columns are matched by name.
    has_names: bool
    #: Each output's sorted class labels; empty for regression.
    classes: tuple[tuple[Label, ...], ...] = ()
    #: How to read a file for this model, as JSON values: the target's name, a wavelength grid and so on.
    read_config: dict[str, Any] = field(default_factory=dict)
    #: The `dtype.str` of predicted labels, or of a regression target of times; otherwise empty.
    label_dtype: str = ""
    #: The time zone of a regression target of zoned times.
    target_zone: str = ""
    #: Whether the training frame's column labels were numbers, tuples or similar. `names` are then their
    #: text, unless they were 0, 1, 2..., which leaves `has_names` false.
    has_non_text_names: bool = False
    #: Whether the columns' `source_type` was recorded. Format 1 lacks it, so its columns accept any type.
    has_source_types: bool = False

    _renamed_attributes: ClassVar[Mapping[str, str]] = {"named": "has_names", "reading": "read_config"}

    __getstate__ = get_field_values

    def __post_init__(self) -> None:
        if not isinstance(self.columns, ColumnList):
            columns = ColumnList([column.name for column in self.columns], dict(enumerate(self.columns)))
            object.__setattr__(self, "columns", columns)

    @cached_property
    def names(self) -> list[str]:
        """The column names."""
        return cast(ColumnList, self.columns).names

    @property
    def annotated_columns(self) -> dict[int, Column]:
        """The columns that have a non-default encoding, by index."""
        return cast(ColumnList, self.columns).annotated_columns

    @cached_property
    def encoded_indices(self) -> list[int]:
        """The indices of the columns that need encoding."""
        return [index for index, column in self.annotated_columns.items() if column.needs_encoding]

    @cached_property
    def numeric_row_shape(self) -> tuple[int, int] | None:
        """The shape of a one-row input, or None if a column needs encoding."""
        return None if self.encoded_indices else (1, len(self.names))

    @property
    def category_counts(self) -> Int32s:
        """The number of categories of each column; 0 for a column that is split by threshold."""
        counts = np.zeros(len(self.columns), np.int32)
        counts[list(self.annotated_columns)] = [
            len(column.categories) * column.is_nominal for column in self.annotated_columns.values()
        ]
        return counts

    def get_labels(self, output: int = 0) -> Array:
        """Return the class labels of `output` as an array."""
        if self.label_dtype == "|O":
            # `np.array` would turn tuple labels into rows.
            return np.fromiter(self.classes[output], object)
        return np.array(self.classes[output], dtype=self.label_dtype or None)

    def set_input_attributes(self, estimator: object) -> None:
        """Set `n_features_in_` on `estimator`, and `feature_names_in_` if the names are strings."""
        attributes = vars(estimator)
        attributes["n_features_in_"] = len(self.columns)
        attributes.pop("feature_names_in_", None)
        if self.has_names and not self.has_non_text_names:
            attributes["feature_names_in_"] = np.array(self.names, dtype=object)

    def find_incompatible_column(self, other: "Schema") -> Column | None:
        """Return the first column that `other` encodes differently. Both must have the same column count."""
        compares_source_types = self.has_source_types and other.has_source_types
        for column, other_column in zip(self.columns, other.columns, strict=True):
            if not compares_source_types or "empty" in (column.source_type, other_column.source_type):
                other_column = replace(other_column, source_type=column.source_type)
            if column != other_column:
                return column
        return None

    def select_columns(self, indices: Sequence[int]) -> Self:
        """Return the schema of the features at `indices`, without the target."""
        return replace(self.drop_target(), columns=tuple(self.columns[index] for index in indices))

    def drop_target(self) -> Self:
        """Return the schema of the features alone."""
        return replace(self, classes=(), read_config={}, label_dtype="", target_zone="")
