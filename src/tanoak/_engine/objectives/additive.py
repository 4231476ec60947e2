"""The base class of criteria whose gain is a function of each side's sums."""

from tanoak._engine.growth.state import GeneralWorkspace, TreeBuilder
from tanoak._engine.objectives.base import Objective
from tanoak._engine.splitting.sorted_scan import search_by_sums
from tanoak._jit.decorators import jit_inline


class AdditiveObjective(Objective):
    """A subclass defines `compute_gain` and its impurity, and inherits the searches, dense and sparse."""

    @jit_inline
    def is_additive(self) -> bool:
        return True

    @jit_inline
    def search_feature(
        self, builder: TreeBuilder, general: GeneralWorkspace | None, feature: int, low: int, high: int
    ) -> tuple[float, int]:
        return search_by_sums(builder, self, feature, low, high)
