"""The ONNX entry point. The `onnx` package is optional, so it is imported on use."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike
from sklearn.base import BaseEstimator

if TYPE_CHECKING:
    import onnx


def to_onnx(model: BaseEstimator, *, dtype: DTypeLike = np.float64) -> "onnx.ModelProto":
    """Convert a fitted model to an ONNX model with the same predictions.

    Parameters
    ----------
    model : fitted classifier or regressor
        A tanoak tree, forest, AutoForest or method, alone or as the last step of a pipeline, or a fitted
        search over one. The other steps must be ones that `tanoak.save` accepts, or feature selectors.
    dtype : {numpy.float64, numpy.float32}, default=numpy.float64
        The type of the numeric inputs. Comparisons use float64 in both cases.

    Returns
    -------
    onnx.ModelProto
        If every column is numeric, it has one input ``X`` of shape (n_samples, n_features). Otherwise it
        has one input of shape (n_samples, 1) per column, named after the column. `build_onnx_inputs` builds
        them from a table. The outputs are ``label`` and ``probabilities`` for a classifier, and
        ``prediction`` for a regressor.

    Raises
    ------
    ExportError
        If ONNX cannot represent `model` exactly.
    """
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float64 or float32. Got {np.dtype(dtype)}.")
    if find_spec("onnx") is None:
        raise ModuleNotFoundError('Export to ONNX requires the onnx package: pip install "tanoak[onnx]"')
    from tanoak.export._onnx.model import build_onnx_model

    return build_onnx_model(model, np.dtype(dtype))
