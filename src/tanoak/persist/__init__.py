"""Save and load models in a file format that contains no code."""

from __future__ import annotations

import io
import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from tanoak._model.forest import Forest
from tanoak._utils.atomic_write import check_writable
from tanoak._utils.typing import PathLike
from tanoak._version import __version__
from tanoak.persist._container import (
    FORMAT_VERSION,
    ModelFileError,
    get_file_name,
    read_file,
    require_valid,
    write_file,
    write_stream,
)
from tanoak.persist._objects import ModelWriter, read_model
from tanoak.persist._validation import is_fitted

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

__all__ = ["FORMAT_VERSION", "ModelFileError", "load", "save"]


def save(model: BaseEstimator, path: PathLike | IO[bytes]) -> None:
    """Write a fitted model to a file.

    The file contains no code and no per-sample results, such as ``oob_prediction_``. An
    existing file is replaced only once the new one is complete.

    Parameters
    ----------
    model : estimator
        Any fitted tanoak estimator or transformer, or a scikit-learn ``Pipeline``, ``ColumnTransformer``
        or search of them and of the usual encoders and scalers.
    path : str, path-like or binary file object
        The output file. The conventional suffix is ``.tanoak``. A file object is written from its current
        position, and is left open.

    Raises
    ------
    ModelFileError
        If the model is not fitted, or contains an unsupported value, such as a function.
    OSError
        If the file cannot be written.
    """
    if isinstance(model, str | os.PathLike):
        raise TypeError(f"model={model!r} is a path. The argument order is tanoak.save(model, path).")
    if isinstance(path, str | os.PathLike):
        check_writable(path)
    else:
        _require_binary_file(path, "write")
    if not hasattr(model, "fit") or not is_fitted(model):
        raise ModelFileError(
            f"Cannot save this {type(model).__name__}: it is not a fitted model. Fit it first."
        )
    writer = ModelWriter(model)
    # Reading the records back ensures that no file is written that `load` would reject.
    forests = {index: item for index, item in enumerate(writer.objects) if type(item) is Forest}
    try:
        read_model(writer.records, writer.chunks, forests)
    except Exception as error:
        raise ModelFileError(f"Cannot save this {type(model).__name__}: {_format_reason(error)}.") from error
    document = {"written_by": __version__, "objects": writer.records}
    if isinstance(path, str | os.PathLike):
        write_file(path, document, writer.chunks)
    else:
        write_stream(path, document, writer.chunks)


def load(path: PathLike | IO[bytes]) -> Any:
    """Read a model that `save` or ``tanoak fit`` wrote, in this release or an earlier one.

    Parameters
    ----------
    path : str, path-like or binary file object
        The model file. A file object is read from its current position to its end, and is left open.

    Returns
    -------
    model : estimator
        An instance of the saved class, with bit-identical predictions.

    Raises
    ------
    ModelFileError
        If the file is not a model, is corrupt, or needs a later release.
    OSError
        If the file cannot be read.
    """
    # The file is opened outside `try`, so that an OSError is not reported as corruption.
    with _open_for_reading(path) as stream:
        try:
            document, chunks = read_file(stream)
            model = read_model(document["objects"], chunks, {})
            require_valid(hasattr(model, "fit") and is_fitted(model), "it contains no fitted model")
        except (ModelFileError, MemoryError):
            raise
        except Exception as error:
            raise ModelFileError(
                f"{get_file_name(stream)} is corrupt or was modified: {_format_reason(error)}. "
                "Restore it, or refit."
            ) from error
    return model


def _open_for_reading(path: PathLike | IO[bytes]) -> AbstractContextManager[IO[bytes]]:
    if isinstance(path, str | os.PathLike):
        return Path(path).open("rb", buffering=0)
    _require_binary_file(path, "read")
    # This raises the error of a closed or write-only file.
    path.read(0)
    return nullcontext(path)


def _require_binary_file(file: object, method: str) -> None:
    if isinstance(file, io.TextIOBase) or not hasattr(file, method):
        raise TypeError(
            f"path must be a path or a binary file object, such as open(name, '{method[0]}b') or io.BytesIO. "
            f"Got a {type(file).__name__}."
        )


def _format_reason(error: Exception) -> str:
    text = str(error).rstrip(".")[:300]
    return text if isinstance(error, ValueError) else f"{type(error).__name__}: {text}"
