"""Write a Parquet file, converting string columns of unformatted numbers to numeric types."""

import itertools
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from tanoak.tables._arrow_types import is_all_null, is_string_type
from tanoak.tables.options import DecimalMark, WriteOptions


def write_parquet(path: Path, batches: Iterator[pa.Table], options: WriteOptions) -> None:
    """Write `batches`. With `options.infer_numbers`, convert each string column that converts losslessly."""
    first_batch = next(batches)
    batches = itertools.chain([first_batch], batches)
    if not options.infer_numbers:
        _write_batches(path, first_batch.schema, batches)
        return
    # A column's type is known only after the last batch, so the batches are spooled to disk.
    dtypes = {
        index: pa.int64() for index, field in enumerate(first_batch.schema) if is_string_type(field.type)
    }
    nonempty_indices, mark = set(), options.decimal
    with tempfile.TemporaryFile(dir=path.parent) as spool:
        with pa.ipc.new_stream(spool, first_batch.schema) as spool_writer:
            for batch in batches:
                dtypes = {
                    i: dtype for i in dtypes if (dtype := _widen_type(dtypes[i], batch.column(i), mark))
                }
                nonempty_indices |= {index for index in dtypes if not is_all_null(batch.column(index))}
                spool_writer.write_table(batch)
        dtypes = {index: dtypes[index] for index in dtypes.keys() & nonempty_indices}
        spool.seek(0)
        converted = (_cast_columns(pa.table(batch), dtypes, mark) for batch in pa.ipc.open_stream(spool))
        _write_batches(path, _cast_columns(first_batch[:0], dtypes, mark).schema, converted)


def _write_batches(path: Path, schema: pa.Schema, batches: Iterable[pa.Table]) -> None:
    with path.open("wb") as file, pyarrow.parquet.ParquetWriter(file, schema) as writer:
        for batch in batches:
            writer.write_table(batch)


def _widen_type(dtype: pa.DataType, strings: pa.ChunkedArray, mark: DecimalMark) -> pa.DataType | None:
    """Return `dtype`, widened if necessary to represent `strings`. Return None for values such as 007."""
    integer = r"^-?(?:0|[1-9][0-9]{0,14})"
    if dtype == pa.int64() and pc.all(pc.match_substring_regex(strings, integer + "$"), min_count=0).as_py():
        return dtype
    number = rf"{integer}(?:[{mark}][0-9]+)?(?:[eE][+-][0-9][0-9]?)?$"
    return pa.float64() if pc.all(pc.match_substring_regex(strings, number), min_count=0).as_py() else None


def _cast_columns(batch: pa.Table, dtypes: dict[int, pa.DataType], mark: DecimalMark) -> pa.Table:
    columns = batch.columns
    for index, dtype in dtypes.items():
        strings = columns[index] if mark == "." else pc.replace_substring(columns[index], ",", ".")
        columns[index] = strings.cast(dtype)
    return pa.table(columns, names=batch.column_names)
