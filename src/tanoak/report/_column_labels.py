"""The names, descriptions and units under which a report shows columns."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tanoak._model.schema import Schema
from tanoak._utils.typing import PathLike
from tanoak.report._formatting import format_value, quote_name
from tanoak.tables._column_metadata import ColumnMetadata, merge_metadata, split_unit
from tanoak.tables._column_names import deduplicate_names, get_name_key
from tanoak.tables._diagnostics import quote_value
from tanoak.tables._metadata_file import read_metadata_file
from tanoak.tables._parsing.dates import DATE_PARTS
from tanoak.tables._schema.read_config import ReadConfig

#: A metadata table, or each column's description or (description, unit).
type MetadataLike = PathLike | Mapping[str, str | Sequence[str]]


@dataclass(frozen=True)
class ColumnLabels:
    """Formats column names and values. Every method takes the name that the model has."""

    metadata: ColumnMetadata = field(default_factory=dict)
    #: The display names of unnamed time columns and of their date parts.
    display_names: dict[str, str] = field(default_factory=dict)

    def get_name(self, name: str) -> str:
        """Return `name`, or "time" for an unnamed time column."""
        return self.display_names.get(name, name)

    def get_description(self, name: str) -> str:
        """Return the description, or "" if there is none or it repeats the name."""
        description = self.metadata.get(name, ["", ""])[0]
        return "" if get_name_key(description) == get_name_key(name) else description

    def get_unit(self, name: str) -> str:
        """Return the unit in the metadata, or else in brackets after the name, or else ""."""
        suffix = split_unit(name)[1]
        return self.metadata.get(name, ["", ""])[1] or ("" if suffix in DATE_PARTS else suffix)

    def describe_column(self, name: str, is_quoted: bool = False) -> str:
        """Return 'Coal flow (DGS3)', or only the name if there is no description."""
        description, text = self.get_description(name), self.get_name(name)
        subject = quote_name(description or text) if is_quoted else description or text
        return f"{subject} ({text})" if description else subject

    def append_unit(self, text: str, name: str) -> str:
        """Return the axis label or table heading `text`, with the unit of the column `name`."""
        unit = self.get_unit(name)
        return f"{text} ({unit})" if unit and split_unit(text)[1] != unit else text

    def format_quantity(self, value: object, name: str) -> str:
        """Return `value` followed by the unit of the column `name`."""
        return f"{format_value(value)} {self.get_unit(name)}".rstrip()

    def rename_columns(self, message: str) -> str:
        """Replace the quoted names in a diagnostic with their display names."""
        for name, display_name in self.display_names.items():
            message = message.replace(quote_value(name), quote_value(display_name))
        return message


def create_column_labels(
    schema: Schema,
    target: str | None,
    metadata: MetadataLike | None,
    *defaults: ColumnMetadata,
    time: str | None = None,
) -> ColumnLabels:
    """Combine the metadata that `schema` stores, then `defaults`, then the user's `metadata`.

    `time` is a time column that need not be a feature.
    """
    config = ReadConfig.from_schema(schema)
    names = list(dict.fromkeys([*config.columns, *schema.names, *filter(None, [target])]))
    merged = merge_metadata(config.metadata, *defaults, resolve_metadata(metadata, names))
    time_names = [column.name for column in schema.annotated_columns.values() if column.kind == "time"]
    time_names += [source for source, _ in config.parts.values()] + list(filter(None, [config.time, time]))
    display_names = _name_time_columns(time_names, names)
    for source, display_name in list(display_names.items()):
        parts = (name for name in names if name.startswith(f"{source} ("))
        display_names |= {name: display_name + name.removeprefix(source) for name in parts}
    return ColumnLabels(merged, display_names)


def resolve_metadata(metadata: MetadataLike | None, names: Sequence[str]) -> ColumnMetadata:
    """Read or validate `metadata` for the columns `names`."""
    if metadata is None:
        return {}
    if not isinstance(metadata, Mapping):
        return read_metadata_file(metadata, names)
    resolved = {}
    for name, entry in metadata.items():
        texts = [entry, ""] if isinstance(entry, str) else entry
        if not isinstance(texts, Sequence) or [isinstance(text, str) for text in texts] != [True, True]:
            raise ValueError(f"metadata[{name!r}]={entry!r} must be a description or (description, unit).")
        resolved[name] = list(texts)
    return resolved


def is_unnamed(name: str) -> bool:
    """Return whether `name` is one that a reader or pandas generates."""
    return bool(re.fullmatch(r"column\d+", get_name_key(name)))


def _name_time_columns(time_names: Iterable[str], reserved: Collection[str]) -> dict[str, str]:
    unnamed = list(filter(is_unnamed, dict.fromkeys(time_names)))
    return dict(zip(unnamed, deduplicate_names(["time"] * len(unnamed), reserved), strict=True))
