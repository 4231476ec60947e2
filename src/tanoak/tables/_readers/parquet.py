"""Read a Parquet file, or a directory of parts as Spark, Hive and Dask write it."""

import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from tanoak._utils.packing import pack_consecutive
from tanoak.tables._diagnostics import format_list, quote_value
from tanoak.tables._readers.table_file import BATCH_VALUES, TableFile
from tanoak.tables.options import TableError

_SUFFIXES = (".parquet", ".parq", ".pq")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_DASK_INDEX = "__null_dask_index__"


def is_parquet(path: Path) -> bool:
    """Return whether the file `path` starts with Parquet's signature, and not with the text PAR1."""
    with path.open("rb") as file:
        return file.read(4) == b"PAR1" and not file.read(1).decode("latin-1").isprintable()


def find_parquet_parts(directory: Path) -> list[Path]:
    """Return the Parquet files below `directory` in natural order, or none if it has FITS files."""
    parts = []
    for path in directory.rglob("*"):
        # Writers mark their metadata and temporary files with these prefixes.
        if any(name[0] in "._" and "=" not in name for name in path.relative_to(directory).parts):
            continue
        if re.search(r"(?i)\.f(its?|ts)(\.gz)?$", path.name):
            return []
        if path.is_file() and (path.suffix.lower() in _SUFFIXES or is_parquet(path)):
            parts.append(path)
    return sorted(parts, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))


@dataclass(frozen=True)
class ParquetChunk:
    """Consecutive rows of one file of a table. It is picklable, so another process can read it."""

    path: Path
    row_groups: list[int]
    #: The rows to read, counted from the first of `row_groups`.
    rows: range
    #: The types of the stored columns, which all files share.
    schema: pa.Schema
    #: The columns that the file's subdirectories add.
    constants: dict[str, pa.Scalar]

    @property
    def columns(self) -> list[str]:
        return [*self.schema.names, *self.constants]

    def iterate_batches(self) -> Iterator[pa.Table]:
        """Yield the rows, in batches of bounded size."""
        from pyarrow.parquet import ParquetFile

        batch_size, stop = max(2048, BATCH_VALUES // max(1, len(self.schema))), 0
        # With `buffer_size`, Arrow reads a large row group incrementally.
        with (
            self.path.open("rb") as stream,
            ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False) as file,
        ):
            for batch in file.iter_batches(batch_size, self.row_groups):
                start, stop = stop, stop + len(batch)
                batch = batch[max(0, self.rows.start - start) : self.rows.stop - start]
                table = pa.table(batch).select(self.schema.names).cast(self.schema).replace_schema_metadata()
                for key, value in self.constants.items():
                    table = table.append_column(key, pa.repeat(value, len(table)))
                yield table
                if stop >= self.rows.stop:
                    return


def open_parquet(path: Path, parts: Sequence[Path]) -> TableFile:
    """Open the files `parts` of `path` as one table. A subdirectory key=value adds a column."""
    chunks = list_parquet_chunks(path, parts)
    columns, row_count = chunks[0].columns, sum(len(chunk.rows) for chunk in chunks)

    def iterate_batches() -> Iterator[pa.Table]:
        for chunk in chunks:
            yield from chunk.iterate_batches() if chunk.rows else ()

    return TableFile(
        _get_table_name(path),
        columns,
        iterate_batches,
        is_typed=True,
        estimated_bytes=4 * row_count * len(columns),
    )


def list_parquet_chunks(
    path: Path, parts: Sequence[Path], target_rows: int = sys.maxsize, max_rows: int = sys.maxsize
) -> list[ParquetChunk]:
    """Divide `parts` into chunks of whole row groups with up to `target_rows`, and at least one per file.

    A row group is divided only if it exceeds `max_rows`, because each chunk decodes it from its start.
    """
    from pyarrow.parquet import ParquetFile

    schemas, group_sizes, chunks = [], [], []
    for part in parts:
        # Arrow rejects a path that the locale cannot decode, so Python opens the file.
        with part.open("rb") as stream, ParquetFile(stream) as file:
            schemas.append(file.schema_arrow)
            group_sizes.append([file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)])
    partitions = _parse_partitions(path, parts)
    schema = _unify_schemas(_get_table_name(path), parts, schemas)
    partitions = {key: values for key, values in partitions.items() if key not in schema.names}
    schema = pa.schema(field for field in schema if path.is_file() or field.name != _DASK_INDEX)
    for index, (part, sizes) in enumerate(zip(parts, group_sizes, strict=True)):
        constants = {key: values[index] for key, values in partitions.items()}
        for start, stop in pairwise(pack_consecutive(sizes, min(target_rows, max_rows))):
            rows, row_groups = range(sum(sizes[start:stop])), list(range(start, stop))
            for offset in rows[::max_rows] or [0]:
                chunks.append(ParquetChunk(part, row_groups, rows[offset:][:max_rows], schema, constants))
    return chunks


def _get_table_name(path: Path) -> str:
    return path.resolve().name if path.is_dir() else path.name


def _parse_partitions(path: Path, parts: Sequence[Path]) -> dict[str, pa.Array]:
    """Return each partition key with its value for each of `parts`: integers if all are, else strings."""
    pairs = [re.findall(r"([^/=]+)=([^/]*)/", part.relative_to(path).as_posix()) for part in parts]
    rows = [{unquote(key): unquote(value) for key, value in part_pairs} for part_pairs in pairs]
    partitions = {}
    for key in dict.fromkeys(key for row in rows for key in row):
        values = [None if row.get(key) == _NULL_PARTITION else row.get(key) for row in rows]
        is_integer = all(
            re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value) for value in values if value is not None
        )
        partitions[key] = pa.array(values, pa.string()).cast(pa.int64() if is_integer else pa.string())
    return partitions


def _unify_schemas(table_name: str, parts: Sequence[Path], schemas: list[pa.Schema]) -> pa.Schema:
    names = schemas[0].names
    if len(set(names)) < len(names):
        duplicate = quote_value(Counter(names).most_common(1)[0][0])
        raise TableError(f"{table_name} has more than one column named {duplicate}. Make the names unique.")
    for part, schema in zip(parts, schemas, strict=True):
        if difference := set(names).symmetric_difference(schema.names):
            columns = format_list(map(quote_value, sorted(difference)))
            raise TableError(
                f"{parts[0]} and {part} differ in the columns {columns}. "
                f"Give the path of one file, or move the other tables out of {table_name}."
            )
    try:
        return pa.unify_schemas(schemas, promote_options="permissive")
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise TableError(
            f"The files in {table_name} have incompatible types ({error}). Write them with one schema."
        ) from None
