"""The saved state of a fitted scikit-learn search, such as `GridSearchCV`.

Only `best_estimator_` predicts. Any other value that a file cannot store, such as a custom scorer or a
distribution, becomes a placeholder string, so that a refit fails instead of using a different value.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tanoak.persist._container import require_valid

SEARCH_CLASS_NAMES = ("GridSearchCV", "RandomizedSearchCV", "HalvingGridSearchCV", "HalvingRandomSearchCV")
_PLACEHOLDER_PREFIX = "<not saved: "


def get_search_state(search: Any, is_storable: Callable[[object], bool]) -> dict[str, object]:
    """Return the attributes of `search` to save."""
    from sklearn.base import clone

    def replace_unstorable(value: Any) -> object:
        if isinstance(value, Mapping):
            return {key: replace_unstorable(item) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(replace_unstorable, value))
        if isinstance(value, np.ndarray) and value.dtype == object:
            result = value.copy()
            items = np.asarray(result)
            items[...] = np.fromiter(map(replace_unstorable, items.flat), object).reshape(items.shape)
            return result
        return value if is_storable(value) else _create_placeholder(value)

    # Scorers are code, and the splitter is derived from `cv`.
    state = {
        name: value for name, value in vars(search).items() if name not in ("scorer_", "_checked_cv_orig")
    }
    if not isinstance(search.cv, int | str | None) and not hasattr(search.cv, "split"):
        # Explicit folds are per-row data.
        state["cv"] = _create_placeholder(search.cv)
    if "best_estimator_" in state and not is_storable(search.estimator):
        state["estimator"] = clone(search.best_estimator_)
    return {
        name: value if name in ("estimator", "best_estimator_") else replace_unstorable(value)
        for name, value in state.items()
    }


def restore_search(search: Any) -> None:
    """Validate a loaded search and rebuild its `scorer_`. If that is None, `score` raises an error."""
    from sklearn.metrics import check_scoring

    def rebuild_scorer(scoring: str | None) -> object:
        is_placeholder = scoring is not None and scoring.startswith(_PLACEHOLDER_PREFIX)
        return None if is_placeholder else check_scoring(search.estimator, scoring)

    if "cv_results_" not in vars(search):
        return
    require_valid(
        hasattr(vars(search).get("best_estimator_"), "fit"),
        "the search has no best_estimator_ to predict with. Fit it with refit=True",
    )
    scoring = search.scoring
    if isinstance(scoring, str | None):
        search.scorer_ = rebuild_scorer(scoring)
        return
    names = scoring if isinstance(scoring, dict) else {name: name for name in scoring}
    scorers = {name: scorer for name, value in names.items() if (scorer := rebuild_scorer(value))}
    search.scorer_ = scorers if search.refit in scorers else None


def _create_placeholder(value: object) -> str:
    return f"{_PLACEHOLDER_PREFIX}{type(value).__name__}>"
