"""Read a whole file as a typed Arrow table."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import pyarrow as pa

from tanoak._utils.param_validation import NONE, allow_options, validate_values
from tanoak._utils.typing import PathLike
from tanoak._utils.warnings import warn_user
from tanoak.tables._parsing.column_parser import ColumnParser
from tanoak.tables._readers.dispatch import open_table
from tanoak.tables._readers.table_file import TableFile
from tanoak.tables._schema.alignment import SchemaAligner, open_table_for_schema
from tanoak.tables._schema.estimator_schema import get_input_schema
from tanoak.tables.options import DateOrder, DecimalMark, Normalization, ReadOptions, TableWarning

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

_OPTION_TYPES = {"decimal": DecimalMark, "date_order": DateOrder, "normalize": Normalization}
_CONSTRAINTS = {name: allow_options(*get_args(literal)) | NONE for name, literal in _OPTION_TYPES.items()}


def read_table(
    path: PathLike,
    *,
    sheet: str | int | None = None,
    header: int | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: DecimalMark | None = None,
    date_order: DateOrder | None = None,
    gaps: Sequence[str | float] | None = None,
    keep_totals: bool = False,
    labels: PathLike | None = None,
    normalize: Normalization | None = None,
    model: "BaseEstimator | None" = None,
) -> pa.Table:
    """Read CSV or other text, ARFF, LIBSVM (all optionally gzipped), xlsx, xls, Parquet or FITS.

    The format, encoding, delimiter, header and column types are inferred from the content.

    Parameters
    ----------
    path : str or path-like
        A table file, or a directory of Parquet files or of LAMOST or SDSS spectra.
    sheet : str or int, optional
        The Excel sheet or FITS extension, by name or by position from 1.
    header : int, optional
        The number of the row with the column names, from 1; 0 if there is no header.
    encoding : str, optional
        The text encoding, such as "gbk".
    delimiter : str, optional
        The field delimiter: one character, "tab" or "space".
    decimal : {".", ","}, optional
        The decimal mark, for ambiguous numbers such as 1,234.
    date_order : {"dmy", "mdy", "ymd"}, optional
        The order of day, month and year, for ambiguous dates such as 01/02/2024.
    gaps : sequence of str or float, optional
        The values that denote a missing value. Replaces the defaults (NA, null, ? and others).
    keep_totals : bool, default=False
        Read the rows that are detected as totals or other summaries as data.
    labels : str or path-like, optional
        For spectra: a table of file names or OBSIDs and their labels.
    normalize : {"median", "none"}, optional
        For spectra: divide each spectrum by its median (the default), or leave the flux unscaled.
    model : fitted estimator, optional
        Return only this model's features, parsed with its schema and its wavelength grid.

    Returns
    -------
    table : pyarrow.Table of shape (n_samples, n_columns)
        Valid input for any tanoak estimator. `table.to_pandas()` and `polars.from_arrow(table)` convert it.

    Raises
    ------
    TableError
        If the file is malformed or ambiguous. The message names the option that resolves it.

    Warns
    -----
    TableWarning
        Once, listing the rows that were skipped and the values that were treated as missing.
    """
    options = ReadOptions(
        sheet=None if sheet is None else str(sheet),
        header=header,
        encoding=encoding,
        delimiter=delimiter,
        decimal=decimal,
        date_order=date_order,
        gaps=None if gaps is None else (gaps,) if isinstance(gaps, str) else tuple(map(str, gaps)),
        keep_totals=keep_totals,
        labels=None if labels is None else Path(labels),
        normalize=normalize,
    )
    validate_values("read_table", vars(options), _CONSTRAINTS)
    if model is None:
        file = open_table(path, options)
        table = read_typed_table(file, options)
    else:
        file = open_table_for_schema(path, options, schema := get_input_schema(model))
        raw_table = file.read_all_rows()
        table = SchemaAligner(schema, file, raw_table, options).align_features(raw_table, report_unseen=False)
    if messages := list(file.diagnostics):
        warn_user(f"{file.name}: {' '.join(messages)}", TableWarning)
    return table


def read_typed_table(file: TableFile, options: ReadOptions) -> pa.Table:
    """Read all of `file`, and parse each column to its inferred type."""
    raw_table = file.read_all_rows()
    parser, names = ColumnParser(file, raw_table, options), raw_table.column_names
    parsed = {} if file.is_typed else parser.parse_numeric_groups(raw_table)
    columns = [
        parsed[name] if name in parsed else parser.parse_feature(name, raw_table[name]) for name in names
    ]
    return pa.table(columns, names=names)
