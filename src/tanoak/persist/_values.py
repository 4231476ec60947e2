"""Serialize Python values as JSON. A type that JSON lacks is written `{tag: content}`, with fixed tags."""

import datetime
import decimal
import math
import uuid
from collections.abc import Callable
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import scipy.sparse

from tanoak._utils.arrays import Array
from tanoak.persist._arrays import PackedArray, format_dtype, pack_array, parse_dtype
from tanoak.persist._container import BytesLike, require_valid
from tanoak.persist._pandas_scalars import build_pandas_scalar, split_pandas_scalar

_JSON_TYPES = {type(None), bool, int, str}
_COLLECTIONS: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset}
#: Types that `str` serializes losslessly, and their parsers.
_STRING_TYPES: dict[type, Callable[[str], object]] = {
    float: float,
    decimal.Decimal: decimal.Decimal,
    datetime.date: datetime.date.fromisoformat,
    datetime.datetime: datetime.datetime.fromisoformat,
    datetime.time: datetime.time.fromisoformat,
    uuid.UUID: uuid.UUID,
    ZoneInfo: ZoneInfo,
}
_PARSERS = {cls.__name__: parse for cls, parse in _STRING_TYPES.items()}
_SPARSE_TYPES = {
    name: getattr(scipy.sparse, name) for name in ("csr_array", "csc_array", "csr_matrix", "csc_matrix")
}
_NUMPY_TYPES: list[type] = [np.number, np.integer, np.floating, *np.sctypeDict.values()]
#: The types that a parameter such as `dtype` may name.
_SCALAR_TYPES: dict[str, type] = {
    f"{cls.__module__}.{cls.__name__}": cls for cls in (bool, int, float, str, object, *_NUMPY_TYPES)
}
_MT19937_WORDS = 624


class ValueWriter:
    """Converts values to JSON and chunks, and passes any other object to `write_object`."""

    def __init__(self, write_object: Callable[[object], int]) -> None:
        self.chunks: list[BytesLike] = []
        self._write_object = write_object

    def write_value(self, value: Any) -> object:
        """Return a value's JSON form."""
        cls = type(value)
        if cls in _JSON_TYPES or (cls is float and math.isfinite(value)):
            return value
        if cls is list:
            return (
                list(value)
                if set(map(type, value)) <= _JSON_TYPES
                else [self.write_value(item) for item in value]
            )
        if cls in _COLLECTIONS.values():
            return {cls.__name__: self.write_value(list(value))}
        if cls is datetime.datetime and type(value.tzinfo) is ZoneInfo:
            return {"zoned": self.write_value([value.astimezone(datetime.UTC), value.tzinfo])}
        if cls is datetime.timedelta:
            return {"timedelta": [value.days, value.seconds, value.microseconds]}
        if (parts := split_pandas_scalar(value)) is not None:
            return {"pandas": self.write_value(parts)}
        if cls in _STRING_TYPES:
            return {cls.__name__: str(value)}
        if cls is dict:
            return {"dict": [self.write_value(list(value)), self.write_value(list(value.values()))]}
        if cls is bytes:
            return {"bytes": value.hex()}
        if cls is range:
            return self.write_value(list(value))
        if cls is slice:
            return {"slice": self.write_value([value.start, value.stop, value.step])}
        if cls is type and (name := f"{value.__module__}.{value.__name__}") in _SCALAR_TYPES:
            return {"type": name}
        if cls.__name__ == "MaskedArray" and isinstance(value, np.ma.MaskedArray):
            # Masked entries are uninitialized, and one model must always give the same bytes.
            data = np.where(np.ma.getmaskarray(value), np.zeros((), value.dtype), value.data)
            return {"masked": self.write_value([data, np.ma.getmaskarray(value)])}
        if cls is np.str_:
            return str(value)
        if isinstance(value, np.generic):
            return {"scalar": self.write_value(np.asarray(value))}
        if isinstance(value, np.ndarray):
            return self._write_array(value)
        if isinstance(value, np.dtype):
            return {"dtype": "object" if value.hasobject else parse_dtype(format_dtype(value)).str}
        if cls in _SPARSE_TYPES.values():
            return {
                "sparse": self.write_value(
                    [cls.__name__, value.shape, value.data, value.indices, value.indptr]
                )
            }
        if cls is np.random.RandomState:
            return {"random_state": self.write_value(value.get_state(legacy=True)[1:])}
        if hasattr(value, "to_numpy") and len(getattr(value, "shape", ())) == 1:
            # A parameter given as a dataframe's column or index.
            return self.write_value(value.to_numpy())
        return {"object": self._write_object(value)}

    def _write_array(self, array: Array) -> object:
        if array.dtype == object:
            return {"object_array": [array.shape, self.write_value(list(array.flat))]}
        if array.flags.f_contiguous and not array.flags.c_contiguous:
            # BLAS sums in a different order for another layout, which would change the rounding.
            return {"transposed": self._write_array(array.T)}
        return {"array": pack_array(array).to_json(self.chunks)}


class ValueReader:
    """Inverts `ValueWriter`. A value can refer only to earlier `objects`, so cycles are impossible."""

    def __init__(self, chunks: list[BytesLike]) -> None:
        self.chunks = dict(enumerate(chunks))
        self.objects: list[object] = []

    def read_value(self, serialized: Any) -> Any:
        """Return the value that has this JSON form."""
        if type(serialized) is list:
            return (
                serialized
                if set(map(type, serialized)) <= _JSON_TYPES
                else [self.read_value(item) for item in serialized]
            )
        if type(serialized) is not dict:
            return serialized
        ((tag, content),) = serialized.items()
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](self.read_value(content))
        if tag in _PARSERS:
            return _PARSERS[tag](content)
        match tag:
            case "dict":
                return dict(zip(*self.read_value(content), strict=True))
            case "bytes":
                return bytes.fromhex(content)
            case "slice":
                return slice(*self.read_value(content))
            case "type":
                return _SCALAR_TYPES[content]
            case "masked":
                return np.ma.MaskedArray(*self.read_value(content))
            case "zoned":
                instant, zone = self.read_value(content)
                return instant.astimezone(zone)
            case "timedelta":
                return datetime.timedelta(*content)
            case "pandas":
                return build_pandas_scalar(self.read_value(content))
            case "scalar":
                return self.read_value(content)[()]
            case "array":
                return PackedArray.from_json(content, self.chunks).unpack_array()
            case "transposed":
                return self.read_value(content).T
            case "object_array":
                shape, items = self.read_value(content)
                return np.fromiter(items, object).reshape(shape)
            case "dtype":
                return np.dtype(object) if content == "object" else parse_dtype(content)
            case "sparse":
                return _restore_sparse_matrix(*self.read_value(content))
            case "random_state":
                return _restore_random_state(*self.read_value(content))
            case "object":
                return self.objects[content]
        raise ValueError(f"it contains the unknown value tag {tag!r}")


def _restore_sparse_matrix(
    name: str, shape: tuple[int, int], data: Array, indices: Array, indptr: Array
) -> object:
    matrix = _SPARSE_TYPES[name]((data, indices, indptr), shape=shape)
    # SciPy's compiled routines trust the indices, and its own check skips the offsets of an empty matrix.
    matrix.check_format(full_check=True)
    require_valid((np.diff(matrix.indptr) >= 0).all(), "the indptr of a sparse matrix is unsorted")
    return matrix


def _restore_random_state(words: Array, position: int, has_gauss: int, gauss: float) -> np.random.RandomState:
    # NumPy reads from the position without checking it, and an all-zero state would generate only zeros.
    is_valid = words.shape == (_MT19937_WORDS,) and words[1:].any() and 0 <= position <= _MT19937_WORDS
    require_valid(is_valid, "a random state is invalid")
    state = np.random.RandomState(0)
    state.set_state(("MT19937", words, position, has_gauss, gauss))
    return state
