"""The hyperparameters of tree growth."""

from dataclasses import dataclass
from enum import IntEnum

from tanoak._model.forest import Criterion


class Splitter(IntEnum):
    """Which splits a node considers, and how it picks among features."""

    BEST = 0  #: CART: the best binary split.
    RANDOM = 1  #: Extra trees: the best of one random split per feature.
    ID3 = 2  #: One branch per value, by information gain.
    C45 = 3  #: One branch per category or a threshold on a number, by gain ratio.


@dataclass(frozen=True)
class TreeParams:
    """Hyperparameters with scikit-learn's meanings, and with fractions of rows resolved to counts."""

    criterion: Criterion
    max_features: int
    splitter: Splitter = Splitter.BEST
    max_depth: int | None = None
    min_samples_split: int = 2
    min_samples_leaf: int = 1
    min_weight_fraction_leaf: float = 0.0
    min_impurity_decrease: float = 0.0
    max_leaf_nodes: int | None = None
    #: Per feature, the monotonic constraint on the prediction or the second class: 1, -1 or 0.
    monotonic: tuple[int, ...] | None = None
    #: Reweight each tree's sample so that its classes weigh the same ("balanced_subsample").
    balance_each_tree: bool = False
