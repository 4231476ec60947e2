"""Match a table's columns to a schema's, by name or by position."""

from collections import Counter
from difflib import get_close_matches

from tanoak._model.schema import Schema
from tanoak._utils.warnings import warn_user
from tanoak.tables.encoding._adapters import TableAdapter


def get_matching_names(schema: Schema, adapter: TableAdapter) -> list[str] | None:
    """Return the names by which the columns of `adapter` are matched; None to match by position."""
    if not adapter.has_non_text_names:
        return adapter.names
    names = adapter.names or _list_default_labels(adapter.shape[1])
    available, required = set(names), set(schema.names)
    # A frame built from an array has default labels, which are used only if they match.
    is_unrelated = adapter.names is None or (not schema.has_non_text_names and available.isdisjoint(required))
    return None if is_unrelated and not available >= required else names


def match_columns(schema: Schema, adapter: TableAdapter, model_name: str) -> list[int] | None:
    """Return the index in `adapter` of each column of `schema`; None if it has only those, in order."""
    names, required = get_matching_names(schema, adapter) if schema.has_names else None, schema.names
    if not schema.has_names and schema.has_non_text_names and adapter.has_non_text_names and adapter.names:
        # The training frame had the labels 0, 1, 2..., and this one may have them in another order.
        required = _list_default_labels(len(required))
        names = adapter.names if set(adapter.names) >= set(required) else None
    if names is None:
        if adapter.shape[1] != len(required):
            raise ValueError(
                f"X has {adapter.shape[1]} features, but {model_name} is expecting {len(required)} features "
                "as input. Pass the columns that it was fitted on, in the same order."
            )
        return None
    if names == required:
        return None
    indices = {name: index for index, name in enumerate(names)}
    if missing := [name for name in required if name not in indices]:
        missing_text = ", ".join(map(repr, missing[:5])) + (
            f" and {len(missing) - 5} more" if missing[5:] else ""
        )
        hint = suggest_name(missing[0], list(indices.keys() - set(required)))
        raise ValueError(f"X has no column {missing_text}, which {model_name} was fitted on.{hint}")
    if len(indices) < len(names):
        required_set = set(required)
        reject_duplicate_names([name for name in names if name in required_set])
    return [indices[name] for name in required]


def warn_missing_names(model_name: str) -> None:
    """Warn that `model_name` takes columns by position, in scikit-learn's words so that its filters apply."""
    warn_user(
        f"X does not have valid feature names, but {model_name} was fitted with feature names. "
        "Its columns are taken in the training order."
    )


def reject_duplicate_names(names: list[str]) -> None:
    """Raise ValueError if a name occurs twice."""
    if len(set(names)) < len(names):
        name, count = Counter(names).most_common(1)[0]
        raise ValueError(f"X has {count} columns named {name!r}. Column names must be unique.")


def suggest_name(name: str, candidates: list[str]) -> str:
    """Return a sentence with the candidate closest to `name`, or "" if none is close."""
    by_casefolded = {candidate.casefold(): candidate for candidate in candidates}
    matches = get_close_matches(name.casefold(), by_casefolded, n=1)
    return f" Did you mean {by_casefolded[matches[0]]!r}?" if matches else ""


def _list_default_labels(column_count: int) -> list[str]:
    return list(map(str, range(column_count)))
