"""The datasets of `benchmarks.race`: Parquet tables, and synthetic data for shapes that those lack."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import encode_ordinal, is_regression, read_table


@dataclass(frozen=True)
class BenchmarkDataset:
    X: np.ndarray
    y: np.ndarray
    is_regression: bool
    max_features: int
    #: The same rows with categorical columns, for a library with native categorical splits.
    frame: pd.DataFrame | None = None

    def split_train_test(self) -> list["BenchmarkDataset"]:
        """Return a shuffled 80/20 split."""
        order, frame = np.random.default_rng(0).permutation(len(self.y)), self.frame
        return [
            replace(self, X=self.X[rows], y=self.y[rows], frame=None if frame is None else frame.iloc[rows])
            for rows in np.split(order, [len(order) * 4 // 5])
        ]


def _create_classification_dataset(X: np.ndarray, y: np.ndarray) -> BenchmarkDataset:
    return BenchmarkDataset(X, np.unique(y, return_inverse=True)[1], False, int(X.shape[1] ** 0.5))


def generate_continuous_dataset(n_rows: int) -> BenchmarkDataset:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 28))
    return _create_classification_dataset(X, X[:, 0] + X[:, 1] * X[:, 2] + rng.normal(size=n_rows) > 0)


def _generate_binary_dataset() -> BenchmarkDataset:
    rng = np.random.default_rng(0)
    X = (rng.random((50_000, 200)) < rng.uniform(0.05, 0.5, 200)).astype(np.float32)
    signal = X[:, :20] @ rng.normal(size=20) + rng.normal(0, 0.5, len(X))
    return _create_classification_dataset(X, signal > np.median(signal))


def _generate_dataset_with_missing() -> BenchmarkDataset:
    dataset = generate_continuous_dataset(30_000)
    missing_mask = np.random.default_rng(1).random(dataset.X.shape) < 0.1
    return replace(dataset, X=np.where(missing_mask, np.nan, dataset.X))


#: The keys are values of the documented `--tables` option.
GENERATORS: dict[str, Callable[[], BenchmarkDataset]] = {
    "two_valued": _generate_binary_dataset,
    "gaps": _generate_dataset_with_missing,
    "noise_1m": lambda: generate_continuous_dataset(1_250_000),
}


def load_dataset(directory: Path | None, name: str) -> BenchmarkDataset:
    """Load a dataset. NAME:text keeps categorical columns for tanoak; NAME:third sets max_features to 1/3."""
    name, _, variant = name.partition(":")
    if name in GENERATORS or directory is None:
        return GENERATORS[name]()
    frame, target = read_table(directory, name)
    X = encode_ordinal(frame)
    # Where float32 is lossless, it saves scikit-learn a conversion.
    X = X.astype(np.float32) if np.array_equal(X, X.astype(np.float32), equal_nan=True) else X
    if is_regression(target):
        max_features = max(1, X.shape[1] // (3 if variant == "third" else 1))
        dataset = BenchmarkDataset(X, target.to_numpy(float), True, max_features)
    else:
        dataset = _create_classification_dataset(X, target.to_numpy())
    if variant == "text":
        text_columns = frame.select_dtypes(exclude=["number", "bool"]).columns
        return replace(dataset, frame=frame.astype(dict.fromkeys(text_columns, "category")))
    return dataset
