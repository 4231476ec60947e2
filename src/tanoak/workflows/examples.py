"""Write the datasets that scikit-learn bundles to files."""

import pyarrow as pa
from sklearn import datasets

from tanoak._utils.typing import PathLike
from tanoak.tables._writers.dispatch import write_table

#: The target column and the attribution of each dataset.
_EXAMPLES = {
    "wine": ("cultivar", "M. Forina and others, from the UCI Machine Learning Repository"),
    "iris": ("species", "E. Anderson and R. A. Fisher"),
    "breast_cancer": (
        "diagnosis",
        "W. Wolberg, W. N. Street and O. Mangasarian, from the UCI Machine Learning Repository",
    ),
    "digits": ("digit", "E. Alpaydin and C. Kaynak, from the UCI Machine Learning Repository"),
    "diabetes": ("progression", "B. Efron, T. Hastie, I. Johnstone and R. Tibshirani"),
}


def write_example(name: str, output: PathLike) -> tuple[int, str, str]:
    """Write a small dataset, as ``tanoak example`` does. Nothing is downloaded.

    Parameters
    ----------
    name : {"wine", "iris", "breast_cancer", "digits", "diabetes"}
        The dataset. "diabetes" is for regression, and the others are for classification.
    output : str or path-like
        The .csv, .tsv, .xlsx or .parquet file to write.

    Returns
    -------
    row_count : int
        The number of rows written.
    target : str
        The name of the target column.
    attribution : str
        The authors of the data.
    """
    if name not in _EXAMPLES:
        raise ValueError(f"name={name!r} must be one of {', '.join(_EXAMPLES)}.")
    target, attribution = _EXAMPLES[name]
    data = datasets.load_diabetes(scaled=False) if name == "diabetes" else getattr(datasets, f"load_{name}")()
    y = data.target_names[data.target] if "target_names" in data else data.target
    table = pa.table([*data.data.T, y], names=[*map(str, data.feature_names), target])
    return write_table(output, table), target, attribution
