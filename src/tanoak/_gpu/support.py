"""Reject what the GPU path does not support, before any work is done."""

from typing import Any

from scipy.sparse import issparse

from tanoak._engine.growth.params import Splitter, TreeParams
from tanoak._gpu import device
from tanoak._model.forest import Criterion

#: A histogram with the minimum bin count per class must fit in a block's shared memory.
MAX_CLASSES = 512


def check_dense(X: Any) -> None:
    """Reject a sparse matrix, which making dense could turn into far more memory than the user expects."""
    if issparse(X):
        _reject_option("a sparse matrix", "Pass X.toarray()")


def check_fit(X: Any, n_outputs: int, n_classes: tuple[int, ...], params: TreeParams) -> None:
    """Reject what only the CPU can fit, and any fit if there is no GPU."""
    _check_params(params, bool(n_classes))
    _check_table(X, n_outputs, n_classes)
    device.get_current_device()


def _check_params(params: TreeParams, is_classification: bool) -> None:
    if params.splitter >= Splitter.ID3:
        _reject_option(f"algorithm={params.splitter.name.lower()!r}", "Use algorithm='cart'")
    if params.criterion not in (Criterion.GINI, Criterion.SQUARED_ERROR):
        supported = "gini" if is_classification else "squared_error"
        _reject_option(f"criterion={params.criterion.name.lower()!r}", f"Use criterion={supported!r}")
    if any(params.monotonic or ()):
        _reject_option("monotonic_cst", "Leave it out")


def _check_table(X: Any, n_outputs: int, n_classes: tuple[int, ...]) -> None:
    check_dense(X)
    if n_outputs > 1:
        _reject_option(f"several outputs, and y has {n_outputs}", "Fit a forest to each")
    if sum(n_classes) > MAX_CLASSES:
        _reject_option(f"more than {MAX_CLASSES} classes, and y has {sum(n_classes):,}", "Merge some")


def _reject_option(option: str, remedy: str) -> None:
    raise ValueError(f"device='cuda' does not support {option}. {remedy}, or use device='cpu'.")
