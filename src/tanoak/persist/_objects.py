"""Serialize a model as a list of records, one per object, each after the objects that it refers to."""

import dataclasses
import functools
import inspect
from collections.abc import Mapping
from typing import Any

from tanoak._model.forest import Forest
from tanoak._model.migration import migrate_state
from tanoak._model.schema import Schema
from tanoak.persist._container import BytesLike, ModelFileError, require_valid
from tanoak.persist._forests import pack_forest, unpack_forest
from tanoak.persist._registry import get_saved_class
from tanoak.persist._schemas import deserialize_schema, serialize_schema
from tanoak.persist._searches import SEARCH_CLASS_NAMES, get_search_state, restore_search
from tanoak.persist._validation import validate_object
from tanoak.persist._values import ValueReader, ValueWriter

Record = dict[str, Any]


class ModelWriter:
    """Collects the records and chunks of a model. The model's own record comes last."""

    def __init__(self, model: object) -> None:
        self.records: list[Record] = []
        #: The object of each record. These references also prevent the reuse of their ids.
        self.objects: list[object] = []
        self._record_indices: dict[int, int] = {}
        self._attribute_path = ["model"]
        self._values = ValueWriter(self._add_object)
        self.chunks = self._values.chunks
        try:
            self._values.write_value(model)
        except (ValueError, RecursionError) as error:
            raise ModelFileError(f"Cannot save {'.'.join(self._attribute_path[:8])}: {error}.") from None

    def _add_object(self, item: object) -> int:
        if id(item) not in self._record_indices:
            record = self._create_record(item)
            self._record_indices[id(item)] = len(self.records)
            self.records.append(record)
            self.objects.append(item)
        return self._record_indices[id(item)]

    def _create_record(self, item: object) -> Record:
        name = type(item).__name__
        if type(item) is Forest:
            return {"class": name, "state": pack_forest(item, self.chunks)}
        require_valid(type(item) in (Schema, get_saved_class(name)), _describe_unsupported_object(item))
        state = {}
        for attribute, value in sorted(_get_state(item).items()):
            self._attribute_path.append(attribute)
            state[attribute] = self._values.write_value(value)
            self._attribute_path.pop()
        return {"class": name, "state": state}


def read_model(records: list[Record], chunks: list[BytesLike], forests: Mapping[int, Forest]) -> object:
    """Restore and validate each record's object, and return the last. Those in `forests` are reused."""
    values = ValueReader(chunks)
    for index, record in enumerate(records):
        name, state = record["class"], record["state"]
        if name != "Forest":
            item = _restore_object(
                name, {attribute: values.read_value(value) for attribute, value in state.items()}
            )
        else:
            item = forests[index] if index in forests else unpack_forest(state, values.chunks)
        values.objects.append(item)
    return values.objects[-1]


def _is_storable(value: object) -> bool:
    try:
        ModelWriter(value)
    except ModelFileError:
        return False
    return True


def _describe_unsupported_object(item: object) -> str:
    cls = type(item)
    if inspect.isroutine(item) or isinstance(item, type | functools.partial):
        return "it is code, which a model file cannot store. Set it to a non-callable value, or use pickle"
    if cls.__module__.startswith(("sklearn.ensemble._forest", "sklearn.tree")):
        return "it is a scikit-learn tree model. Convert it with tanoak.export.from_sklearn first"
    return f"a model file cannot store a {cls.__module__}.{cls.__qualname__}. Remove it, or use pickle"


def _is_record(cls: type) -> bool:
    """Return whether the state of `cls` is its constructor arguments, unlike that of an estimator."""
    return not hasattr(cls, "fit") and (dataclasses.is_dataclass(cls) or issubclass(cls, tuple))


def _get_state(item: object) -> dict[str, object]:
    cls = type(item)
    if isinstance(item, Schema):
        return serialize_schema(item)
    if cls.__name__ in SEARCH_CLASS_NAMES:
        state = get_search_state(item, _is_storable)
    elif hasattr(item, "_get_saved_state"):
        state = item._get_saved_state()
    elif _is_record(cls):
        state = {name: getattr(item, name) for name in inspect.signature(cls).parameters}
    else:
        state = vars(item)
    if cls.__name__ == "Pipeline":
        # `memory` is a directory of pickles, which a model file must not be able to refer to.
        state = {**state, "memory": None}
    cached = functools.cached_property
    return {name: value for name, value in state.items() if not isinstance(getattr(cls, name, 0), cached)}


def _restore_object(name: str, state: dict[str, object]) -> object:
    if name == "Schema":
        return deserialize_schema(state)
    cls = get_saved_class(name)
    if cls is None:
        raise ValueError(f"it contains the unknown class {name!r}, which may need a later release")
    state = migrate_state(cls, state)
    if _is_record(cls):
        item = cls(**state)
    else:
        for attribute in state:
            # A file must not shadow a method or a class-level table.
            inherited = getattr(cls, attribute, None)
            is_class_member = callable(inherited) or isinstance(inherited, dict) or attribute.startswith("__")
            require_valid(not is_class_member, f"it redefines {name}.{attribute}")
        item = object.__new__(cls)
        # A parameter that is newer than the file takes its default.
        object.__setattr__(item, "__dict__", _get_default_parameters(cls) | state)
    if name in SEARCH_CLASS_NAMES:
        restore_search(item)
    else:
        validate_object(item)
    return item


@functools.cache
def _get_default_parameters(cls: type) -> dict[str, object]:
    parameters = inspect.signature(cls).parameters.values()
    return {item.name: item.default for item in parameters if item.default is not item.empty}
