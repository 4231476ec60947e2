"""Run the data check on a loaded dataset."""

from dataclasses import replace

from tanoak.analysis.data_check import DataCheck, check_rows, check_survival_rows
from tanoak.tables._dataset import TableDataset
from tanoak.tables.encoding import adapt_table, encode_features, learn_schema


def check_dataset(dataset: TableDataset) -> DataCheck:
    """Check a dataset for problems that make a score false, as ``tanoak fit`` does.

    Parameters
    ----------
    dataset : TableDataset
        From `load_dataset`, with or without a target.

    Returns
    -------
    DataCheck
        Leakage, repeated rows and rare classes; then the identifiers, sentinels and spellings that loading
        corrected, which have `is_resolved`.
    """
    schema = learn_schema(adapter := adapt_table(dataset.X))
    X, config = encode_features(schema, adapter), dataset.read_config
    plan = dataset.weights, dataset.groups, dataset.times
    if dataset.event is None:
        row_findings = list(check_rows(schema, X, dataset.y, config.target or "", dataset.task, *plan))
    else:
        names = config.target or "", config.event or ""
        row_findings = check_survival_rows(schema, X, dataset.y, dataset.event, names, *plan)
    resolved = [replace(finding, is_resolved=True) for finding in dataset.diagnostics.findings]
    return DataCheck([*row_findings, *resolved])
