"""Join a label file to a table of spectra."""

import dataclasses

import pyarrow as pa

from tanoak.tables._column_names import get_name_key
from tanoak.tables._diagnostics import quote_value
from tanoak.tables._readers.table_file import TableFile
from tanoak.tables.options import TableError

#: The key columns of the label file, and the label rows of each spectrum.
type _Matches = tuple[list[str], list[list[int]]]


def join_labels(file: TableFile, label_file: TableFile) -> TableFile:
    """Left-join `label_file` to the spectra in `file`, on the column that matches the most spectra."""
    labels, spectra = label_file.read_all_rows(), file.read_all_rows()
    key_columns, matches = _match_fibers(labels, spectra) or _match_identifiers(labels, spectra)
    match_count = sum(map(bool, matches))
    if not match_count:
        raise TableError(
            f"--labels {label_file.name} matches no spectrum. Add a column of file names, OBSIDs or FIBERIDs."
        )
    labels = labels.drop_columns(key_columns)
    for file_name, rows in zip(spectra["file"].to_pylist(), matches, strict=True):
        if any(labels.slice(row, 1) != labels.slice(rows[0], 1) for row in rows[1:]):
            raise TableError(
                f"--labels {label_file.name} has conflicting rows for {quote_value(file_name)}. Keep one."
            )
    labels = labels.take(pa.array([rows[0] if rows else None for rows in matches], pa.int64()))
    file.diagnostics.add_count(f"Spectra that {label_file.name} does not list", len(matches) - match_count)
    for message in label_file.diagnostics:
        file.diagnostics.add_message(f"In {label_file.name}: {message.removesuffix('.')}")
    label_keys = set(map(get_name_key, labels.column_names))
    table = spectra.drop_columns([name for name in spectra.column_names if get_name_key(name) in label_keys])
    for name in labels.column_names:
        table = table.append_column(name, labels[name])
    return dataclasses.replace(file, columns=table.column_names, iterate_batches=lambda: iter([table]))


def _match_identifiers(labels: pa.Table, spectra: pa.Table) -> _Matches:
    """Match on the label column that has the most file names, OBSIDs or FIBERIDs."""
    candidates = [
        ([name], _match_rows(labels.select([name]), spectra.select([identifier])))
        for name in labels.column_names
        for identifier in ("file", "obsid")
        if identifier in spectra.column_names
    ]
    return max(candidates, key=lambda candidate: sum(map(bool, candidate[1])))


def _match_fibers(labels: pa.Table, spectra: pa.Table) -> _Matches | None:
    """Match the fibres of plates. Return None if a file name suffices, or the labels have no FIBERID."""
    names_by_key = {get_name_key(name): name for name in labels.column_names}
    keys = [
        key
        for key in ("fiberid", "plate", "mjd", "file")
        if key in names_by_key and key in spectra.column_names
    ]
    if "fiberid" not in keys or len(spectra["file"].unique()) == len(spectra):
        return None
    if len(spectra.group_by(keys).aggregate([])) < len(spectra):
        raise TableError(
            "--labels has a FIBERID that several plates share. Add the columns PLATE and MJD, or FILE."
        )
    names = [names_by_key[key] for key in keys]
    return names, _match_rows(labels.select(names), spectra.select(keys))


def _match_rows(label_keys: pa.Table, spectrum_keys: pa.Table) -> list[list[int]]:
    """Return the rows of `label_keys` that equal each row of `spectrum_keys`."""
    rows_by_key: dict[tuple[str, ...], list[int]] = {}
    for row, values in enumerate(zip(*label_keys.to_pydict().values(), strict=True)):
        if None not in values:
            rows_by_key.setdefault(tuple(map(_get_join_key, values)), []).append(row)
    return [
        [] if None in values else rows_by_key.get(tuple(map(_get_join_key, values)), [])
        for values in zip(*spectrum_keys.to_pydict().values(), strict=True)
    ]


def _get_join_key(identifier: object) -> str:
    """Return `identifier` in lower case, without its directory, FITS suffix and leading zeros."""
    name = str(identifier).strip().replace("\\", "/").rpartition("/")[2].lower().removesuffix(".gz")
    return name.removesuffix(".fits").removesuffix(".fit").removesuffix(".fts").lstrip("0")
