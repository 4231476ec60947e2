"""The second stage of a fit: grow and prune any range of trees, in this process or another."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from tanoak._engine.growth.params import TreeParams
from tanoak._engine.growth.pruning import prune_forest
from tanoak._engine.sampling import Sampler
from tanoak._model.forest import Forest
from tanoak._model.schema import Schema
from tanoak._utils.arrays import Floats
from tanoak.estimators._backend import ProgressCallback, RankedData, get_backend
from tanoak.estimators._training_data import TrainingData

_progress_callback: ContextVar[ProgressCallback | None] = ContextVar("progress_callback", default=None)


@contextmanager
def report_progress(callback: ProgressCallback) -> Iterator[None]:
    """Report the progress of every fit inside a `with` block.

    Parameters
    ----------
    callback : callable
        Called with the number of trees completed since its previous call.
    """
    token = _progress_callback.set(callback)
    try:
        yield
    finally:
        _progress_callback.reset(token)


def get_progress_callback() -> ProgressCallback | None:
    """Return the callback of the innermost `report_progress` block, if any."""
    return _progress_callback.get()


@dataclass(frozen=True)
class ForestGrower:
    """The picklable inputs of tree growth. Tree `i` is identical in whichever process it is grown."""

    ranked_data: RankedData
    params: TreeParams
    sampler: Sampler
    ccp_alpha: float
    pruning_confidence: float | None
    device: str

    def grow_trees(self, trees: range, threads: int) -> Forest:
        """Grow and prune the trees with the indices in `trees`."""
        forest = get_backend(self.device).grow_forest(
            self.ranked_data, self.params, self.sampler, trees, threads, get_progress_callback()
        )
        return prune_forest(forest, self.ccp_alpha, self.pruning_confidence, threads)


@dataclass(frozen=True)
class PreparedFit:
    """The validated, encoded and ranked input of a fit."""

    schema: Schema
    data: TrainingData
    grower: ForestGrower
    #: The value that `data.sampler` was built with.
    min_oob_fraction: float
    #: The weights that were passed to `fit`, without the class weights that `data.sampler` includes.
    sample_weight: Floats | None = None
