"""Validate output paths before any computation."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from tanoak._utils.atomic_write import check_writable

if TYPE_CHECKING:
    # `tanoak --help` imports this module, and `_utils.typing` imports NumPy.
    from tanoak._utils.typing import PathLike


def validate_output_paths(outputs: Iterable[PathLike | None], *inputs: PathLike | None) -> None:
    """Reject an output that is not writable, or that would overwrite an input or another output."""
    existing_inputs = [path for path in inputs if path and Path(path).exists()]
    resolved_outputs = set()
    for output in map(Path, filter(None, outputs)):
        check_writable(output)
        if output.exists() and any(map(output.samefile, existing_inputs)):
            raise ValueError(
                f"The output {output} is also an input and would be overwritten. Use another path."
            )
        if output.resolve() in resolved_outputs:
            raise ValueError(f"{output} is the path of more than one output. Use a different path for each.")
        resolved_outputs.add(output.resolve())
