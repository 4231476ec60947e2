"""The tasks with which Dask workers read a Parquet directory: sampling, holding out, and preparing rows."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tanoak._model.schema import Category, Schema
from tanoak._utils.arrays import Array, Bools
from tanoak._utils.dask_tasks import map_on_cluster
from tanoak.distributed._partitions import TableParts
from tanoak.tables._arrow_types import is_all_null, is_numeric_type, is_opaque_type, normalize_array
from tanoak.tables._column_names import ColumnResolver
from tanoak.tables._dataset import TableDataset, read_dataset_for_schema
from tanoak.tables._parsing.column_parser import ColumnParser
from tanoak.tables._readers.dispatch import translate_corruption_errors
from tanoak.tables._readers.parquet import ParquetChunk
from tanoak.tables._readers.table_file import TableFile
from tanoak.tables._schema.feature_selection import resolve_time_order
from tanoak.tables._schema.read_config import ReadConfig
from tanoak.tables.options import ColumnRoles, ReadOptions
from tanoak.workflows.progress import track_progress

if TYPE_CHECKING:
    from distributed import Client

#: One in this many rows or groups is held out.
HOLDOUT_PERIOD = 5
#: A sample has every value of a column that has at most this many.
_MAX_LISTED_VALUES = 256


class IndexedChunk(NamedTuple):
    """A chunk, and the index of its first row in the table."""

    chunk: ParquetChunk
    first_row: int

    def read_rows(self) -> pa.Table:
        with translate_corruption_errors(self.chunk.path):
            return pa.concat_tables(self.chunk.iterate_batches())


@dataclass(frozen=True)
class ChunkPreparer:
    """Applies the parsing and cleaning that were decided on a sample to any rows of the table."""

    #: The sample's schema, with its `read_config`.
    schema: Schema
    classes: list[Category]
    target_dtype: np.dtype
    options: ReadOptions
    #: For rows in time order, the time or row index from which they are held out. Otherwise groups are.
    cutoff: float | None = None

    @property
    def config(self) -> ReadConfig:
        return ReadConfig.from_schema(self.schema)

    def prepare_rows(self, name: str, table: pa.Table) -> TableDataset | None:
        """Return the dataset of the labeled rows of `table`, or None if there are none."""
        config = self.config
        if not len(table) or (config.skip_unlabelled and is_all_null(normalize_array(table[config.target]))):
            return None
        file = wrap_table(name, table)
        dataset = read_dataset_for_schema(self.schema, self.classes, file, self.options, ColumnRoles(), True)
        return replace(dataset, y=dataset.y.astype(self.target_dtype))

    def read_partition(self, omits_holdout: bool, chunk: IndexedChunk) -> TableParts:
        """Read the features, the target and the weights of `chunk`."""
        table = chunk.read_rows()
        if omits_holdout:
            table = table.filter(~self.mark_held_out_rows(table, chunk.first_row))
        if (dataset := self.prepare_rows(chunk.chunk.path.name, table)) is None:
            return TableParts(np.empty((0, 0)), np.empty(0), None)
        return TableParts(dataset.X, dataset.y, dataset.weights)

    def compute_times(self, table: pa.Table, first_row: int) -> Array:
        """Return each row's sort key in time."""
        config, file = self.config, wrap_table("", table)
        if config.time is None:
            return first_row + np.arange(len(table))
        parser = ColumnParser(file, table, self.options, config.decimal, config.date_order)
        return np.asarray(
            resolve_time_order(table, parser, ColumnResolver(file.columns, ""), config.time, {})[1]
        )

    def mark_held_out_rows(self, table: pa.Table, first_row: int) -> Bools:
        """Mark the latest rows, or the rows of the groups that a hash of their label selects."""
        if self.cutoff is not None:
            return self.compute_times(table, first_row) >= self.cutoff
        groups = normalize_array(table[self.config.groups]).dictionary_encode(null_encoding="encode")
        hashes = np.array([zlib.crc32(str(label).encode()) for label in groups.dictionary.to_pylist()])
        return np.asarray(hashes[groups.indices.to_numpy()] % HOLDOUT_PERIOD == 0)

    def sample_held_out_rows(self, rate: float, chunk: IndexedChunk) -> pa.Table:
        """Return a random fraction `rate` of the held-out rows of `chunk`."""
        table = chunk.read_rows()
        is_sampled = np.random.default_rng(chunk.first_row).random(len(table)) < rate
        return table.filter(is_sampled & self.mark_held_out_rows(table, chunk.first_row))


def wrap_table(name: str, table: pa.Table) -> TableFile:
    """Present rows in memory as an open file."""
    return TableFile(name, table.column_names, lambda: iter([table]), is_typed=True)


def sample_chunks(client: Client, chunks: list[IndexedChunk], rate: float) -> pa.Table:
    """Return about the fraction `rate` of the rows, in order, and the rows with extreme or rare values.

    Each chunk gives one run of adjacent rows, which shows serial numbers, replicates and autocorrelation.
    """
    runs: list[pa.Table] = []
    notable_rows: list[pa.Table] = []
    with track_progress("Inspecting the columns", len(chunks)) as advance:
        for run, notable in map_on_cluster(client, _sample_chunk, rate, chunks):
            runs.append(run)
            combined = pa.concat_tables([*notable_rows, notable])
            notable_rows = [combined.take(_find_notable_rows(combined.columns[:-1]))]
            advance(1)
    table = pa.concat_tables([*runs, *notable_rows])
    rows = np.unique(table.columns[-1].to_numpy(), return_index=True)[1]
    return table.remove_column(table.num_columns - 1).take(rows)


def _sample_chunk(rate: float, chunk: IndexedChunk) -> tuple[pa.Table, pa.Table]:
    """Return a run and the notable rows, with each row's index in the table as a last column."""
    table = chunk.read_rows()
    notable_rows, row_count = _find_notable_rows(table.columns), len(table)
    table = table.append_column("", pa.array(chunk.first_row + np.arange(row_count)))
    run_length = int(np.ceil(rate * row_count))
    start = np.random.default_rng(chunk.first_row).integers(row_count - run_length + 1)
    return table.take(np.arange(start, start + run_length)), table.take(notable_rows)


def _find_notable_rows(columns: list[pa.ChunkedArray]) -> Array:
    """Return the first row with each value of a column with few values, and with each column's extremes."""
    rows = [np.zeros(1, np.int64)]
    for column in map(normalize_array, columns):
        if is_opaque_type(column.type) or column.null_count == len(column):
            continue
        # The first rows show that a column has many values, at a fraction of the cost.
        if pc.count_distinct(column[: 4 * _MAX_LISTED_VALUES]).as_py() <= _MAX_LISTED_VALUES:
            first_rows = pc.index_in(pc.unique(column), column).to_numpy()
            rows += [first_rows] * (len(first_rows) <= _MAX_LISTED_VALUES)
        if is_numeric_type(column.type) or pa.types.is_timestamp(column.type):
            extremes = pc.min_max(column).values()
            rows.append(np.array([pc.index(column, value).as_py() for value in extremes]).clip(0))
    return np.unique(np.concatenate(rows))
