"""Correct the sentinels and spellings of a training column, and record what was corrected."""

import pyarrow as pa

from tanoak.tables._diagnostics import quote_value
from tanoak.tables._parsing.column_parser import ColumnParser
from tanoak.tables._schema.sentinels import find_sentinels, mask_sentinels
from tanoak.tables._schema.spellings import unify_spellings


def clean_column(parser: ColumnParser, name: str, column: pa.Array, is_label: bool = False) -> pa.Array:
    """Return a parsed column with its sentinels set to null and one spelling for each label."""
    diagnostics = parser.file.diagnostics
    column, finding = unify_spellings(name, column)
    if finding:
        message = "Merged labels that differ only in case or spacing (--keep overrides)"
        diagnostics.add_count(message, finding.count, quote_value(finding.values[0]), name)
    elif parser.options.gaps is None and (finding := find_sentinels(name, column, is_label)):
        column = mask_sentinels(name, column, finding.values, diagnostics)
    if finding:
        diagnostics.findings.append(finding)
    return column
