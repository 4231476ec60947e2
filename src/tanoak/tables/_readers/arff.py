"""Read Weka's ARFF format, dense or sparse, with liac-arff."""

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from tanoak.tables._readers.table_file import BATCH_VALUES, TableFile
from tanoak.tables._readers.text_file import TextFile
from tanoak.tables.options import TableError

_ATTRIBUTE = re.compile(
    r"""\s*@attribute\s+('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^\s{]+)\s*(.*)""", re.IGNORECASE
)
#: liac-arff rejects dates and truncates the fractions that Weka allows in an integer attribute.
_TYPE_SUBSTITUTES = {"date": "string", "integer": "numeric", "real": "numeric", "numeric": "numeric"}


def is_arff(text: TextFile) -> bool:
    """Return whether the first line that is not a comment declares a relation."""
    lines = (line for line in map(str.strip, text.iterate_lines()) if line and not line.startswith("%"))
    return bool(re.match(r"(?i)@relation\s", next(lines, "")))


def open_arff(text: TextFile) -> TableFile:
    """Open an ARFF file. A nominal attribute becomes a dictionary column."""
    with _decode_arff(text) as content:
        names, types = zip(*content["attributes"], strict=True)

    def iterate_batches() -> Iterator[pa.Table]:
        with _decode_arff(text) as content:
            while rows := list(itertools.islice(content["data"], max(256, BATCH_VALUES // len(names)))):
                yield pa.table(list(map(_create_array, zip(*rows, strict=True), types)), names=names)

    return TableFile(
        text.path.name,
        list(names),
        iterate_batches,
        text.diagnostics,
        is_typed=True,
        encoding_hint=text.encoding_hint,
    )


@contextmanager
def _decode_arff(text: TextFile) -> Iterator[dict[str, Any]]:
    import arff

    line_number = 0

    def iterate_lines() -> Iterator[str]:
        nonlocal line_number
        for line in text.iterate_lines():
            line_number += 1
            yield _normalize_line(line)

    try:
        yield arff.load(iterate_lines(), encode_nominal=True, return_type=arff.DENSE_GEN)
    except TableError:
        raise
    except (arff.ArffException, ValueError) as error:
        cause = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", type(error).__name__).lower()
        raise TableError(
            f"{text.description}, line {line_number} is not valid ARFF ({cause}). "
            "Check it against the @attribute declarations. Relational attributes are unsupported."
        ) from None


def _normalize_line(line: str) -> str:
    """Rewrite a declaration to the subset of ARFF that liac-arff parses."""
    if match := _ATTRIBUTE.match(line):
        name, declared_type = match.groups()
        keyword = re.split(r"\W", declared_type, maxsplit=1)[0].lower()
        return f"@attribute {name} {_TYPE_SUBSTITUTES.get(keyword, declared_type.strip())}"
    return "@relation table" if line.lstrip()[:9].lower() == "@relation" else line.strip()


def _create_array(values: Sequence[float | str | None], declared_type: str | list[str]) -> pa.Array:
    if isinstance(declared_type, list):
        return pa.DictionaryArray.from_arrays(
            pa.array(values, pa.int32()), pa.array(declared_type, pa.string())
        )
    return pa.array(values, pa.string() if declared_type == "STRING" else pa.float64())
