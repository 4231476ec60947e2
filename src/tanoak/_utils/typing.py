"""Type aliases for the arguments that users pass."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from scipy.sparse import sparray, spmatrix

    from tanoak._utils.arrays import Array


class SupportsShape(Protocol):
    """A dataframe, an Arrow table, a sparse matrix or an array, on the host or a GPU."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of rows, and then of columns."""


#: `X`: a table of features.
type TableLike = SupportsShape | ArrayLike | Sequence[Sequence[object]]
#: `y`, `sample_weight` or `groups`: one value, or one row of values, per sample.
type ColumnLike = SupportsShape | ArrayLike | Sequence[object]
#: Encoded features, as the engine reads them.
type FeatureMatrix = Array | sparray | spmatrix
#: `categorical_features`: column names, column indices, a boolean mask, or "from_dtype".
type CategoricalFeatures = Sequence[int | str] | SupportsShape | None
type RandomStateLike = int | np.random.RandomState | np.random.Generator | None
type PathLike = str | os.PathLike[str]
type JSONValue = str | int | float | bool | list[JSONValue] | dict[str, JSONValue] | None
