"""Make `shap.TreeExplainer` accept tanoak's forests, whichever package is imported first.

shap recognizes a model only by its class and has no registry. Passing for a scikit-learn forest would make it
round the input to float32, which changes the path of some rows. Its constructor is wrapped instead, and the
wrapper leaves every other model alone. This module imports nothing but the standard library.
"""

import functools
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_TREE_MODULE = "shap.explainers._tree"


def install_shap_hook() -> None:
    """Wrap `shap.TreeExplainer` now if it is imported, and otherwise when it is."""
    if _TREE_MODULE in sys.modules:
        _wrap_tree_explainer(sys.modules[_TREE_MODULE])
    else:
        sys.meta_path.insert(0, _ShapFinder())


class _ShapFinder:
    """Finds `_TREE_MODULE` with the finders after it, and substitutes a `_ShapLoader`."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name == _TREE_MODULE:
            for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
                if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                    spec.loader = _ShapLoader(spec.loader)  # type: ignore[assignment]
                    return spec
        return None


class _ShapLoader:
    """Executes a module with its own loader, and then wraps its `TreeExplainer`."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        _wrap_tree_explainer(module)


def _is_tanoak_model(model: object) -> bool:
    return any(base.__module__.startswith("tanoak.") for base in type(model).__mro__)


def _wrap_tree_explainer(module: ModuleType) -> None:
    explainer_class = getattr(module, "TreeExplainer", None)
    if explainer_class is None:
        return
    initialize, supports_model = explainer_class.__init__, explainer_class.supports_model_with_masker

    @functools.wraps(initialize)
    def initialize_explainer(
        self: Any, model: object, data: Any = None, *args: object, **kwargs: object
    ) -> None:
        if not _is_tanoak_model(model):
            initialize(self, model, data, *args, **kwargs)
            return
        from tanoak.analysis._shap_explainer import (
            attach_forest,
            convert_trees,
            select_forest,
            validate_background,
        )

        source = select_forest(model)
        validate_background(source.schema, data)
        initialize(self, convert_trees(source.forest), data, *args, **kwargs)
        attach_forest(self, source)

    # `shap.Explainer` asks this. For a model that cannot be explained, the constructor names the cause.
    def supports_model_with_masker(model: object, masker: object) -> bool:
        return _is_tanoak_model(model) or bool(supports_model(model, masker))

    explainer_class.__init__ = initialize_explainer
    explainer_class.supports_model_with_masker = staticmethod(supports_model_with_masker)
