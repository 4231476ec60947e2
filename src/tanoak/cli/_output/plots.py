"""Save the plots of analysis results to an image file."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tanoak._utils.atomic_write import write_atomically

if TYPE_CHECKING:
    from tanoak.analysis import Result


def validate_plot_path(path: Path | None) -> None:
    """Reject a path whose extension is not a supported image format."""
    if path and path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"--plot {path} must end in .png, .svg or .pdf.")


def save_plots(path: Path, results: Sequence["Result"]) -> None:
    """Plot `results` in one column."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.5 * len(results)), layout="constrained")
    for result, ax in zip(results, figure.subplots(len(results), squeeze=False).flat, strict=True):
        result.plot(ax)
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, format=path.suffix[1:].lower(), dpi=130)
