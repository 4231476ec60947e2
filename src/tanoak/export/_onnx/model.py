"""Assemble the ONNX model of a sequence of transformers and a predictor."""

import numpy as np
import onnx
from onnx import helper
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from tanoak._evaluation.model_steps import list_steps
from tanoak._version import __version__
from tanoak.export._onnx.columns import TableReader
from tanoak.export._onnx.encoding import list_input_names
from tanoak.export._onnx.graph import ML_DOMAIN
from tanoak.export._onnx.predictors import add_predictor, validate_predictor
from tanoak.export._onnx.session_inputs import METADATA_KEY
from tanoak.export._onnx.transformers import apply_transformers
from tanoak.tables._schema.estimator_schema import get_input_schema

_OPSETS = {"": 21, ML_DOMAIN: 5}
_IR_VERSION = 10


def build_onnx_model(model: BaseEstimator, dtype: np.dtype) -> onnx.ModelProto:
    """Return the complete ONNX model, with numeric inputs of type `dtype`."""
    if hasattr(model, "refit"):
        check_is_fitted(model)
    *transformers, predictor = list_steps(model) or [model]
    validate_predictor(predictor)
    check_is_fitted(predictor)
    schema = get_input_schema(model)
    reader = TableReader(schema, list_input_names(schema), dtype)
    add_predictor(reader, predictor, apply_transformers(reader, transformers, reader.inputs))
    metadata = reader.finish_graph()
    reader.graph.remove_unused_nodes()
    result = helper.make_model(
        reader.graph.proto,
        opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
        ir_version=_IR_VERSION,
        producer_name="tanoak",
        producer_version=__version__,
    )
    helper.set_model_props(result, {METADATA_KEY: metadata})
    return result
