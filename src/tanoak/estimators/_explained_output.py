"""The quantity that SHAP values, partial dependence and permutation importance explain."""

from collections.abc import Callable
from typing import NamedTuple

from tanoak._model.forest import Forest
from tanoak._utils.arrays import Floats


class ExplainedOutput(NamedTuple):
    """The output `link(mean leaf value)`. A forest family returns one from `_get_explained_output()`."""

    forest: Forest
    #: The name of each column of the output, such as "risk".
    names: list[str]
    #: Maps (n_rows, forest.value_width) to (n_rows, len(names)), row by row. None is the identity.
    link: Callable[[Floats], Floats] | None = None
