"""The section with the findings of the data check."""

from tanoak.analysis import DataCheck
from tanoak.report._blocks import Section, TableBlock
from tanoak.report.page import Report

_DESCRIPTION = (
    "The table was checked for target leakage, repeated rows, identifiers, sentinel values, label spellings "
    "and rare classes."
)


def add_data_check_section(report: Report, check: DataCheck) -> None:
    """List the findings. Leakage invalidates every score, so it is also a warning in the summary."""
    rows = [
        (
            finding.kind.replace("_", " ") + " (corrected)" * finding.is_resolved,
            report.columns.rename_columns(finding.message),
        )
        for finding in check.findings
    ]
    blocks = [TableBlock("", ("finding", "description"), rows)] if rows else []
    report.sections.append(Section("Data check", _DESCRIPTION + " Nothing was found." * (not rows), blocks))
    report.warnings += [
        report.columns.rename_columns(finding.message)
        for finding in check.findings
        if finding.kind == "leakage"
    ]
