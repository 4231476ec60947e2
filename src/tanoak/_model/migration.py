"""Load state that an earlier release stored under other attribute names, from a pickle or a model file."""

from collections.abc import Mapping
from typing import ClassVar


def migrate_state[Value](cls: type, state: Mapping[str, Value]) -> dict[str, Value]:
    """Return `state` with the keys in the `_renamed_attributes` of `cls` and its bases renamed."""
    new_names: dict[str, str] = {}
    for base in reversed(cls.__mro__):
        new_names |= vars(base).get("_renamed_attributes", {})
    return {new_names.get(name, name): value for name, value in state.items()}


class MigrationMixin:
    """Applies `migrate_state` on unpickling, as `tanoak.load` does. List it before `BaseEstimator`."""

    #: The current name of each attribute that a release stored under another. Never remove an entry.
    _renamed_attributes: ClassVar[Mapping[str, str]] = {}

    def __setstate__(self, state: Mapping[str, object]) -> None:
        restore_state = getattr(super(), "__setstate__", vars(self).update)
        restore_state(migrate_state(type(self), state))
