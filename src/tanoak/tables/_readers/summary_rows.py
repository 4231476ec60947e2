"""Drop totals, subtotals, means and other summary rows, which are identified by arithmetic, not by label."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tanoak._utils.arrays import Array
from tanoak.tables._diagnostics import TableDiagnostics, quote_value
from tanoak.tables._parsing import numbers
from tanoak.tables._parsing.patterns import PADDING
from tanoak.tables._readers.summary_search import SummarySearch

_MAX_SAMPLED_COLUMNS, _SAMPLE_ROWS = 64, 48
_MAX_NUMERIC_COLUMNS, _MAX_LABEL_COLUMNS = 12, 4
_MIN_ROWS = 4
#: The rows at the end of a batch that are searched again with the next one.
_OVERLAP_ROWS = 256
#: Larger magnitudes would overflow a variance.
_MAX_MAGNITUDE = 1e100


def drop_summary_rows(batches: Iterable[pa.Table], diagnostics: TableDiagnostics) -> Iterator[pa.Table]:
    """Yield the string `batches` without their summary rows. A single batch remains a single batch."""
    columns = search = remainder = None
    for batch, next_batch in pairwise(chain(batches, [None])):
        assert batch is not None
        batch = batch if remainder is None else pa.concat_tables([remainder, batch])
        if columns is None and next_batch is not None and len(batch) < _OVERLAP_ROWS:
            remainder = batch
            continue
        columns = columns or _ColumnSelection(batch)
        if not columns.numeric_indices or (search is None and len(batch) < _MIN_ROWS):
            remainder = batch.slice(0, 0)
            yield batch
            continue
        values, rarity = columns.extract_arrays(batch)
        if search is None and next_batch is None:
            is_summary = _search_both_directions(values, rarity)
        else:
            search = search or SummarySearch(values.shape[1])
            is_last = next_batch is None
            is_summary = search.search_batch(values, rarity, is_last, 0 if is_last else _OVERLAP_ROWS)
        batch, remainder = batch.slice(0, len(is_summary)), batch.slice(len(is_summary))
        if is_summary.any():
            fields = (column[is_summary.argmax()].as_py() for column in batch.columns)
            example = quote_value(" ".join(filter(None, fields)))
            message = "Skipped totals and other summaries of the data rows (--keep-totals overrides)"
            diagnostics.add_count(message, int(is_summary.sum()), example)
            batch = batch.filter(pa.array(~is_summary))
        yield batch


def _search_both_directions(values: Array, rarity: Array) -> Array:
    """Return the mask of the summary rows that are below or above their data rows."""
    is_summary = np.zeros(len(values), bool)

    def search_rows(order: slice) -> bool:
        rows = np.flatnonzero(~is_summary)[order]
        search = SummarySearch(values.shape[1])
        is_summary[rows] = search.search_batch(values[rows], rarity[rows], is_last=True)
        return bool(is_summary[rows].any())

    search_rows(np.s_[:])
    # A pivot table has its subtotals above their groups, but its grand total in the last row.
    if search_rows(np.s_[::-1]) or (not is_summary[-1] and search_rows(np.s_[-2::-1])):
        search_rows(np.s_[:])
    return is_summary


class _ColumnSelection:
    """The few columns that are examined, so that the cost does not grow with the table's width."""

    def __init__(self, batch: pa.Table) -> None:
        width, half = batch.num_columns, _MAX_SAMPLED_COLUMNS // 2
        # A column that is totalled is not blank in the summary rows.
        indices = sorted(range(width), key=lambda index: batch.column(index).null_count)
        indices = sorted({0, width - 1, *indices[:half], *indices[:: 1 + width // half]})
        sample_rows = pa.array(range(0, len(batch), 1 + len(batch) // _SAMPLE_ROWS), pa.int64())
        samples = {
            index: pc.utf8_trim(pc.unique(batch.column(index).take(sample_rows)).drop_null(), PADDING)
            for index in indices
        }
        all_strings = pa.chunked_array([sample.cast(pa.string()) for sample in samples.values()])
        self._decimal_mark = numbers.detect_decimal_mark(all_strings) or "."
        number_counts = {
            index: pc.count(self._parse_numbers(sample)).as_py() for index, sample in samples.items()
        }
        numeric_indices = [i for i in indices if 2 * number_counts[i] >= max(2, len(samples[i]))]
        self._label_indices = [i for i in indices if i not in numeric_indices][:_MAX_LABEL_COLUMNS]
        numeric_indices.sort(
            key=lambda i: (number_counts[i] < 4, batch.column(i).null_count, -number_counts[i])
        )
        self.numeric_indices = numeric_indices[:_MAX_NUMERIC_COLUMNS]
        if 0 in numeric_indices[_MAX_NUMERIC_COLUMNS:]:
            # The label of a summary row is usually in the first column, whatever that column's type.
            self.numeric_indices[-1] = 0

    def extract_arrays(self, batch: pa.Table) -> tuple[Array, Array]:
        """Return the `values` and the `rarity` for `SummarySearch.search_batch`."""
        columns = (self._parse_numbers(batch.column(i).combine_chunks()) for i in self.numeric_indices)
        values = np.array([column.to_numpy(zero_copy_only=False) for column in columns]).T
        values[np.abs(values) > _MAX_MAGNITUDE] = np.nan
        rarity = np.zeros(len(batch))
        classes = [is_missing for is_missing in np.isnan(values).T if is_missing.any()]
        for index in self._label_indices:
            labels = pc.fill_null(batch.column(index), "").combine_chunks()
            # Among distinct labels, such as dates, the length shows the exception.
            classes += [labels.dictionary_encode().indices.to_numpy(), pc.binary_length(labels).to_numpy()]
        for codes in classes:
            rarity = np.maximum(rarity, _compute_rarity(codes.astype(np.intp)))
        return values, rarity

    def _parse_numbers(self, strings: pa.Array) -> pa.Array:
        if self._decimal_mark == ".":
            with suppress(pa.ArrowInvalid):
                # A failing cast is slow, and a prefix nearly always predicts the failure.
                strings[:_SAMPLE_ROWS].cast(pa.float64())
                return strings.cast(pa.float64())
        encoded = strings.dictionary_encode()
        distinct = numbers.parse_numbers(pc.utf8_trim(encoded.dictionary, PADDING), None, self._decimal_mark)
        return distinct.values.cast(pa.float64(), safe=False).take(encoded.indices)


def _compute_rarity(codes: Array) -> Array:
    """Return, for each of `codes`, -log2 of the fraction of rows whose code is at most as frequent."""
    counts = np.bincount(codes)
    sorted_counts = np.sort(counts)
    row_counts = np.cumsum(sorted_counts)[np.searchsorted(sorted_counts, counts, "right") - 1]
    return np.asarray(np.log2(len(codes) / np.maximum(row_counts, 1))[codes])
