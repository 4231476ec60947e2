"""The candidates of AutoForest, and the state of one during a fit."""

from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from tanoak._engine.growth.params import Splitter
from tanoak._model.calibrator import Calibrator
from tanoak._utils.arrays import Floats
from tanoak.methods._base import MethodData
from tanoak.methods.auto.members import Member

#: A table with more columns is wide. A member that ranks its own features samples at most this many.
WIDE_COLUMN_COUNT = 200
#: A boosted leaf stores a value for every class.
_MAX_BOOSTED_CLASSES = 32
_MIN_BOOSTED_ROWS, _MIN_ROWS_FOR_DEEPER_TREES = 20, 6000


class CandidateConfig(NamedTuple):
    """The hyperparameters of one candidate."""

    name: str
    variant: Literal["raw", "normalized", "rotated", "discriminant", "linear", "fourier", "kernel", "boosted"]
    splitter: Splitter = Splitter.RANDOM
    has_large_max_features: bool = True
    min_samples_leaf: int = 1
    #: For boosted trees; the others are fully grown.
    max_depth: int = 0

    @property
    def shares_features(self) -> bool:
        """Whether all members are a single averaging forest on the same features."""
        return self.variant in ("raw", "normalized")


def list_configs(data: MethodData, scaled_width: int) -> list[CandidateConfig]:
    """Return the applicable candidates, in order of priority under a time budget."""
    is_wide, is_numeric = scaled_width > WIDE_COLUMN_COUNT, not data.X.schema.encoded_indices
    is_multiclass, depth = data.n_classes > 2, 6 if data.n_rows < _MIN_ROWS_FOR_DEEPER_TREES else 7
    can_boost = (
        data.n_rows >= _MIN_BOOSTED_ROWS
        and data.n_classes <= _MAX_BOOSTED_CLASSES
        and data.y.min() < data.y.max()
        and (data.groups is None or data.groups.min() < data.groups.max())
    )
    is_applicable = {
        CandidateConfig("plain", "raw", Splitter.BEST, has_large_max_features=False): True,
        CandidateConfig("deep boosting", "boosted", max_depth=depth): can_boost,
        CandidateConfig("extra trees", "raw"): True,
        CandidateConfig("rotated", "rotated"): True,
        CandidateConfig("row shapes", "normalized"): is_wide and is_numeric,
        CandidateConfig("discriminant", "discriminant"): is_multiclass,
        CandidateConfig("kernel ridge", "kernel"): is_multiclass and not is_wide,
        CandidateConfig("curved trend", "fourier", min_samples_leaf=2): not is_multiclass and not is_wide,
        CandidateConfig("linear trend", "linear", min_samples_leaf=2): not is_multiclass,
        CandidateConfig("shallow boosting", "boosted", max_depth=4): can_boost and not is_multiclass,
        CandidateConfig("many features", "raw", Splitter.BEST): True,
    }
    return [config for config in is_applicable if is_applicable[config]]


@dataclass
class CandidateState:
    """The members and the out-of-fold predictions of one candidate."""

    config: CandidateConfig
    #: Of shape (2, n_validation_rows, n_outputs): for two independent replicates, the sums over the trees.
    #: Boosting has one replicate, which is repeated.
    output_sums: Floats
    initial_tree_count: int
    #: The number of trees that predict each row in each replicate.
    tree_count: int = 0
    seconds: float = 0.0
    members: list[Member] = field(default_factory=list)
    #: Fitted to the out-of-fold probabilities; None for regression.
    calibrator: Calibrator | None = None

    @property
    def replicate_outputs(self) -> Floats:
        return self.output_sums / self.tree_count

    @property
    def calibrated_outputs(self) -> Floats:
        """The replicates; for classification, the calibrated mean of both in place of each."""
        outputs = self.replicate_outputs
        if self.calibrator is None:
            return outputs
        return np.broadcast_to(self.calibrator.transform(outputs.mean(axis=0)), outputs.shape)

    @property
    def total_tree_count(self) -> int:
        return sum(len(forest) for member in self.members for forest in member.forests)

    @property
    def doubling_cost(self) -> float:
        """The cost of doubling the trees, relative to that of the initial trees."""
        return self.tree_count / self.initial_tree_count

    def merge_members(self) -> list[tuple[float, Member]]:
        """Return the members with their fractions of the trees, merged into one if they share features."""
        first = self.members[0]
        if self.config.shares_features:
            trees = [tree for member in self.members for tree in member.forests[0]]
            return [(1.0, replace(first, forests=(first.forests[0].replace_trees(trees),)))]
        sizes = [len(member.forests[0]) if member.forests else 1 for member in self.members]
        return [(size / sum(sizes), member) for size, member in zip(sizes, self.members, strict=True)]
