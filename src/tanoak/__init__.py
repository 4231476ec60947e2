"""Fast, exact random forests."""

from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING

# The kernel cache needs each source file's version from before any other module is imported.
from tanoak._jit import source_digest as _source_digest  # noqa: F401
from tanoak._shap_hook import install_shap_hook as _install_shap_hook
from tanoak._version import __version__ as __version__

if TYPE_CHECKING:
    from tanoak import analysis as analysis
    from tanoak import distributed as distributed
    from tanoak import export as export
    from tanoak import features as features
    from tanoak import forecasting as forecasting
    from tanoak import methods as methods
    from tanoak import report as report
    from tanoak import studies as studies
    from tanoak import workflows as workflows
    from tanoak.analysis.quantiles import QuantileForestRegressor
    from tanoak.estimators import (
        DecisionTreeClassifier,
        DecisionTreeRegressor,
        ExtraTreesClassifier,
        ExtraTreesRegressor,
        IsolationForest,
        RandomForestClassifier,
        RandomForestRegressor,
        RandomTreesEmbedding,
    )
    from tanoak.estimators.causal import CausalForest
    from tanoak.estimators.survival import RandomSurvivalForest, make_survival_target
    from tanoak.forecasting import ForestForecaster
    from tanoak.methods import AutoForestClassifier, AutoForestRegressor
    from tanoak.persist import load, save
    from tanoak.tables._read_table import read_table
    from tanoak.tables._writers.dispatch import write_table

# Dependencies import these, which Python forbids once the main thread has returned. A server thread may
# make its first call to `load` only then.
with suppress(RuntimeError):
    import_module("concurrent.futures.process")
    import_module("concurrent.futures.thread")

_install_shap_hook()

# Names load on first use, so that `tanoak --help` needs neither Numba nor scikit-learn.
_MODULE_BY_NAME: dict[str, str] = {
    "AutoForestClassifier": "tanoak.methods",
    "AutoForestRegressor": "tanoak.methods",
    "CausalForest": "tanoak.estimators.causal",
    "DecisionTreeClassifier": "tanoak.estimators",
    "DecisionTreeRegressor": "tanoak.estimators",
    "ExtraTreesClassifier": "tanoak.estimators",
    "ExtraTreesRegressor": "tanoak.estimators",
    "ForestForecaster": "tanoak.forecasting",
    "IsolationForest": "tanoak.estimators",
    "QuantileForestRegressor": "tanoak.analysis",
    "RandomForestClassifier": "tanoak.estimators",
    "RandomForestRegressor": "tanoak.estimators",
    "RandomSurvivalForest": "tanoak.estimators.survival",
    "make_survival_target": "tanoak.estimators.survival",
    "RandomTreesEmbedding": "tanoak.estimators",
    "read_table": "tanoak.tables._read_table",
    "write_table": "tanoak.tables._writers.dispatch",
    "load": "tanoak.persist",
    "save": "tanoak.persist",
}

_SUBPACKAGES = (
    "analysis",
    "distributed",
    "export",
    "features",
    "forecasting",
    "methods",
    "report",
    "studies",
    "workflows",
)

__all__ = [
    "AutoForestClassifier",
    "AutoForestRegressor",
    "CausalForest",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "ForestForecaster",
    "IsolationForest",
    "QuantileForestRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "RandomSurvivalForest",
    "RandomTreesEmbedding",
    "load",
    "make_survival_target",
    "read_table",
    "save",
    "write_table",
]


# Hidden from type checkers, which would otherwise accept any misspelled name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _SUBPACKAGES:
            return import_module(f"tanoak.{name}")
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module 'tanoak' has no attribute {name!r}")
        return getattr(import_module(_MODULE_BY_NAME[name]), name)


def __dir__() -> list[str]:
    return sorted([*_MODULE_BY_NAME, *_SUBPACKAGES, "__version__"])
