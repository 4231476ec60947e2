"""Nested samples without replacement, for honest trees and for variance estimates from pairs of trees."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from tanoak._engine.sampling import Sampler, SamplingTable, draw_units
from tanoak._jit.decorators import jit_kernel
from tanoak._utils.arrays import Bools, Int32s


@dataclass(frozen=True, eq=False, kw_only=True)
class NestedSampler(Sampler):
    """Draws a tree's sample from the last of a chain of outer samples, in one stratum.

    Trees `2 * i` and `2 * i + 1` share the first outer sample. Each other is drawn from the one before.
    """

    replace: bool = False
    outer_sizes: tuple[int, ...]

    @cached_property
    def sampling_table(self) -> SamplingTable:
        """The sampler in the layout that kernels read."""
        return super().sampling_table.replace_fields(outer_sizes=np.array(self.outer_sizes, np.int64))

    @property
    def sample_size(self) -> int:
        """The number of units in a tree's sample."""
        return sum(self.sample_sizes or ())

    def mark_rows(self, trees: range) -> Bools:
        """Return the mask, of shape (len(trees), n_rows), of the rows in each tree's sample."""
        table, masks = self.sampling_table, np.empty((len(trees), self.n_rows), bool)
        _mark_rows(table, trees.start, trees.step, np.empty(table.stratum_offsets[-1] + 1, np.int32), masks)
        return masks

    def create_inner_sampler(self, sample_size: int) -> Self:
        """Return a sampler that draws `sample_size` of the units that this one draws for the same tree."""
        return replace(self, sample_sizes=(sample_size,), outer_sizes=(*self.outer_sizes, self.sample_size))

    def create_pair_sampler(self) -> Self:
        """Return a sampler that draws the whole of the sample that a pair of trees shares."""
        return replace(self, sample_sizes=self.outer_sizes[:1], outer_sizes=self.outer_sizes[:1])


@jit_kernel
def _mark_rows(table: SamplingTable, first_tree: int, step: int, unit_counts: Int32s, masks: Bools) -> None:
    for i in range(len(masks)):
        draw_units(table, first_tree + i * step, unit_counts)
        for row in range(len(table.row_units)):
            masks[i, row] = unit_counts[np.uint32(table.row_units[row])] > 0
