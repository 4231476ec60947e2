"""Options, errors and warnings for table input and output. `--help` imports this, so it must load fast."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

DateOrder = Literal["dmy", "mdy", "ymd"]
DecimalMark = Literal[".", ","]
Normalization = Literal["median", "none"]
#: An Excel number format: a pattern such as "0.0%", or the index of a built-in format.
NumberFormat = str | int


class TableError(ValueError):
    """A table cannot be read or written as requested. The message names the cause and the remedy."""


class TableWarning(UserWarning):
    """A table was read, but rows were skipped, a format was inferred or values were set to missing."""


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to parse a file. An option that is None is inferred from the file.

    Parameters
    ----------
    sheet : str, optional
        The Excel sheet or FITS extension, by name or by position from 1.
    header : int, optional
        The number of the row with the column names, from 1; 0 if there is no header.
    encoding : str, optional
        The text encoding, such as utf-8, gbk or utf-16.
    delimiter : str, optional
        The field delimiter: one character, 'tab' or 'space'.
    decimal : {".", ","}, optional
        The decimal mark, for ambiguous numbers such as 1,234.
    date_order : {"dmy", "mdy", "ymd"}, optional
        The order of day, month and year, for ambiguous dates such as 01/02/2024.
    gaps : tuple of str, optional
        The strings that denote a missing value. Replaces the defaults (NA, null, ? and others).
    keep_totals : bool, default=False
        Read the rows that are detected as totals or other summaries as data.
    labels : Path, optional
        For spectra: a table of file names or OBSIDs and their labels.
    normalize : {"median", "none"}, optional
        For spectra: divide each spectrum by its median (the default), or leave the flux unscaled.
    """

    sheet: str | None = None
    header: int | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    gaps: tuple[str, ...] | None = None
    keep_totals: bool = False
    labels: Path | None = None
    normalize: Normalization | None = None


@dataclass(frozen=True, kw_only=True)
class WriteOptions:
    """How `tanoak.write_table` formats values.

    Parameters
    ----------
    delimiter : str, default=","
        The field delimiter of CSV output. A .tsv file always uses a tab.
    decimal : {".", ","}, default="."
        The decimal mark of CSV output, and of the strings that `infer_numbers` converts.
    infer_numbers : bool, default=False
        In xlsx and Parquet, write numeric strings as numbers. Codes such as 007 remain strings.
    escape_formulas : bool, default=True
        In CSV, prefix an apostrophe to strings that a spreadsheet would evaluate as formulas.
    sheet_rows : mapping of str to int, optional
        In xlsx, the name and the row count of each sheet. The last sheet takes all remaining rows.
    read_number_formats : callable, optional
        Returns the Excel number format of each column, by name. It is called only for xlsx output.
    """

    delimiter: str = ","
    decimal: DecimalMark = "."
    infer_numbers: bool = False
    escape_formulas: bool = True
    sheet_rows: Mapping[str, int] = field(default_factory=dict)
    read_number_formats: Callable[[], Mapping[str, NumberFormat]] = dict


@dataclass(frozen=True, kw_only=True)
class ColumnRoles:
    """The role of each column in a fit. A column is specified by its name or its position from 1.

    Parameters
    ----------
    target : str, optional
        The column to predict: a name, a position from 1, or 'last'.
    task : {"classification", "regression", "survival"}, optional
        The prediction task. By default it is inferred from the target's values.
    event : str, optional
        For survival: the column that says whether the event occurred, such as 1/0, yes/no or dead/alive.
        The target is the time until the event or until censoring.
    event_value : tuple of str
        The values of the event column that mean an event, if they are not evident.
    treatment : str, optional
        Estimate the effect of this column on the target. It has two labels, or numbers such as doses.
    treated : tuple of str
        The values of the treatment column whose effect is estimated.
    control : tuple of str
        The values of the treatment column that they are compared with.
    drop : tuple of str
        Columns to exclude. Repeat the option, or separate names with commas.
    keep : tuple of str
        Columns to use as features even if they are detected as row identifiers.
    features : tuple of str
        Use only these columns as features.
    categorical : tuple of str
        Columns to treat as categorical even if their values are numbers.
    numeric : tuple of str
        Columns to parse as numbers. Non-numeric values become missing.
    weights : str, optional
        The column of sample weights.
    groups : str, optional
        The column of group labels, such as a patient or a batch. Scores are then for unseen groups.
    time : str, optional
        The column that orders the rows in time; 'rows' for the file's row order, or 'none'.
        By default a timestamp column is detected.
    skip_unlabelled : bool, default=False
        Exclude rows with a missing target instead of reporting an error.
    """

    target: str | None = None
    task: Literal["classification", "regression", "survival"] | None = None
    event: str | None = None
    event_value: tuple[str, ...] = ()
    treatment: str | None = None
    treated: tuple[str, ...] = ()
    control: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    weights: str | None = None
    groups: str | None = None
    time: str | None = None
    skip_unlabelled: bool = False
