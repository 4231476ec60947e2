"""Compare an exported model in ONNX Runtime with the model itself."""

import numpy as np
import onnx
import onnxruntime

from tanoak.export import build_onnx_inputs, to_onnx


def create_session(model, **options):
    exported = to_onnx(model, **options)
    onnx.checker.check_model(exported, full_check=True)
    session_options = onnxruntime.SessionOptions()
    session_options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(exported.SerializeToString(), session_options)


def list_input_types(session):
    return {entry.name: entry.type.removeprefix("tensor(")[:-1] for entry in session.get_inputs()}


def assert_same_predictions(model, X, tolerance=1e-12, **options):
    """Return the session, once its outputs for `X` equal those of `model`."""
    session = create_session(model, **options)
    outputs = session.run(None, build_onnx_inputs(session, X))
    if not hasattr(model, "classes_"):
        np.testing.assert_allclose(outputs[0], model.predict(X), rtol=tolerance, atol=tolerance, strict=True)
        return session
    expected = model.predict_proba(X)
    expected = np.hstack(expected) if isinstance(expected, list) else expected
    np.testing.assert_allclose(outputs[1], expected, rtol=0, atol=tolerance)
    assert outputs[0].tolist() == model.predict(X).tolist()
    return session
