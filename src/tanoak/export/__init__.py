"""Export a model to ONNX, and convert a tree or forest to or from scikit-learn."""

from tanoak.export._common import ExportError
from tanoak.export._onnx.convert import to_onnx
from tanoak.export._onnx.session_inputs import build_onnx_inputs
from tanoak.export._sklearn.convert import from_sklearn, to_sklearn

__all__ = ["ExportError", "build_onnx_inputs", "from_sklearn", "to_onnx", "to_sklearn"]
