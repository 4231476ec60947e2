"""The layout of a model file: signature, header, JSON document, compressed chunks and checksum.

The layout is the same in every format version, so any release can distinguish corruption from a newer file.
"""

import io
import json
import struct
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from tanoak._utils.atomic_write import write_atomically
from tanoak._utils.typing import PathLike

FORMAT_VERSION = 2

# As in PNG, the high bit and the line ending detect a transfer in text mode.
_SIGNATURE = b"\x89tanoak\r\n\x1a\n"
#: The format version, then the document's compressed and uncompressed sizes.
_HEADER = struct.Struct("<IQQ")
_CHECKSUM = struct.Struct("<I")
#: Limits the expansion of a chunk, so that a small file cannot exhaust memory.
_MAX_COMPRESSION_RATIO = 256
#: The header of a Zstandard skippable frame: a magic number and the payload length.
_PADDING_FRAME = struct.Struct("<II")
_PADDING_MAGIC = 0x184D2A50

BytesLike = bytes | memoryview


class ModelFileError(ValueError):
    """A model cannot be saved, or a file cannot be loaded as a model."""


def require_valid(condition: object, message: str) -> None:
    """Raise `ValueError(message)` unless `condition` is true."""
    if not condition:
        raise ValueError(message)


def compress_chunk(data: BytesLike) -> bytes:
    """Compress `data`, with padding if the ratio would exceed the maximum."""
    chunk: bytes = pa.Codec("zstd", 1).compress(data, asbytes=True)
    n_padding_bytes = len(data) // _MAX_COMPRESSION_RATIO + 1 - len(chunk)
    if n_padding_bytes > 0:
        chunk += _PADDING_FRAME.pack(_PADDING_MAGIC, n_padding_bytes) + bytes(n_padding_bytes)
    return chunk


def decompress_chunk(chunk: BytesLike, size: int) -> memoryview:
    """Decompress `chunk`, which must expand to `size` bytes."""
    require_valid(
        0 <= size <= len(chunk) * _MAX_COMPRESSION_RATIO,
        f"a chunk of {len(chunk)} bytes cannot expand to {size}",
    )
    return memoryview(pa.Codec("zstd").decompress(chunk, size))


def write_file(path: PathLike, document: Mapping[str, object], chunks: Sequence[BytesLike]) -> None:
    """Replace `path` atomically with a model file."""
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        write_stream(file, document, chunks)


def write_stream(file: IO[bytes], document: Mapping[str, object], chunks: Sequence[BytesLike]) -> None:
    """Write `document` and the `chunks` that it refers to by index."""
    text = json.dumps({"pieces": [len(chunk) for chunk in chunks], **document}, allow_nan=False).encode()
    compressed = compress_chunk(text)
    sections = [_SIGNATURE, _HEADER.pack(FORMAT_VERSION, len(compressed), len(text)), compressed, *chunks]
    checksum = 0
    for section in sections:
        checksum = zlib.crc32(section, checksum)
    for section in *sections, _CHECKSUM.pack(checksum):
        # An unbuffered file may write only part of its argument.
        while (count := file.write(section)) != len(section) and isinstance(file, io.RawIOBase):
            if not count:
                raise BlockingIOError("The file object accepts no more bytes. Pass a blocking one.")
            section = memoryview(section)[count:]


def get_file_name(file: IO[bytes]) -> str:
    """Return the subject of an error message about `file`."""
    name = getattr(file, "name", None)
    return str(name) if isinstance(name, str | Path) else "The file object"


def read_file(file: IO[bytes]) -> tuple[dict[str, Any], list[BytesLike]]:
    """Return a file's document and chunks."""
    name, signature = get_file_name(file), b""
    # An unbuffered file may return fewer bytes than requested.
    while len(signature) < len(_SIGNATURE) and (part := file.read(len(_SIGNATURE) - len(signature))):
        signature += part
    if signature != _SIGNATURE:
        hint = " It looks like a pickle, which tanoak never opens." if signature[:1] == b"\x80" else ""
        if not signature:
            hint = " It is empty, or positioned at its end."
        raise ModelFileError(
            f"{name} is not a tanoak model file.{hint} Pass a file from `tanoak fit` or `tanoak.save`."
        )
    content = memoryview(file.read())
    require_valid(len(content) >= _HEADER.size + _CHECKSUM.size, "it is truncated")
    body, checksum = content[: -_CHECKSUM.size], content[-_CHECKSUM.size :]
    require_valid(
        _CHECKSUM.pack(zlib.crc32(body, zlib.crc32(_SIGNATURE))) == checksum, "its checksum does not match"
    )
    version, compressed_size, text_size = _HEADER.unpack_from(body)
    if version > FORMAT_VERSION:
        raise ModelFileError(
            f"{name} has model format {version}, and this tanoak reads formats up to {FORMAT_VERSION}. "
            "Upgrade tanoak."
        )
    require_valid(version > 0, "it has no format version")
    offset = _HEADER.size + compressed_size
    document = json.loads(bytes(decompress_chunk(body[_HEADER.size : offset], text_size)))
    chunks: list[BytesLike] = []
    for size in document.pop("pieces"):
        require_valid(size > 0, "a chunk is empty")
        chunks.append(body[offset : offset + size])
        offset += size
    require_valid(offset == len(body), "its chunk sizes do not sum to the file size")
    return document, chunks
