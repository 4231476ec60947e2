"""Find the rows of a matrix that are statistics of the rows above them.

group
    The data rows between two blocks.
block
    Consecutive summary rows. The first is a statistic of the preceding group; others may span more groups.
evidence
    The log2 likelihood ratio of "summary row" to "data row". It is high if a value equals a statistic to a
    precision at which the column's other values rarely would.
rarity
    The evidence in a row's labels and blank fields, which is independent of the arithmetic.

Blocks are accepted once their cumulative evidence reaches `_MIN_EVIDENCE`. A coincidental block corrupts the
sum of the next group, so later blocks confirm a weak block only if it is real.
"""

import math
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tanoak._utils.arrays import Array

MAX_FOOTER_ROWS = 10
_MIN_EVIDENCE, _CONVINCING_EVIDENCE = 14, 8
#: Subtracted for each further block, so that a run of marginal blocks loses evidence.
_BLOCK_PENALTY = 4
#: The prior probabilities of what a field of a summary row contains.
_SUM_PRIOR, _MEAN_PRIOR, _OTHER_STATISTIC_PRIOR, _UNKNOWN_PRIOR = 0.4, 0.2, 0.05, 0.25
#: The rarity from which a row counts as labelled. Subtotals of pairs are a third of the rows.
_MIN_RARITY = 1.4
#: Covers sums that were accumulated in single precision.
_RELATIVE_TOLERANCE = 1e-6
#: A labelled total may omit a few rows, such as those that were inserted after it was computed.
_STALE_TOLERANCE, _MIN_STALE_ROWS = 0.05, 20
#: Subtracted where a counter runs through every row, since summaries are seldom numbered.
_ROW_NUMBER_PENALTY = 7
_MAX_SPANNED_GROUPS = 400
_MIN_LONG_GROUP_ROWS, _CONSPICUOUS_RARITY = 256, 5


class _Block(NamedTuple):
    start: int
    stop: int
    evidence: float


class SummarySearch:
    """A search over consecutive batches, which keeps only counts and sums of the earlier ones."""

    def __init__(self, column_count: int) -> None:
        #: The count and the sum of the data values, of shape (2, n_columns), above the next row.
        self._totals = np.zeros((2, column_count))
        #: `_totals` at the start of the table and of each later group.
        self._group_starts = [self._totals]
        #: The rarity that is expected of the next subtotal, given the previous ones.
        self._subtotal_rarity = 0.0

    def search_batch(self, values: Array, rarity: Array, is_last: bool, overlap: int = 0) -> Array:
        """Return the summary mask of the leading rows. The others, at most `overlap`, must be passed again.

        `values` has shape (n_rows, n_columns) and is NaN for non-numbers. `rarity` has shape (n_rows,).
        """
        self._scorer, self._values, self._rarity = _RowScorer(values), values, rarity
        self._footer_start = len(values) - MAX_FOOTER_ROWS if is_last else len(values)
        self._is_summary = np.zeros(len(values), bool)
        self._is_conspicuous = (rarity >= _CONSPICUOUS_RARITY) | self._scorer.find_extreme_rows()
        self._is_conspicuous[-MAX_FOOTER_ROWS:] = True
        position = 0
        while blocks := self._find_confirmed_blocks(position):
            for block in blocks:
                position = self._append_block(position, block)
            mean_group_size = self._totals[0].max() / (len(self._group_starts) - 1)
            self._subtotal_rarity = min(self._rarity[blocks[-1].start], math.log2(1 + mean_group_size))
            del self._group_starts[1:-_MAX_SPANNED_GROUPS]
        stop = max(position, len(values) - overlap)
        self._totals = self._totals + _compute_totals(values[position:stop]).sum(axis=0)
        return self._is_summary[:stop]

    def _append_block(self, group_start: int, block: _Block) -> int:
        """Record `block` and the group above it. Return the start of the next group."""
        self._totals = self._totals + _compute_totals(self._values[group_start : block.start]).sum(axis=0)
        self._group_starts.append(self._totals)
        self._is_summary[block.start : block.stop] = True
        return block.stop

    def _find_confirmed_blocks(self, start: int) -> list[_Block]:
        """Return the next blocks from row `start` whose joint evidence suffices, or an empty list."""
        totals, group_count, row_count = self._totals, len(self._group_starts), len(self._values)
        has_subtotals = group_count > 2
        blocks, position, evidence, is_confirmed = [], start, float(_BLOCK_PENALTY), False
        while not is_confirmed and evidence > -2 * _MIN_EVIDENCE:
            if not (block := self._find_block(position, row_count, -2 if has_subtotals else 1)):
                break
            blocks.append(block)
            position = self._append_block(position, block)
            evidence += block.evidence - _BLOCK_PENALTY
            # The last subtotal has no later block to confirm it.
            is_confirmed = evidence >= _MIN_EVIDENCE or (
                has_subtotals and position == row_count > self._footer_start
            )
        self._totals, self._is_summary[start:position] = totals, False
        del self._group_starts[group_count:]
        if len(blocks) <= is_confirmed:
            return blocks
        # A coincidental block can hide a real one, or be too small to change the real one's statistic.
        if not is_confirmed:
            block = self._find_block(start, row_count, _MIN_EVIDENCE)
            return [block] if block else []
        block = self._find_block(start, position, max(_MIN_EVIDENCE, blocks[-1].evidence) - _BLOCK_PENALTY)
        return [block] if block and block.start == blocks[-1].start else blocks

    def _find_block(self, start: int, limit: int, min_evidence: float) -> _Block | None:
        """Return the block that ends the group from row `start`, if one begins above row `limit`."""
        row_count, stop, window = len(self._values), start, 32
        totals, blocks = self._totals - self._group_starts[-1], list[_Block]()
        while stop < limit and not blocks:
            rows = np.arange(stop, min(limit, stop + window))
            increments = _compute_totals(self._values[stop : stop + len(rows)])
            # Only a rare label or an extreme value can end a long group, so most rows need no score.
            is_candidate = self._is_conspicuous[rows] | (rows < start + _MIN_LONG_GROUP_ROWS)
            is_candidate[0] = True
            segment_totals = np.add.reduceat(increments, np.flatnonzero(is_candidate))
            cumulative = np.concatenate([totals[None], segment_totals]).cumsum(axis=0)
            totals, stop, window = cumulative[-1], stop + len(rows), min(4 * window, 1 << 14)
            rows, group_sizes = rows[is_candidate], cumulative[:-1, 0].max(axis=1)
            is_labelled = self._rarity[rows] >= _MIN_RARITY
            is_final = (rows == row_count - 1) & (rows >= self._footer_start)
            allows_mean = is_labelled | (rows >= max(self._footer_start, start + MAX_FOOTER_ROWS))
            allows_stale = is_labelled & (len(self._group_starts) == 1)
            evidence = self._scorer.score_rows(rows, rows - 1, cumulative[:-1], allows_stale, allows_mean)
            evidence[(evidence <= 0) | (group_sizes < 2)] = -np.inf
            # Any row of the group could have matched, but there is only one last row.
            evidence += self._rarity[rows] - np.log2(np.where(is_final, 1, group_sizes + 8))
            # The first convincing row wins, since a later one would include it in its statistic.
            preference = evidence.clip(max=_CONVINCING_EVIDENCE)
            # The subtotal of one row is a copy of it, which only later blocks can confirm.
            if rows[0] == start and len(rows) > 1 and group_sizes[1] == 1 and not (evidence[2:3] > 2).any():
                first, second = self._values[start : start + 2]
                if set((second == first)[~np.isnan(second)]) == {True}:
                    evidence[1], preference[1] = 2, _CONVINCING_EVIDENCE - 1
            # Subtotals are labelled alike, so a plainer row needs full evidence.
            is_plainer = self._rarity[rows] < self._subtotal_rarity - 1
            evidence[is_plainer & (evidence < _MIN_EVIDENCE)] = -np.inf
            best = np.where(evidence >= min_evidence, preference, -np.inf).argmax()
            if evidence[best] >= min_evidence:
                blocks.append(self._extend_block(start, int(rows[best]), evidence[best]))
        if limit == row_count and all(block.stop >= self._footer_start for block in blocks):
            last_start = blocks[0].start if blocks else row_count
            for row in range(row_count - 1, max(start + 1, self._footer_start - 1), -1):
                if self._rarity[row] < _MIN_RARITY:
                    break
                if row <= last_start and (score := self._score_all_statistics(start, row, row).max()) >= 3:
                    blocks.append(self._extend_block(start, row, score + self._rarity[row] - 2))
        block = max(blocks, key=lambda block: block.evidence, default=None)
        return block if block and block.evidence >= min_evidence else None

    def _extend_block(self, group_start: int, start: int, evidence: float) -> _Block:
        """Return the block that begins at row `start`, whose own evidence is `evidence`."""
        stop, row_count = start + 1, len(self._values)
        spans_table = len(self._group_starts) == 1 and start >= 2 * MAX_FOOTER_ROWS
        while stop < row_count:
            scores, rarity = self._score_all_statistics(group_start, start, stop), self._rarity[stop]
            score = scores.max()
            # Labelled rows below a grand total may hold any statistic, such as a ratio.
            is_footer = (
                spans_table
                and stop >= self._footer_start
                and self._rarity[stop:].min() >= max(_MIN_RARITY, math.log2(row_count / MAX_FOOTER_ROWS) - 1)
            )
            # Each group gives a data row another chance to follow a block.
            min_evidence = _CONVINCING_EVIDENCE + 2 + math.log2(len(self._group_starts))
            has_evidence = score > 2 and score + rarity >= (6 if stop == row_count - 1 else min_evidence)
            if not (is_footer or has_evidence):
                break
            spans_table = spans_table or scores[0] == score
            evidence += score + rarity - 2 if score > 2 else 0
            stop += 1
        return _Block(start, stop, evidence)

    def _score_all_statistics(self, group_start: int, group_stop: int, row: int) -> Array:
        """Return the evidence that `row` summarises the rows from each group start to `group_stop`."""
        group = self._values[group_start:group_stop]
        totals = self._totals + _compute_totals(group).sum(axis=0) - np.array(self._group_starts)
        is_labelled = self._rarity[row] >= _MIN_RARITY
        statistics = None
        if len(group) > 1 and (is_labelled or row >= self._footer_start):
            statistics = np.full((len(_describe_columns(group[:2])), *totals[:, 0].shape), np.nan)
            statistics[:, -1] = _describe_columns(group)
            if row >= self._footer_start and len(totals) > 1:
                statistics[:, 0] = _describe_columns(
                    self._values[:group_stop][~self._is_summary[:group_stop]]
                )
        rows, previous_rows = np.full(len(totals), row), np.full(len(totals), group_stop - 1)
        allows_stale, allows_mean = is_labelled & (np.arange(len(totals)) == 0), np.ones(len(totals), bool)
        evidence = self._scorer.score_rows(rows, previous_rows, totals, allows_stale, allows_mean, statistics)
        evidence[1:-1] -= math.log2(len(totals))
        return evidence


class _RowScorer:
    """Compute evidence from the precision and the distribution of each column of one batch."""

    def __init__(self, values: Array) -> None:
        self._values = values
        self._has_row_numbers = (np.abs(np.diff(values, axis=0)) == 1).all(axis=0).any()
        self._sorted_columns = [np.sort(column[~np.isnan(column)]) for column in values.T]
        self._units, self._steps = np.array(list(map(_infer_precision, self._sorted_columns))).T

    def find_extreme_rows(self) -> Array:
        """Return the mask of the rows with a value among the lowest or highest 0.5% of its column."""
        is_extreme = np.zeros(len(self._values), bool)
        for column, ordered in zip(self._values.T, self._sorted_columns, strict=True):
            if len(ordered):
                count = min(len(ordered) - 1, 2 + len(ordered) // 200)
                is_extreme |= (column < ordered[count]) | (column > ordered[-1 - count])
        return is_extreme

    def score_rows(
        self,
        rows: Array,
        previous_rows: Array,
        totals: Array,
        allows_stale: Array,
        allows_mean: Array,
        other_statistics: Sequence[Array] | Array | None = None,
    ) -> Array:
        """Return the evidence for each of `rows`, given the `totals` and the last row of its data rows."""
        values, previous = self._values[rows], self._values[previous_rows]
        counts, sums = totals[:, 0], totals[:, 1]
        means = np.where(allows_mean[:, None], sums / np.maximum(counts, 1), np.nan)
        # The rounding errors of the terms accumulate as a random walk; this is four standard deviations.
        sum_tolerance = 1.2 * self._units * np.sqrt(counts)
        is_stale = allows_stale[:, None] & (counts >= _MIN_STALE_ROWS)
        # In a doubling sequence, every value is the sum of its predecessors.
        is_doubling = (counts > 2) & (
            np.abs(sums - 2 * previous) <= sum_tolerance + 2 * np.abs(values - sums)
        )
        sum_tolerance = np.where(is_stale, sum_tolerance + _STALE_TOLERANCE * np.abs(sums), sum_tolerance)
        hypotheses = [
            (np.where(is_doubling, np.nan, sums), sum_tolerance, _SUM_PRIOR),
            (means, self._units / np.sqrt(counts + 1), _MEAN_PRIOR),
        ]
        if other_statistics is not None:
            hypotheses += [(other, np.zeros(1), _OTHER_STATISTIC_PRIOR) for other in other_statistics]
        # A value that repeats its predecessor or continues a counter (1, 2, 3) is no evidence.
        continuation = 2 * previous - self._values[np.maximum(previous_rows - 1, 0)]
        is_predictable = (values == previous) | (np.abs(values - continuation) < self._units / 2)
        magnitudes = np.where(~is_predictable & (counts > 0), np.abs(values), np.nan)
        ratios, is_tied = np.where(np.isnan(magnitudes), 1, _UNKNOWN_PRIOR), np.zeros(values.shape, bool)
        # A rounded value retains two significant digits.
        max_rounding = np.minimum(0.5, 0.05 * magnitudes + self._units / 2)
        for expected, tolerance, prior in hypotheses:
            errors = np.abs(values - expected)
            excess = errors - tolerance - _RELATIVE_TOLERANCE * magnitudes
            i, j = np.nonzero(excess <= max_rounding)
            if not len(i):
                continue
            units = _get_decimal_units(values[i, j])
            is_match = excess[i, j] <= units / 2
            i, j, units = i[is_match], j[is_match], units[is_match]
            widths = np.maximum(2 * errors[i, j], np.where(units < self._units[j], units, self._steps[j]))
            widths = np.maximum(widths, _RELATIVE_TOLERANCE * np.abs(values[i, j]))
            probabilities, has_ties = self._estimate_probabilities(values[i, j], widths, j)
            if prior != _SUM_PRIOR:
                # In a smooth series, a value is as close to any such statistic as its predecessor is.
                distances = np.abs(values[i, j] - previous[i, j])
                probabilities = np.fmax(probabilities, widths / (widths + 4 * distances))
            ratios[i, j] += prior / probabilities
            is_tied[i, j] |= has_ties
        # A few values on an undetected grid, such as multiples of 1/47, often add up to another.
        evidence = np.minimum(np.log2(ratios), 10 + 2 * np.log2(counts.clip(min=1)))
        # Values that other rows share may be copies of one row, which is a single coincidence.
        tied_evidence = np.minimum((evidence * is_tied).sum(axis=1), math.log2(len(self._values)))
        has_row_number = self._has_row_numbers & (rows < len(self._values) - 1)
        return np.asarray(
            tied_evidence + (evidence * ~is_tied).sum(axis=1) - _ROW_NUMBER_PENALTY * has_row_number
        )

    def _estimate_probabilities(self, values: Array, widths: Array, columns: Array) -> tuple[Array, Array]:
        """Return the probability that another row is within `widths` around `values`, and whether one is."""
        probabilities, tie_counts = np.empty(len(values)), np.empty(len(values))
        for index in np.unique(columns):
            column, mask = self._sorted_columns[index], columns == index
            width = widths[mask]
            low = np.searchsorted(column, values[mask] - width / 2)
            high = np.searchsorted(column, values[mask] + width / 2, "right")
            tie_counts[mask] = high - low - 1
            # A nearest-neighbour density estimate, with two neighbours on each side.
            low, high = np.maximum(low - 2, 0), np.minimum(high + 1, len(column) - 1)
            expected_counts = np.clip(high - low, 1, 4) * width / (width + column[high] - column[low])
            probabilities[mask] = np.maximum(tie_counts[mask], expected_counts) / max(1, len(column) - 1)
        return probabilities, tie_counts > 0


def _compute_totals(values: Array) -> Array:
    """Return each row's contribution to the counts and the sums, of shape (n_rows, 2, n_columns)."""
    is_present = ~np.isnan(values)
    # Rows are contiguous, since all reductions are over them.
    return np.array([is_present.T, np.where(is_present, values, 0).T]).transpose(2, 0, 1)


def _describe_columns(values: Array) -> list[Array]:
    """Return the statistics other than the sum and the mean that spreadsheets commonly append."""
    # np.nanquantile is several times slower than sorting, which puts NaN last.
    ordered = np.sort(np.ascontiguousarray(values.T))
    counts = np.count_nonzero(~np.isnan(ordered), axis=1)
    positions = np.outer(np.maximum(counts - 1, 0), [0, 0.25, 0.5, 0.75, 1])
    low, high = (np.take_along_axis(ordered, f(positions).astype(np.intp), 1) for f in (np.floor, np.ceil))
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        variance = np.nanvar(ordered, axis=1)
        variances = [variance, variance * counts / (counts - 1)]
    return [*(low + (high - low) * (positions % 1)).T, *variances, *np.sqrt(variances), counts]


def _get_decimal_units(values: Array) -> Array:
    """Return the value of the last non-zero decimal of each of `values`: 1 for an integer, at least 1e-12."""
    units = 10.0 ** -np.arange(13)
    scaled = np.abs(values[:, None]) / units
    is_multiple = np.abs(scaled - np.rint(scaled)) <= 1e-13 * scaled
    return np.asarray(np.where(is_multiple, units, units[-1]).max(axis=1))


def _infer_precision(sorted_values: Array) -> tuple[float, float]:
    """Return the decimal unit of a column and the spacing of its values: 1 and 50 for 100, 150, 300."""
    sample = np.unique(sorted_values[:: 1 + len(sorted_values) // 256])
    if not len(sample):
        return 1, 1
    unit = np.sort(_get_decimal_units(sample))[len(sample) // 3]
    multiples = np.rint(np.clip(sample / unit, -(2**53), 2**53)).astype(np.int64)
    return unit, unit * max(1, np.gcd.reduce(multiples))
