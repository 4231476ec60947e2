"""The ranks in row-major order, as bit fields of 32-bit words.

If a row has few words, each partition *carries* them along, so that a feature is read from contiguous memory.
Otherwise a small node, whose rows lie far apart in a column, makes a local copy of them.
"""

import numpy as np

from tanoak._engine.data.dataset import Columns, TrainingSet
from tanoak._jit.decorators import jit_kernel
from tanoak._jit.intrinsics import read_unaligned
from tanoak._jit.simd import SIMD_WIDTH
from tanoak._jit.struct import Struct
from tanoak._utils.arrays import Int32s
from tanoak._utils.thread_pool import run_for_each, split_range

_TILE_ROWS = 256
_ELEMENTS_PER_TASK = 2**21


class PackedRows(Struct):
    """Feature `f` of a row is `words[row * n_words + word_index[f]] >> shift[f] & mask[f]`."""

    words: Int32s
    n_words: int
    word_index: Int32s
    shift: Int32s
    mask: Int32s


def plan_packed_rows(distinct_counts: Int32s) -> PackedRows:
    """Assign each feature its bit field, without packing any rows."""
    n_bits = np.frexp(distinct_counts - 1)[1].astype(np.int32)
    word_index, shift = np.zeros_like(n_bits), np.zeros_like(n_bits)
    n_words = _assign_bit_fields(n_bits, np.argsort(n_bits).astype(np.int32), word_index, shift)
    return PackedRows(
        words=np.empty(0, np.int32),
        n_words=n_words,
        word_index=word_index,
        shift=shift,
        mask=(1 << n_bits) - 1,
    )


def pack_rows(training: TrainingSet, plan: PackedRows, threads: int) -> PackedRows:
    """Return the packed rows, which are cached for the next forest."""
    if "words" not in training.derived:
        columns = training.columns
        result = plan.replace_fields(words=np.empty(columns.n_rows * plan.n_words + SIMD_WIDTH, np.int32))
        chunks = split_range(columns.n_rows, max(_TILE_ROWS, _ELEMENTS_PER_TASK // len(plan.word_index)))
        by_word = np.argsort(plan.word_index).astype(np.int32)
        # Each tree fills in the fields of the projections.
        by_word = by_word[columns.rank_bytes[by_word] > 0]

        def pack_chunk(rows: slice) -> None:
            _pack_row_range(columns, result, by_word, np.zeros(_TILE_ROWS, np.int32), rows.start, rows.stop)

        run_for_each(pack_chunk, chunks, min(threads, len(chunks)))
        training.derived["words"] = result
    cached: PackedRows = training.derived["words"]
    return cached


@jit_kernel
def _assign_bit_fields(n_bits: Int32s, narrowest_first: Int32s, word_index: Int32s, shift: Int32s) -> int:
    """Fill each word with the widest fields that are left, and then with the narrowest."""
    low, high, n_words, used = 0, len(n_bits) - 1, 1, 0
    while low <= high:
        if used + n_bits[narrowest_first[high]] <= 32:
            feature = narrowest_first[high]
            high -= 1
        elif used + n_bits[narrowest_first[low]] <= 32:
            feature = narrowest_first[low]
            low += 1
        else:
            n_words, used = n_words + 1, 0
            continue
        word_index[feature], shift[feature] = n_words - 1, used % 32
        used += n_bits[feature]
    return n_words


@jit_kernel
def _pack_row_range(
    columns: Columns, result: PackedRows, by_word: Int32s, tile: Int32s, start: int, stop: int
) -> None:
    """Build each word for a tile of rows in contiguous memory, and only then scatter it to the rows."""
    for first in range(start, stop, _TILE_ROWS):
        count = min(_TILE_ROWS, stop - first)
        for i in range(len(by_word)):
            feature = by_word[i]
            step, shift, mask = columns.rank_bytes[feature], result.shift[feature], result.mask[feature]
            source = columns.ranks_by_column[columns.column_start[feature] + first * step :]
            for row in range(count):
                rank = source[row] if step == 1 else read_unaligned(np.int32, source, row * step) & mask
                tile[row] |= rank << shift
            if i + 1 == len(by_word) or result.word_index[by_word[i + 1]] != result.word_index[feature]:
                target = result.words[first * result.n_words + result.word_index[feature] :]
                for row in range(count):
                    target[row * result.n_words], tile[row] = tile[row], 0
