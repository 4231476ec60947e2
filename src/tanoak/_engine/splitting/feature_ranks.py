"""Gather one feature's ranks for the node's rows."""

from tanoak._engine.growth.state import FIRST_WORD_BUFFER, GeneralWorkspace, TreeBuilder
from tanoak._jit.decorators import jit_function, jit_inline
from tanoak._jit.intrinsics import prefetch_element
from tanoak._jit.simd import (
    SIMD_WIDTH,
    Lanes,
    gather_ints,
    get_lane_indices,
    load_lanes,
    reduce_max,
    reduce_min,
    select_lanes,
    select_max,
    select_min,
    store_lanes,
    to_int_lanes,
)
from tanoak._utils.arrays import UInt8s

_ABOVE_ALL_RANKS = 2**31 - 1
_PREFETCH_DISTANCE = 16
#: Searching one sparse row costs about as much as scanning this many entries of a column.
_ENTRIES_PER_SEARCH = 16


@jit_inline
def get_missing_rank(builder: TreeBuilder, feature: int) -> int:
    """Return the rank of a feature's missing values, which is higher than any other."""
    return int(builder.columns.value_offsets[feature + 1] - builder.columns.value_offsets[feature])


@jit_inline
def get_row_bins(builder: TreeBuilder, feature: int) -> UInt8s:
    """Return the current tree's bin of each row, for a feature that is a projection."""
    return builder.in_bag.row_bins[builder.in_bag.first_bin + builder.columns.column_start[feature] :]


@jit_inline
def gather_ranks(builder: TreeBuilder, general: GeneralWorkspace | None, feature: int) -> tuple[int, int]:
    """Fill `NodeState.ranks`, and return the lowest and the highest."""
    node, columns = builder.node, builder.columns
    if general is not None and columns.is_sparse:
        return _gather_sparse_ranks(builder, general, feature)
    words, count = builder.params.packed_rows, node.count
    low = to_int_lanes(_ABOVE_ALL_RANKS)
    high = to_int_lanes(0)
    shift = words.shift[feature]
    mask = words.mask[feature]
    if builder.params.carries_words:
        buffer = builder.in_bag.buffers[
            (FIRST_WORD_BUFFER + words.word_index[feature]) * builder.in_bag.stride + node.start :
        ]
        last = buffer[count - 1]
        for i in range(0, count, SIMD_WIDTH):
            ranks = select_lanes(get_lane_indices() < count - i, load_lanes(buffer, i), last) >> shift & mask
            low, high = _store_ranks(builder, i, ranks, low, high)
    elif columns.rank_bytes[feature] == 0:
        bins = get_row_bins(builder, feature)
        for i in range(0, count, SIMD_WIDTH):
            low, high = _store_ranks(builder, i, gather_ints(bins, node.rows, i, 1) & mask, low, high)
    elif count <= builder.params.by_row_limit:
        local_words = builder.in_bag.local_words[words.word_index[feature] :]
        for i in range(0, count, SIMD_WIDTH):
            ranks = gather_ints(local_words, node.local_rows, i, words.n_words) >> shift & mask
            low, high = _store_ranks(builder, i, ranks, low, high)
    else:
        column = columns.ranks_by_column[columns.column_start[feature] :]
        rank_bytes = columns.rank_bytes[feature]
        for i in range(0, count, SIMD_WIDTH):
            # A constant stride of one saves a multiplication per row.
            ranks = (
                gather_ints(column, node.rows, i, 1)
                if rank_bytes == 1
                else gather_ints(column, node.rows, i, rank_bytes)
            )
            low, high = _store_ranks(builder, i, ranks & mask, low, high)
    return int(reduce_min(low)), int(reduce_max(high))


@jit_inline
def localize_packed_rows(builder: TreeBuilder) -> None:
    """Prepare a node that reads by row. The root of a subtree copies its rows, to span few pages."""
    node, in_bag, words = builder.node, builder.in_bag, builder.params.packed_rows
    local_indices = in_bag.buffers[FIRST_WORD_BUFFER * in_bag.stride + node.start :]
    if not in_bag.local_start <= node.start < in_bag.local_stop:
        in_bag.local_start, in_bag.local_stop = node.start, node.start + node.count
        for i in range(node.count):
            prefetched = node.rows[min(i + _PREFETCH_DISTANCE, node.count - 1)] * words.n_words
            for word in range(0, words.n_words, SIMD_WIDTH):
                prefetch_element(words.words, prefetched + word, True)
                store_lanes(
                    in_bag.local_words,
                    i * words.n_words + word,
                    load_lanes(words.words, node.rows[i] * words.n_words + word),
                )
            local_indices[i] = i
    for i in range(0, node.count, SIMD_WIDTH):
        store_lanes(
            node.local_rows,
            i,
            select_lanes(
                get_lane_indices() < node.count - i,
                load_lanes(local_indices, i),
                local_indices[node.count - 1],
            ),
        )


@jit_inline
def _store_ranks(
    builder: TreeBuilder, block: int, ranks: Lanes, low: Lanes, high: Lanes
) -> tuple[Lanes, Lanes]:
    store_lanes(builder.node.ranks, block, ranks)
    return select_min(low, ranks), select_max(high, ranks)


@jit_inline
def move_missing_first(builder: TreeBuilder, missing_rank: int, low: int) -> int:
    """Give the missing values the rank `low` and add one to every other rank. Return the highest."""
    node, high = builder.node, to_int_lanes(low)
    for i in range(0, node.count, SIMD_WIDTH):
        ranks = load_lanes(node.ranks, i)
        ranks = select_lanes(ranks == missing_rank, low, ranks + 1)
        store_lanes(node.ranks, i, ranks)
        high = select_max(high, ranks)
    return int(reduce_max(high))


@jit_inline
def encode_sides(builder: TreeBuilder, split_rank: int, special_rank: int, special_side: int) -> None:
    """Replace each rank with its side, 0 for left and 1 for right. `special_rank` gets `special_side`."""
    for i in range(0, builder.node.count, SIMD_WIDTH):
        ranks = load_lanes(builder.node.ranks, i)
        store_lanes(
            builder.node.ranks,
            i,
            select_lanes(
                ranks == special_rank, special_side, select_lanes(ranks > split_rank, to_int_lanes(1), 0)
            ),
        )


@jit_inline
def pad_ranks(builder: TreeBuilder) -> None:
    """Repeat the last row's rank up to a full SIMD block."""
    store_lanes(builder.node.ranks, builder.node.count, builder.node.ranks[builder.node.count - 1])


@jit_inline
def index_sparse_rows(builder: TreeBuilder, general: GeneralWorkspace) -> None:
    """Prepare to look up the node's rows in a sparse table."""
    general.visit += builder.columns.n_rows
    for i in range(builder.node.count):
        general.position[builder.node.rows[i]] = general.visit + i
    if _is_mostly_zero(builder):
        columns = builder.columns
        for i in range(builder.node.count):
            row = builder.node.rows[i]
            for entry in range(columns.row_start[row], columns.row_start[row + 1]):
                general.last_seen[columns.stored_features[entry]] = general.visit


@jit_inline
def _is_mostly_zero(builder: TreeBuilder) -> bool:
    """Return whether so many features are zero in the whole node that it pays to mark the others."""
    columns = builder.columns
    return builder.node.count * len(columns.stored_rows) < columns.n_rows * len(columns.zero_ranks) // 2


@jit_function
def list_nonzeros(builder: TreeBuilder, general: GeneralWorkspace, feature: int) -> int:
    """Put a sparse feature's non-zero ranks in the sorter with their row indices. Return their number."""
    node, columns, sorter, count = builder.node, builder.columns, builder.sorter, 0
    if _is_mostly_zero(builder) and general.last_seen[feature] != general.visit:
        return 0
    first, stop = columns.column_start[feature], columns.column_start[feature + 1]
    if stop - first == columns.n_rows:
        for index in range(node.count):
            sorter.keys[index], sorter.items[index] = columns.stored_ranks[first + node.rows[index]], index
        return node.count
    if stop - first > _ENTRIES_PER_SEARCH * node.count:
        return _list_nonzeros_by_row(builder, feature)
    for entry in range(first, stop):
        index = general.position[columns.stored_rows[entry]] - general.visit
        sorter.keys[count], sorter.items[count] = columns.stored_ranks[entry], index
        count += index >= 0
    return count


@jit_function
def _list_nonzeros_by_row(builder: TreeBuilder, feature: int) -> int:
    """Do `list_nonzeros` by a binary search in each row, so that a small node never scans a long column."""
    node, columns, sorter, count = builder.node, builder.columns, builder.sorter, 0
    for index in range(node.count):
        entry = columns.row_start[node.rows[index]]
        size = columns.row_start[node.rows[index] + 1] - entry
        while size > 1:
            entry += size >> 1 & -int(columns.stored_features[entry + (size >> 1)] <= feature)
            size -= size >> 1
        if size:
            sorter.keys[count], sorter.items[count] = columns.ranks_by_row[entry], index
            count += columns.stored_features[entry] == feature
    return count


@jit_inline
def _gather_sparse_ranks(builder: TreeBuilder, general: GeneralWorkspace, feature: int) -> tuple[int, int]:
    node, sorter, zero = builder.node, builder.sorter, int(builder.columns.zero_ranks[feature])
    count = list_nonzeros(builder, general, feature)
    for i in range(0, node.count, SIMD_WIDTH):
        store_lanes(node.ranks, i, zero)
    low = high = zero if count < node.count else sorter.keys[0]
    for i in range(count):
        node.ranks[sorter.items[i]] = sorter.keys[i]
        low, high = min(low, sorter.keys[i]), max(high, sorter.keys[i])
    pad_ranks(builder)
    return low, high
