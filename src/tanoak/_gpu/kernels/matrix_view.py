"""An encoded matrix on the device, in any layout."""

from typing import NamedTuple

from tanoak._utils.arrays import Array


class DeviceMatrix(NamedTuple):
    """Element (row, feature) is at `row * row_stride + feature * feature_stride`."""

    elements: Array
    n_rows: int
    n_features: int
    row_stride: int
    feature_stride: int


def read_element(matrix: DeviceMatrix, row: int, feature: int) -> float:
    """Return one element, in the matrix's own type."""
    element: float = matrix.elements[row * matrix.row_stride + feature * matrix.feature_stride]
    return element
