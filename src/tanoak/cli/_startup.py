"""Prevent Arrow and scikit-learn from importing pandas at start-up.

Local commands never use pandas, and importing it would take a sixth of a small job's time.
"""

import sys
from importlib import import_module
from importlib.abc import MetaPathFinder


class _PandasBlocker(MetaPathFinder):
    def find_spec(self, fullname: str, *_: object, **__: object) -> None:
        if fullname == "pandas":
            raise ModuleNotFoundError(name=fullname)


def import_without_pandas(command: str) -> None:
    """Import the dependencies of `command` while imports of pandas are blocked."""
    # Dask returns pandas dataframes, which Arrow must recognize.
    if any(argument.startswith("--scheduler") for argument in sys.argv):
        return
    sys.meta_path.insert(0, finder := _PandasBlocker())
    try:
        # Arrow probes for pandas once, when it builds its first array.
        import_module("pyarrow").array([])
        if command != "inspect":
            import_module("sklearn.base")
    finally:
        sys.meta_path.remove(finder)
