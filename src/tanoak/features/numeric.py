"""Convert an encoded table to the dense numeric matrix that distances and projections require."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import DTypeLike

from tanoak._model.migration import MigrationMixin
from tanoak._model.schema import Column
from tanoak._utils.arrays import Array, Floats, Int64s
from tanoak._utils.thread_pool import split_range

# The number of a column's most frequent categories that are one-hot encoded.
_MAX_ONE_HOT_CATEGORIES = 32
_ELEMENTS_PER_CHUNK = 1 << 20
# Without a bound, the z-scores of an almost constant column contain extreme outliers.
_MAX_BOUNDED_Z_SCORE = 6
# Far outside the training range, but its square still fits in float32.
MAX_FLOAT32_MAGNITUDE = 1e12

Scaling = Literal["none", "standard", "bounded"]


@dataclass(frozen=True)
class NumericView(MigrationMixin):
    """One-hot encoding, mean imputation, centering and scaling. Each array has one value per output."""

    #: The index of the input column.
    input_indices: Int64s
    #: The category code that the output indicates, or -1 for a numeric output.
    category_codes: Int64s
    mean: Floats
    scale: Floats
    #: The standard deviation before scaling. It is recorded only for "bounded" scaling, which can hide it.
    deviation: Floats | None = None

    _renamed_attributes: ClassVar[Mapping[str, str]] = {"source": "input_indices", "level": "category_codes"}

    @classmethod
    def from_encoded(cls, X: Array, columns: Sequence[Column], scaling: Scaling) -> Self:
        """Fit the view. "bounded" is "standard", rescaled so that training values lie in [-6, 6]."""
        pairs = [
            (j, code) for j, column in enumerate(columns) for code in _select_categories(X[:, j], column)
        ]
        input_indices, codes = np.array(pairs, dtype=np.int64).T.copy()
        mean, scale = np.zeros(len(input_indices)), np.ones(len(input_indices))
        deviation = np.zeros(len(input_indices)) if scaling == "bounded" else None
        # Timestamps in microseconds would dominate every other column, so they are always scaled.
        is_time = np.array([column.kind == "time" for column in columns])[input_indices]
        for chunk in split_into_chunks(len(input_indices), len(X)):
            values = _encode_one_hot(X, input_indices[chunk], codes[chunk])
            missing_mask = np.isnan(values)
            # Subtracting an observed value makes a constant column exactly zero.
            origin = np.nan_to_num(np.fmax.reduce(values, axis=0))
            values -= origin
            values[missing_mask] = 0
            shift = values.sum(axis=0) / np.maximum(len(X) - missing_mask.sum(axis=0), 1)
            mean[chunk] = origin + shift
            if (is_scaled := is_time[chunk] | (scaling != "none")).any():
                values -= shift
                values[missing_mask] = 0
                if deviation is not None:
                    deviation[chunk] = _compute_scale(values.copy(), "standard") * values.any(axis=0)
                scale[chunk] = np.where(is_scaled, _compute_scale(values, scaling), 1)
        return cls(input_indices, codes, mean, scale, deviation)

    def __len__(self) -> int:
        return len(self.input_indices)

    def transform_rows(self, X: Array, dtype: DTypeLike = np.float32) -> Array:
        """Return the view of the encoded table `X`."""
        result = np.empty((len(X), len(self)), dtype)
        for rows in split_into_chunks(len(X), len(self)):
            values = _encode_one_hot(X[rows], self.input_indices, self.category_codes)
            values -= self.mean
            values /= self.scale
            values[np.isnan(values)] = 0
            if dtype != np.float64:
                values.clip(-MAX_FLOAT32_MAGNITUDE, MAX_FLOAT32_MAGNITUDE, out=values)
            result[rows] = values
        return result

    def map_chunks(
        self, X: Array, function: Callable[[Array], Array], dtype: DTypeLike = np.float32
    ) -> Array:
        """Apply a row-wise `function` to the view of `X`, materializing one chunk of rows at a time."""
        chunks = split_into_chunks(len(X), len(self))
        return np.concatenate([function(self.transform_rows(X[rows], dtype)) for rows in chunks])

    def get_output_names(self, columns: Sequence[Column]) -> list[str]:
        """Return the name of each output: "column" or "column=category"."""
        return [
            columns[j].name if code < 0 else f"{columns[j].name}={columns[j].categories[code]}"
            for j, code in zip(self.input_indices, self.category_codes, strict=True)
        ]

    def _validate_loaded_state(self) -> None:
        if not self.input_indices.shape == self.category_codes.shape == self.mean.shape == self.scale.shape:
            raise ValueError("the arrays of a NumericView differ in shape")
        if self.deviation is not None and self.deviation.shape != self.scale.shape:
            raise ValueError("the deviations of a NumericView do not match its outputs")
        if not (np.isfinite(self.mean).all() and (self.scale > 0).all() and (self.input_indices >= 0).all()):
            raise ValueError("a NumericView has a negative index, a non-finite mean or a non-positive scale")


def split_into_chunks(length: int, width: int) -> list[slice]:
    """Split `length` vectors of `width` elements into slices that bound the size of temporary arrays."""
    return split_range(length, max(1, _ELEMENTS_PER_CHUNK // width))


def _select_categories(codes: Array, column: Column) -> list[int]:
    """Return the category codes to one-hot encode, or [-1] to use the column as a number."""
    if len(column.categories) <= 2 or column.ordered:
        # A binary code is already an indicator, and an ordered code is a rank.
        return [-1]
    counts = np.bincount(codes[~np.isnan(codes)].astype(np.intp), minlength=len(column.categories))
    most_frequent = np.argsort(-counts, kind="stable")[:_MAX_ONE_HOT_CATEGORIES]
    # In a high-cardinality column, a category that occurs once only identifies its row.
    if len(column.categories) > _MAX_ONE_HOT_CATEGORIES:
        most_frequent = most_frequent[: max(1, np.count_nonzero(counts > 1))]
    return sorted(most_frequent.tolist())


def _encode_one_hot(X: Array, input_indices: Int64s, category_codes: Int64s) -> Floats:
    values: Floats = X[:, input_indices].astype(np.float64, copy=False)
    if (indicators := np.flatnonzero(category_codes >= 0)).size:
        codes = values[:, indicators]
        values[:, indicators] = np.where(np.isnan(codes), np.nan, codes == category_codes[indicators])
    return values


def _compute_scale(centered: Floats, scaling: Scaling) -> Floats:
    max_magnitude = np.abs(centered).max(axis=0)
    max_magnitude[max_magnitude == 0] = 1
    # Normalizing first prevents overflow and underflow in the squares.
    centered /= max_magnitude
    std = np.sqrt(np.einsum("ij,ij->j", centered, centered) / len(centered))
    if scaling == "bounded":
        std = np.maximum(std, 1 / _MAX_BOUNDED_Z_SCORE)
    return np.where(std > 0, std * max_magnitude, 1.0)
