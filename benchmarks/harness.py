"""Shared benchmark utilities: arguments, datasets, time and memory measurement, and Markdown output."""

import argparse
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
import psutil

import tanoak


def create_argument_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "directory", nargs="?", type=Path, help="Parquet tables whose last column is the target"
    )
    parser.add_argument("--quick", action="store_true", help="use smaller inputs")
    parser.add_argument("--threads", type=int, default=psutil.cpu_count())
    return parser


def read_table(directory: Path, name: str) -> tuple[pd.DataFrame, pd.Series]:
    frame = pd.read_parquet(directory / f"{name}.parquet")
    return frame.iloc[:, :-1], frame.iloc[:, -1]


def sample_table(directory: Path, name: str, max_rows: int, seed: int = 0) -> tuple[pd.DataFrame, pd.Series]:
    """Return at most `max_rows` rows of a table, in random order."""
    X, y = read_table(directory, name)
    rows = np.random.default_rng(seed).permutation(len(y))[:max_rows]
    return X.iloc[rows], y.iloc[rows]


def is_regression(target: pd.Series) -> bool:
    return target.dtype.kind == "f" or (target.dtype.kind in "iu" and target.nunique() > 50)


def get_estimator_class(regression: bool, library: ModuleType = tanoak, family: str = "RandomForest") -> type:
    return getattr(library, family + ("Regressor" if regression else "Classifier"))


def encode_ordinal(frame: pd.DataFrame) -> np.ndarray:
    """Replace text by the index of its sorted value, for libraries that accept only numeric input."""
    columns = [
        column if column.dtype.kind in "biuf" else column.astype("category").cat.codes
        for _, column in frame.items()
    ]
    return np.column_stack(columns).astype(np.float64)


def measure_best_time[Result](
    function: Callable[[], Result], repeats: int = 5, budget: float = 1.0
) -> tuple[float, Result]:
    """Return the minimum seconds and the result, of up to `repeats` calls within `budget` seconds."""
    times: list[float] = []
    while len(times) < repeats and sum(times) < budget:
        result = None  # Frees the previous result outside of the timed section.
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


def measure_peak_memory[Result](function: Callable[[], Result]) -> tuple[float, Result]:
    """Return the peak growth of resident memory in MB, and the result. Call this in a new process."""
    process, finished = psutil.Process(), threading.Event()
    samples = [process.memory_info().rss]

    def sample_memory() -> None:
        while not finished.wait(0.01):
            samples.append(process.memory_info().rss)

    monitor = threading.Thread(target=sample_memory)
    monitor.start()
    try:
        result = function()
    finally:
        finished.set()
        monitor.join()
    return (max(*samples, process.memory_info().rss) - samples[0]) / 1e6, result


def print_row(values: Sequence[object]) -> None:
    """Print one row of a Markdown table."""
    fields = [f"{value:.4g}" if isinstance(value, float) else str(value) for value in values]
    print("| " + " | ".join(fields) + " |", flush=True)


def print_header(*headings: str) -> None:
    """Start a Markdown table."""
    print_row(headings)
    print("|---" * len(headings) + "|")
