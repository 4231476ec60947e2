"""Warnings that are attributed to the user's line."""

import os
import warnings
from pathlib import Path

_PACKAGE_PREFIX = f"{Path(__file__).parents[1]}{os.sep}"


def warn_user(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning from the nearest stack frame outside this package."""
    warnings.warn(message, category, skip_file_prefixes=(_PACKAGE_PREFIX,))
