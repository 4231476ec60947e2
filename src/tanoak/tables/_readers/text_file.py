"""Decode a text file, for the readers of all text formats."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import chardet

from tanoak.tables._diagnostics import TableDiagnostics, quote_value
from tanoak.tables._limits import MAX_LINE_CHARACTERS
from tanoak.tables._readers.table_file import open_binary
from tanoak.tables.options import TableError

_DETECTION_BYTES = 8 << 20
#: Thai would win for the symbols of cp1252, such as the degree sign.
_EXCLUDED_ENCODINGS = ("cp874", "tis-620")


class TextFile:
    """A text file, which may be gzipped. chardet detects an `encoding` that is None."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path, self.diagnostics = path, TableDiagnostics()
        self.encoding = _detect_encoding(path) if encoding is None else _resolve_encoding(encoding)
        #: Appended to the file's name in errors, since a wrong encoding may be their cause.
        self.encoding_hint = ""
        if encoding is None and not self.encoding.startswith("utf"):
            self.diagnostics.add_message(f"Decoded the text as {self.encoding} (--encoding overrides)")
            self.encoding_hint = f" (decoded as {self.encoding}; --encoding overrides)"
        self.description = path.name + self.encoding_hint

    @contextmanager
    def open_stream(self) -> Iterator[TextIO]:
        """Open the file at its start. A decoding error becomes a `TableError`."""
        try:
            with io.TextIOWrapper(open_binary(self.path), self.encoding) as stream:
                yield stream
        except UnicodeError as error:
            raise TableError(
                f"{self.path.name} cannot be decoded as {self.encoding} ({getattr(error, 'reason', error)}). "
                "Specify its --encoding, such as gbk, utf-8 or cp1252."
            ) from None

    def read_line(self, stream: TextIO) -> str:
        """Return the next line of `stream`, or "" at its end."""
        line = stream.readline(MAX_LINE_CHARACTERS)
        if len(line) == MAX_LINE_CHARACTERS:
            raise TableError(
                f"{self.description} has a line that exceeds the limit of {MAX_LINE_CHARACTERS:,} "
                "characters. Check that each row ends with a line break."
            )
        return line

    def iterate_lines(self) -> Iterator[str]:
        """Yield the lines, without byte-order marks and the Ctrl-Z that ends a legacy Windows file."""
        with self.open_stream() as stream:
            while line := self.read_line(stream):
                yield line.lstrip("\ufeff").removesuffix("\x1a")


def _detect_encoding(path: Path) -> str:
    with open_binary(path) as file:
        # The extra byte tells chardet that the last character may be incomplete.
        encoding = chardet.detect(
            file.read(_DETECTION_BYTES + 1),
            max_bytes=_DETECTION_BYTES,
            encoding_era=chardet.EncodingEra.MODERN_WEB,
            exclude_encodings=_EXCLUDED_ENCODINGS,
            compat_names=False,
        )["encoding"]
    if encoding is None:
        raise TableError(
            f"{path.name} is not a table in a known format (CSV or other text, ARFF, LIBSVM, xlsx, xls, "
            "Parquet, FITS). If it is text, specify its --encoding."
        )
    return "utf-8" if encoding == "ascii" else _resolve_encoding(encoding)


def _resolve_encoding(encoding: str) -> str:
    try:
        # `codecs.lookup` alone would accept binary codecs such as hex.
        b"tanoak".decode(encoding, errors="ignore")
    except LookupError:
        raise TableError(
            f"--encoding {quote_value(encoding)} is not a text encoding. Try utf-8, gbk or utf-16."
        ) from None
    return codecs.lookup(encoding).name
