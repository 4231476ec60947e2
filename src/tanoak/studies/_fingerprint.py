"""Hash data, estimators and user code, with the same result in every process."""

import hashlib
import inspect
import pickle
import sys
import uuid
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace

_INSTALL_DIRECTORIES = {"site-packages", "dist-packages"}
_NONDETERMINISTIC_PREFIX = "random-"


def compute_fingerprint(*values: object) -> str:
    """Hash `values`. If they cannot be pickled, return a random string that matches no other fingerprint."""
    digest = hashlib.sha256()
    try:
        _FingerprintPickler(digest.update).dump(values)
    except (pickle.PicklingError, TypeError, AttributeError, ValueError, OSError, RecursionError):
        return _NONDETERMINISTIC_PREFIX + uuid.uuid4().hex
    return digest.hexdigest()[:32]


def is_deterministic(fingerprint: str) -> bool:
    """Return whether the same values would get `fingerprint` again."""
    return not fingerprint.startswith(_NONDETERMINISTIC_PREFIX)


class _FingerprintPickler(pickle.Pickler):
    """Pickles the user's functions and classes by content, since an edit does not change their names."""

    def __init__(self, write: Callable[[bytes], None]) -> None:
        super().__init__(SimpleNamespace(write=write), protocol=5)
        # Without the memo, the output does not depend on object identity.
        self.fast = True
        self._visit_order: dict[int, int] = {}

    def persistent_id(self, value: object) -> object:
        if isinstance(value, set | frozenset):
            return sorted(map(compute_fingerprint, value))
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names
        if isinstance(value, property | cached_property | classmethod | staticmethod):
            return [getattr(value, name, None) for name in ("fget", "func", "__func__")]
        if isinstance(value, ModuleType):
            file = getattr(value, "__file__", None)
            return value.__name__, _get_package_version(value.__name__) or (file and Path(file).read_bytes())
        if not isinstance(value, type | FunctionType):
            return None
        name, version = f"{value.__module__}.{value.__qualname__}", _get_package_version(value.__module__)
        if (version and "<" not in name) or id(value) in self._visit_order:
            return name, version, self._visit_order.get(id(value))
        self._visit_order[id(value)] = len(self._visit_order)
        return name, _get_class_content(value) if isinstance(value, type) else _get_function_content(value)


def _get_package_version(module_name: str | None) -> str:
    """Return the version of an installed package, or "" for code that the user may edit."""
    package_name = (module_name or "").partition(".")[0]
    if package_name in sys.stdlib_module_names:
        return "python"
    package = sys.modules.get(package_name)
    directories = Path(getattr(package, "__file__", None) or "").parts
    is_installed = package_name == "tanoak" or _INSTALL_DIRECTORIES.intersection(directories)
    return str(getattr(package, "__version__", "installed")) if is_installed else ""


def _get_class_content(cls: type) -> object:
    # Python and scikit-learn generate the attributes with these prefixes.
    return cls.__bases__, {
        name: value
        for name, value in vars(cls).items()
        if inspect.isfunction(value) or not name.startswith(("__", "_abc_", "_sklearn_", "set_"))
    }


def _get_function_content(function: FunctionType) -> object:
    namespace = function.__globals__
    names = [] if _get_package_version(namespace.get("__name__")) else _list_used_names(function.__code__)
    used_globals = {name: namespace[name] for name in names if name in namespace}
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    return function.__code__, function.__defaults__, function.__kwdefaults__, closure, used_globals


def _list_used_names(code: CodeType) -> list[str]:
    nested_code = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *(name for nested in nested_code for name in _list_used_names(nested))]
