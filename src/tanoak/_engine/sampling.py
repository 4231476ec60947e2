"""Per-tree row sampling. A sample is a draw count per row, regenerated from the seed and never stored.

When weights are draw probabilities, a heavy row would be in every sample and never out of bag. Each tree then
first excludes every row with one probability, `exclusion_rate`, and draws from the rest. It makes fewer
independent draws in that proportion and repeats some to reach the total. A row's expected count is unchanged,
and so is the ratio of distinct heavy to distinct light rows, which is what a fully grown tree responds to.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from tanoak._jit.decorators import jit_function, jit_inline, jit_kernel
from tanoak._jit.random import draw_random_bits, draw_random_index, to_unit_interval
from tanoak._jit.struct import Struct
from tanoak._model.migration import MigrationMixin
from tanoak._utils.arrays import Array, Floats, Int32s, Int64s

#: Counts are summed in 32-bit lanes.
MAX_DRAWS = 2**31 - 1
#: Under unequal draw probabilities, every row is out of bag for about this fraction of the trees or more.
MIN_OOB_FRACTION = 0.25
#: `exclusion_rate` is a multiple of this, so that it does not depend on a platform's rounding of powers.
_EXCLUSION_RATE_STEP = 1 / 128
_MAX_DRAW_ATTEMPTS = 32


class SamplingTable(Struct):
    """The sampling units (rows, or groups of rows), numbered stratum by stratum."""

    seed: int
    replace: bool
    stratum_offsets: Int64s
    sample_sizes: Int64s
    #: If above 0, each stratum's units are in ascending order of weight.
    exclusion_rate: float
    #: Each stratum's cumulative weights, scaled to end at its size. `guide_table[start + k]` is the first of
    #: its units whose `cumulative_weights` exceeds `k`. Both are empty for an unweighted draw.
    cumulative_weights: Floats
    guide_table: Int32s
    #: Each row's unit. Rows of weight zero share one extra unit that is never drawn.
    row_units: Int32s
    #: `NestedSampler.outer_sizes`; empty for any other sampler.
    outer_sizes: Int64s


@dataclass(frozen=True, eq=False)
class Sampler(MigrationMixin):
    """The parameters that determine every tree's sample. A row of weight zero is never drawn."""

    seed: int
    n_rows: int
    #: The number of rows (or groups) to draw from each stratum. None gives every tree every row.
    sample_sizes: tuple[int, ...] | None
    replace: bool = True
    weights: Floats | None = None
    strata: Int32s | None = None
    groups: Int32s | None = None
    #: The probability that a tree excludes a row before it draws. Requires `weights_are_probabilities`.
    exclusion_rate: float = 0.0

    _renamed_attributes: ClassVar[Mapping[str, str]] = {"draws": "sample_sizes"}

    @property
    def weights_are_probabilities(self) -> bool:
        """Whether weights set a row's draw probability, not its weight once drawn."""
        return self.sample_sizes is not None and self.replace and self.groups is None

    @property
    def is_weighted(self) -> bool:
        """Whether any weight is neither 0 nor 1."""
        return self.weights is not None and bool(((self.weights != 0) & (self.weights != 1)).any())

    def ensure_oob_fraction(self, min_fraction: float = MIN_OOB_FRACTION) -> Self:
        """Return this sampler with the lowest `exclusion_rate` that gives each row `min_fraction` OOB."""
        if self.sample_sizes is None or not self.weights_are_probabilities:
            return self
        weights = np.ones(self.n_rows) if self.weights is None else self.weights
        strata = np.zeros(self.n_rows, np.int32) if self.strata is None else self.strata
        max_in_bag_probability = 0.0
        for stratum_weights, draw_count in zip(
            _split_by_stratum(weights, strata), self.sample_sizes, strict=False
        ):
            # A stratum's only row cannot be excluded.
            if np.count_nonzero(stratum_weights) > 1:
                draw_probability = 1 / (stratum_weights / stratum_weights.max()).sum()
                max_in_bag_probability = max(max_in_bag_probability, 1 - (1 - draw_probability) ** draw_count)
        if max_in_bag_probability <= 1 - min_fraction:
            return self
        step_count = round((1 - (1 - min_fraction) / max_in_bag_probability) / _EXCLUSION_RATE_STEP)
        return dataclasses.replace(self, exclusion_rate=step_count * _EXCLUSION_RATE_STEP)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "sampling_table"}

    def count_draws(self, tree: int) -> Int32s:
        """Return each row's draw count in the sample of `tree`; 0 means out of bag."""
        unit_counts = np.empty(self.sampling_table.stratum_offsets[-1] + 1, np.int32)
        _run_draw_units(self.sampling_table, tree, unit_counts)
        return unit_counts.take(self.sampling_table.row_units)

    @cached_property
    def sampling_table(self) -> SamplingTable:
        """The sampler in the layout that kernels read."""
        eligible_rows = np.arange(self.n_rows) if self.weights is None else np.flatnonzero(self.weights)
        first_rows = eligible_rows
        units: Array = np.arange(len(eligible_rows), dtype=np.int32)
        if self.groups is not None:
            _, first_indices, units = np.unique(
                self.groups[eligible_rows], return_index=True, return_inverse=True
            )
            first_rows = eligible_rows[first_indices]
        sizes = np.array([len(first_rows)])
        sort_keys: list[Array] = []
        if self.weights is not None and self.exclusion_rate:
            # Summing from the lightest keeps the precision that is needed when the heaviest are excluded.
            sort_keys.append(self.weights[first_rows])
        if self.strata is not None and self.sample_sizes is not None:
            sizes = np.bincount(self.strata[first_rows], minlength=len(self.sample_sizes))
            sort_keys.append(self.strata[first_rows])
        if sort_keys:
            order = np.lexsort(sort_keys)
            new_index = np.empty_like(order)
            new_index[order] = np.arange(len(order))
            first_rows, units = first_rows[order], new_index[units]
        stratum_offsets = np.concatenate([[0], np.cumsum(sizes)])
        sample_sizes = sizes if self.sample_sizes is None else np.where(sizes > 0, self.sample_sizes, 0)
        if not 0 < sample_sizes.sum() <= MAX_DRAWS:
            raise ValueError(
                f"The sample size per tree must be in [1, {MAX_DRAWS:,}], got {sample_sizes.sum():,}."
            )
        row_units = units.astype(np.int32, copy=False)
        if len(eligible_rows) < self.n_rows:
            row_units = np.full(self.n_rows, len(first_rows), np.int32)
            row_units[eligible_rows] = units
        cumulative_weights, guide_table = np.empty(0), np.empty(0, np.int32)
        if self.exclusion_rate or (self.weights is not None and self.weights_are_probabilities):
            weights = np.ones(len(first_rows)) if self.weights is None else self.weights[first_rows]
            cumulative_weights, guide_table = self._build_search_tables(weights, stratum_offsets)
        return SamplingTable(
            seed=(self.seed + 2**63) % 2**64 - 2**63,
            replace=self.replace and self.sample_sizes is not None,
            stratum_offsets=stratum_offsets,
            sample_sizes=sample_sizes.astype(np.int64),
            exclusion_rate=self.exclusion_rate,
            cumulative_weights=cumulative_weights,
            guide_table=guide_table,
            row_units=row_units,
            outer_sizes=np.empty(0, np.int64),
        )

    def _build_search_tables(self, weights: Floats, stratum_offsets: Int64s) -> tuple[Floats, Int32s]:
        """Return `SamplingTable.cumulative_weights` and `SamplingTable.guide_table`."""
        all_edges, guide_tables = [], []
        for start, stratum_weights in zip(
            stratum_offsets, np.split(weights, stratum_offsets[1:-1]), strict=False
        ):
            if len(stratum_weights):
                cumulative_sums = np.cumsum(stratum_weights / stratum_weights.max())
                edges = cumulative_sums / cumulative_sums[-1] * len(stratum_weights)
                if not self.exclusion_rate:
                    # Saved models regenerate their samples, which depend on this rounding.
                    edges = (start + edges) - start
                all_edges.append(edges)
                guide_tables.append(start + np.searchsorted(edges, np.arange(len(stratum_weights)), "right"))
        return np.concatenate(all_edges), np.concatenate(guide_tables).astype(np.int32)


def _split_by_stratum(values: Floats, strata: Int32s) -> list[Floats]:
    return np.split(values[np.argsort(strata, kind="stable")], np.cumsum(np.bincount(strata))[:-1])


@jit_inline
def derive_tree_seed(table: SamplingTable, tree: int) -> int:
    """Return the root seed of all random draws in one tree."""
    return draw_random_bits(table.seed, tree)


@jit_inline
def derive_stratum_seed(table: SamplingTable, tree: int, stratum: int) -> int:
    """Return the seed of one tree's draws from one stratum."""
    return draw_random_bits(derive_tree_seed(table, tree), -2 - stratum)


@jit_inline
def select_units(seed: int, n_draws: int, size: int, unit_counts: Int32s, start: int) -> None:
    """Mark `n_draws` of the `size` units from `start` on, without replacement."""
    for i in range(size):
        is_selected = n_draws >= size - i or draw_random_index(draw_random_bits(seed, i), size - i) < n_draws
        unit_counts[start + i] = is_selected
        n_draws -= is_selected


@jit_inline
def _is_excluded(table: SamplingTable, seed: int, unit: int) -> bool:
    # Draws use the counters from 0 up.
    return (
        table.exclusion_rate > 0
        and to_unit_interval(draw_random_bits(seed, -2 - unit)) < table.exclusion_rate
    )


@jit_inline
def find_last_included_unit(table: SamplingTable, seed: int, start: int, size: int) -> int:
    """Return the last unit of a stratum that `seed` does not exclude, or the first if it excludes all."""
    unit = start + size - 1
    while unit > start and _is_excluded(table, seed, unit):
        unit -= 1
    return unit


@jit_inline
def count_independent_draws(table: SamplingTable, draw_count: int) -> int:
    """Return how many of a stratum's draws are independent. Draw `i` repeats draw `i` modulo that number."""
    return draw_count - int(draw_count * table.exclusion_rate)


@jit_inline
def draw_weighted_unit(table: SamplingTable, seed: int, draw_index: int, start: int, last: int) -> int:
    """Draw by weight among the included units from `start` to `last`, the last included one.

    No excluded unit in that range outweighs `last`, so few attempts are rejected.
    """
    random_bits = draw_random_bits(seed, draw_index)
    for _ in range(_MAX_DRAW_ATTEMPTS):
        unit = _search_cumulative_weights(
            table,
            to_unit_interval(random_bits) * table.cumulative_weights[last],
            start,
            last,
        )
        if not _is_excluded(table, seed, unit):
            return unit
        random_bits = draw_random_bits(random_bits, 0)
    return last


@jit_inline
def _search_cumulative_weights(table: SamplingTable, point: float, start: int, last: int) -> int:
    """Return the first unit from `start` whose `cumulative_weights` exceeds `point`, or else `last`."""
    index = start + int(point)
    low = min(int(table.guide_table[index]), last)
    high = min(int(table.guide_table[index + 1]), last) if index < last else last
    while low < high:
        middle = (low + high) >> 1
        if table.cumulative_weights[middle] <= point:
            low = middle + 1
        else:
            high = middle
    return low


@jit_inline
def _draw_nested_units(table: SamplingTable, tree: int, unit_counts: Int32s) -> None:
    """Draw the outermost sample with the seed of the tree's pair, and each other from the one before."""
    sizes, n_units = table.outer_sizes, table.stratum_offsets[1]
    select_units(derive_stratum_seed(table, tree & -2, 0), sizes[0], n_units, unit_counts, 0)
    for level in range(1, len(sizes) + 1):
        seed, n_candidates = derive_stratum_seed(table, tree, level), sizes[level - 1]
        n_draws = sizes[level] if level < len(sizes) else table.sample_sizes[0]
        for unit in range(n_units if n_draws < n_candidates else 0):
            is_candidate = unit_counts[unit]
            is_selected = is_candidate & (
                draw_random_index(draw_random_bits(seed, unit), n_candidates) < n_draws
            )
            unit_counts[unit] = is_selected
            n_draws, n_candidates = n_draws - is_selected, n_candidates - is_candidate


@jit_function
def draw_units(table: SamplingTable, tree: int, unit_counts: Int32s) -> None:
    """Write each unit's draw count for `tree` to `unit_counts`."""
    for unit in range(len(unit_counts)):
        unit_counts[unit] = 0
    if len(table.outer_sizes):
        _draw_nested_units(table, tree, unit_counts)
        return
    for stratum in range(len(table.sample_sizes)):
        seed = derive_stratum_seed(table, tree, stratum)
        start, n_draws = table.stratum_offsets[stratum], table.sample_sizes[stratum]
        size = table.stratum_offsets[stratum + 1] - start
        if not table.replace:
            select_units(seed, n_draws, size, unit_counts, start)
        elif len(table.cumulative_weights) == 0:
            for i in range(n_draws):
                unit_counts[start + draw_random_index(draw_random_bits(seed, i), size)] += 1
        else:
            last = find_last_included_unit(table, seed, start, size)
            independent_count = count_independent_draws(table, n_draws)
            for i in range(independent_count):
                # `exclusion_rate` is below one half, so no draw is repeated twice.
                repeat_count = 1 + (i + independent_count < n_draws)
                unit_counts[draw_weighted_unit(table, seed, i, start, last)] += repeat_count


@jit_kernel
def _run_draw_units(table: SamplingTable, tree: int, unit_counts: Int32s) -> None:
    draw_units(table, tree, unit_counts)
