"""Hash the source files that a kernel is built from.

A file on disk describes the loaded module only if it has not changed since the import. `tanoak/__init__.py`
therefore imports this module first, which records the version of every file in the package.
"""

import functools
import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress

#: Modification time, status change time, size and inode. Equality tests make clock skew harmless.
FileVersion = tuple[int, int, int, int]

# Paths are strings, because `pathlib` would increase start-up time.
_PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(__file__))
# Parsing with `ast` would increase start-up time. A match in a comment only adds a dependency.
_PLAIN_IMPORT = r"import[ \t\\](?:\\\r?\n|.)*"
_FROM_IMPORT = r"from[\s\\]*(\.[\w.]*|tanoak[\w.]*)[\s\\]*import[\s\\]*(\((?:#.*|[^)])*|(?:\\\r?\n|.)*)"
_DYNAMIC_IMPORT = r"import(?:_module|__)\(\s*[\"']((?:\.|tanoak)[\w.]*)"

_imported_versions: dict[str, FileVersion] = {}


def record_version(path: str) -> None:
    """Record the version of a source file that is being imported, unless one is recorded already."""
    if path not in _imported_versions and (version := _read_version(path)) is not None:
        _imported_versions[path] = version


def compute_source_digest(file: str | os.PathLike[str]) -> bytes | None:
    """Hash `file` and every module of the package that it imports, directly or not.

    Return None if one of them is unreadable or has changed since the import.
    """
    digests: dict[str, bytes] = {}
    queue = [os.fspath(file)]
    while queue:
        if (path := queue.pop()) in digests:
            continue
        try:
            digests[path], imported_paths = _scan_file(path)
        except OSError:
            return None
        # Checking after the read also catches a change during it.
        if path not in _imported_versions or _read_version(path) != _imported_versions[path]:
            return None
        queue += imported_paths
    return hashlib.sha256(b"".join(sorted(digests.values()))).digest()


def _read_version(path: str) -> FileVersion | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino


def _record_directory(directory: str) -> None:
    with suppress(OSError), os.scandir(directory) as entries:
        for entry in entries:
            if entry.name.endswith(".py"):
                record_version(entry.path)
            elif entry.name != "__pycache__" and entry.is_dir():
                _record_directory(entry.path)


@functools.cache
def _scan_file(path: str) -> tuple[bytes, set[str]]:
    """Return a file's digest, which is independent of the install location, and the files that it imports."""
    with open(path, "rb") as file:
        source = file.read()
    names = _find_imported_names(source.decode(errors="replace"))
    imported_paths = {_resolve_name(name, os.path.dirname(path)) for name in names}
    digest = hashlib.sha256(path.removeprefix(_PACKAGE_DIRECTORY).encode(errors="replace") + b"\0" + source)
    return digest.digest(), {imported for imported in imported_paths if imported is not None}


def _find_imported_names(source: str) -> Iterator[str]:
    """Yield the dotted names, absolute or relative, of the modules and attributes that `source` imports."""
    yield from re.findall(r"tanoak[\w.]*", " ".join(re.findall(_PLAIN_IMPORT, source)))
    yield from re.findall(_DYNAMIC_IMPORT, source)
    for module, members in re.findall(_FROM_IMPORT, source):
        yield module
        separator = "" if module.endswith(".") else "."
        yield from (module + separator + member for member in re.findall(r"\w+", members))


def _resolve_name(name: str, importer_directory: str) -> str | None:
    """Return the file of the longest prefix of a dotted `name` that is a module."""
    parts = name.lstrip(".").split(".")
    if name.startswith("."):
        directory = importer_directory
        for _ in range(len(name) - len(name.lstrip(".")) - 1):
            directory = os.path.dirname(directory)
    else:
        directory, parts = _PACKAGE_DIRECTORY, parts[1:]
    for length in range(len(parts), -1, -1):
        stem = os.sep.join([directory, *parts[:length]])
        for path in f"{stem}{os.sep}__init__.py", f"{stem}.py":
            if path in _imported_versions:
                return path
    return None


_record_directory(_PACKAGE_DIRECTORY)
