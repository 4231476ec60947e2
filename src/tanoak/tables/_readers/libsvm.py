"""Read the LIBSVM (SVMlight) format with scikit-learn."""

import io
import itertools
import re
from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa

from tanoak.tables._limits import check_column_count, check_memory_size
from tanoak.tables._readers.table_file import BATCH_VALUES, TableFile
from tanoak.tables._readers.text_file import TextFile
from tanoak.tables.options import TableError

_SAMPLE_LINES = 20
_LINE = re.compile(r"[-+.,\deE]+(?:\s+(?:qid|\d+):[-+.\w]+)*")
#: An index and a value that cannot be a time of day.
_PAIR = re.compile(r"\s\d+:(?![0-5]\d(?:\s|$))")
_FEATURE_NAME = re.compile(r"feature_(\d{1,9})")


def is_libsvm(text: TextFile) -> bool:
    """Return whether the first lines consist of a label and index:value pairs."""
    lines = filter(None, (line.partition("#")[0].strip() for line in text.iterate_lines()))
    sample = list(itertools.takewhile(_LINE.fullmatch, itertools.islice(lines, _SAMPLE_LINES)))
    return any(map(_PAIR.search, sample))


def open_libsvm(text: TextFile, expected_names: Collection[str]) -> TableFile:
    """Open a LIBSVM file. Features in `expected_names` that it omits are zero, as any omitted value is."""
    from sklearn.datasets import load_svmlight_file

    content = io.BytesIO()
    for line in text.iterate_lines():
        content.write(line.encode())
        check_memory_size(text.description, content.tell())
    content.seek(0)
    try:
        # Columns are named by the file's own indices, so that their base does not matter.
        matrix, labels = load_svmlight_file(content, zero_based=True)
    except (ValueError, OverflowError) as error:
        raise TableError(
            f"{text.description} is not valid LIBSVM ({error}). Each line must have one numeric label, "
            "then index:value pairs with ascending indices."
        ) from None
    indices = [int(match[1]) for match in map(_FEATURE_NAME.fullmatch, expected_names) if match]
    start = 0 if 0 in indices or not matrix.indices.all() else 1
    stop = max([matrix.shape[1], *(index + 1 for index in indices)])
    check_column_count(text.description, stop)
    matrix.resize(len(labels), stop)
    names = ["label", *(f"feature_{index}" for index in range(start, stop))]

    def iterate_batches() -> Iterator[pa.Table]:
        batch_rows = max(256, BATCH_VALUES // stop)
        for row in range(0, len(labels), batch_rows):
            features = matrix[row : row + batch_rows].toarray(order="F").T[start:]
            yield pa.table([np.asarray(labels[row : row + batch_rows]), *features], names=names)

    estimated_bytes = 8 * len(labels) * len(names)
    return TableFile(text.path.name, names, iterate_batches, is_typed=True, estimated_bytes=estimated_bytes)
