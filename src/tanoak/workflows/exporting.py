"""Export a model to an ONNX file or a scikit-learn pickle."""

import pickle
from dataclasses import dataclass
from pathlib import Path

from sklearn.base import BaseEstimator

from tanoak._evaluation.model_steps import list_steps
from tanoak._utils.atomic_write import write_atomically
from tanoak._utils.typing import PathLike
from tanoak.estimators._prediction import get_calibrators
from tanoak.export import to_onnx, to_sklearn
from tanoak.export._onnx.session_inputs import list_input_columns
from tanoak.features import SpikeFilter
from tanoak.tables._schema.estimator_schema import get_input_schema
from tanoak.tables._schema.read_config import ReadConfig
from tanoak.tables.options import ReadOptions
from tanoak.workflows._paths import validate_output_paths
from tanoak.workflows.datasets import read_with_aligner

_FORMATS = {".onnx": "ONNX", ".pkl": "scikit-learn", ".pickle": "scikit-learn", ".joblib": "scikit-learn"}


@dataclass(frozen=True)
class ExportResult:
    """The result of `export_model`.

    Attributes
    ----------
    format : {"ONNX", "scikit-learn"}
        The format written.
    features : list of str
        The names of the input features.
    signature : dict
        For ONNX, "inputs" and "outputs" each map tensor names to their types and shapes. Otherwise empty.
    notes : list of str
        What the caller must do for the exported model to predict as `model` does.
    """

    format: str
    features: list[str]
    signature: dict[str, dict[str, str]]
    notes: list[str]


def export_model(
    model: BaseEstimator, output: PathLike, *, float32: bool = False, check_on: PathLike | None = None
) -> ExportResult:
    """Write a model for ONNX runtimes or for scikit-learn, as ``tanoak export`` does.

    Parameters
    ----------
    model : fitted classifier or regressor
        Any model that `tanoak.export.to_onnx` or `tanoak.export.to_sklearn` accepts.
    output : str or path-like
        A .onnx file, or a .pkl, .pickle or .joblib file for scikit-learn.
    float32 : bool, default=False
        For ONNX, declare numeric inputs as float32 instead of float64.
    check_on : str or path-like, optional
        For scikit-learn, which casts inputs to float32, a file on which the predictions must be equal.

    Returns
    -------
    ExportResult
        The format and the inputs of the exported model.
    """
    if (output_format := _FORMATS.get(Path(output).suffix.lower())) is None:
        raise ValueError(f"output={str(output)!r} must end in {', '.join(_FORMATS)}.")
    if check_on and output_format == "ONNX":
        raise ValueError(f"check_on={str(check_on)!r} does not apply to ONNX.")
    if float32 and output_format != "ONNX":
        raise ValueError("float32=True does not apply to scikit-learn.")
    validate_output_paths([output], check_on)
    signature, X = {}, None
    if output_format == "ONNX":
        exported = to_onnx(model, dtype="float32" if float32 else "float64")
        # Imported after `to_onnx`, which explains how to install the optional dependency.
        from onnx.helper import printable_type

        content, features = exported.SerializeToString(), list_input_columns(exported)
        for role, tensors in (("inputs", exported.graph.input), ("outputs", exported.graph.output)):
            signature[role] = {
                tensor.name: printable_type(tensor.type).lower().replace("rowsx", "rows x ")
                for tensor in tensors
            }
    else:
        if check_on:
            raw_table, aligner = read_with_aligner(model, check_on, ReadOptions())
            X = aligner.align_features(raw_table)
        content, features = pickle.dumps(to_sklearn(model, X)), model.schema_.names
    with write_atomically(output) as temporary_path:
        temporary_path.write_bytes(content)
    return ExportResult(output_format, features, signature, _list_notes(model, output_format, features))


def _list_notes(model: BaseEstimator, output_format: str, features: list[str]) -> list[str]:
    read_config, notes = ReadConfig.from_schema(get_input_schema(model)), []
    if read_config.grid or not read_config.parts.keys().isdisjoint(features):
        derived = "fluxes resampled to a wavelength grid" if read_config.grid else "date parts"
        notes.append(
            f"Some features are {derived}, which tanoak derived from the file. Derive them identically"
        )
    if output_format != "ONNX" and get_calibrators(model):
        notes.append(
            "The model is calibrated, so it is a CalibratedClassifierCV. Its estimator is the forest"
        )
    if any(isinstance(step, SpikeFilter) for step in list_steps(model)):
        notes.append("The spike filter compares each row with the preceding rows of the same batch")
    return notes
