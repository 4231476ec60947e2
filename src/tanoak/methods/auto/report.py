"""The candidates of an AutoForest fit and their weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from tanoak._model.migration import MigrationMixin
from tanoak._utils.arrays import Array, Floats
from tanoak.analysis.result import Result, draw_bars

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(repr=False, eq=False)
class BlendReport(MigrationMixin, Result):
    """One entry per candidate forest, in descending order of weight.

    Attributes
    ----------
    names : ndarray of str of shape (n_candidates,)
        The candidate names.
    weights : ndarray of shape (n_candidates,)
        The blend weights, which sum to 1.
    scores : ndarray of shape (n_candidates,)
        The out-of-fold accuracy or R2. It is slightly pessimistic, as each row gets a fifth of the trees.
        For rows in time order, it is the score on the latest fifth.
    trees, features_per_node, leaf_sizes : ndarray of int of shape (n_candidates,)
        The number of trees, `max_features` and `min_samples_leaf`; 0 for a candidate without trees.
    stop_reason : str
        Why no more trees were added.
    """

    names: Array
    weights: Floats
    scores: Floats
    trees: Array
    features_per_node: Array
    leaf_sizes: Array
    stop_reason: str

    _renamed_attributes: ClassVar[Mapping[str, str]] = {"stopped_because": "stop_reason"}

    @property
    def title(self) -> str:
        """A one-line description of the result."""
        counts = f"{(self.weights > 0).sum()} of {len(self.weights)}"
        return f"Blend of {counts} candidate forests; growth stopped because {self.stop_reason}"

    def table(self) -> dict[str, Array]:
        """Tabulate the candidates.

        Returns
        -------
        columns : dict of str to ndarray of shape (n_candidates,)
        """
        return {
            "forest": self.names,
            "weight": self.weights,
            "held-out score": self.scores,
            "trees": self.trees,
            "features per node": self.features_per_node,
            "leaf size": self.leaf_sizes,
        }

    def _draw_plot(self, ax: "Axes") -> None:
        draw_bars(ax, self.names.tolist(), self.weights)
        ax.set_xlabel("blend weight")
