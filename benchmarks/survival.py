"""Compare RandomSurvivalForest with ranger, scikit-survival and comprisk: CPU time, concordance and memory.

Every library has its default settings and one thread. A peer runs only if its interpreter is given.
"""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil

from benchmarks.harness import measure_peak_memory, print_header, print_row
from tanoak import RandomSurvivalForest
from tanoak._evaluation.survival import compute_concordance

DIRECTORY = Path(__file__).parent
#: The command that runs each peer.
type PeerCommands = dict[str, list[str | Path]]
#: (rows, trees). The time of the exact peers grows with the square of the rows, so they run on few.
SPEED_SIZES = [(500, 100), (3_000, 4), (50_000, 20), (1_000_000, 10)]
QUICK_SPEED_SIZES = [(1_000, 20), (50_000, 20)]
MAX_EXACT_PEER_ROWS = 3_000


def simulate_table(n_rows: int, seed: int) -> np.ndarray:
    """Return 20 normal features, 4 of which set the hazard, and then (time, event). 28% are censored."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 20))
    event_time = rng.exponential(np.exp(-X[:, 0] - X[:, 1] * X[:, 2] / 2 - np.abs(X[:, 3]) / 2))
    censoring_time = rng.exponential(2, n_rows)
    return np.column_stack([X, np.minimum(event_time, censoring_time), event_time <= censoring_time])


def fit_forest(table: np.ndarray, n_trees: int, max_depth: int | None = None) -> RandomSurvivalForest:
    forest = RandomSurvivalForest(n_trees, max_depth=max_depth, n_jobs=1, random_state=0)
    return forest.fit(table[:, :-2], table[:, [-1, -2]])


def run_libraries(
    peers: PeerCommands, train: np.ndarray, test: np.ndarray, n_trees: int
) -> dict[str, tuple[float, float]]:
    """Return each library's CPU seconds to fit and its concordance on `test`."""
    outputs, max_depths = {}, {"tanoak": None}
    if "comprisk" in peers:
        max_depths["tanoak at comprisk's max_depth=15"] = 15
    for name, max_depth in max_depths.items():
        start = time.process_time()
        forest = fit_forest(train, n_trees, max_depth)
        outputs[name] = np.append(time.process_time() - start, forest.predict(test[:, :-2]))
    with tempfile.TemporaryDirectory() as directory:
        arrays = {"X": train[:, :-2], "time": train[:, -2], "event": train[:, -1], "test": test[:, :-2]}
        for name, array in arrays.items():
            array.tofile(Path(directory, name))
        for name, command in peers.items():
            subprocess.run([*command, directory, str(n_trees), str(train.shape[1] - 2)], check=True)
            outputs[name] = np.fromfile(Path(directory, "result"))
    return {
        name: (output[0], compute_concordance(test[:, -2], test[:, -1], output[1:]))
        for name, output in outputs.items()
    }


def compare_speed(peers: PeerCommands, sizes: Sequence[tuple[int, int]]) -> None:
    print_header("rows", "trees", "library", "fit seconds", "times tanoak's", "concordance")
    for n_rows, n_trees in sizes:
        feasible = {
            name: peers[name] for name in peers if name == "comprisk" or n_rows <= MAX_EXACT_PEER_ROWS
        }
        results = run_libraries(feasible, simulate_table(n_rows, 0), simulate_table(2000, 1), n_trees)
        for name, (seconds, concordance) in results.items():
            print_row([n_rows, n_trees, name, seconds, seconds / results["tanoak"][0], concordance])


def compare_concordance(peers: PeerCommands, n_folds: int = 3) -> None:
    """Cross-validate 100 trees on the tables that scikit-survival ships."""
    peers = {name: command for name, command in peers.items() if name != "comprisk"}
    print_header("table", "rows", "tanoak", *peers)
    with tempfile.TemporaryDirectory() as directory:
        subprocess.run([*peers["scikit-survival"][:-1], "export", directory], check=True)
        tables = {path.stem: np.load(path) for path in sorted(Path(directory).iterdir())}
    for name, table in tables.items():
        folds = np.random.default_rng(0).permutation(len(table)) % n_folds
        results = [run_libraries(peers, table[folds != i], table[folds == i], 100) for i in range(n_folds)]
        means = [np.mean([result[library][1] for result in results]) for library in results[0]]
        print_row([name, len(table), *means])


def measure_memory(n_rows: int, n_trees: int) -> list[object]:
    table = simulate_table(n_rows, 0)
    baseline, start = psutil.Process().memory_info().rss / 1e6, time.process_time()
    megabytes, forest = measure_peak_memory(lambda: fit_forest(table, n_trees))
    seconds, steps_megabytes = (
        time.process_time() - start,
        sum(array.nbytes for array in forest.hazard_steps_) / 1e6,
    )
    return [n_rows, n_trees, len(forest.unique_times_), seconds, baseline + megabytes, steps_megabytes]


def compare_memory() -> None:
    print_header("rows", "trees", "distinct times", "fit seconds", "peak MB of the process", "MB of curves")
    for n_rows in 100_000, 1_000_000:
        with ProcessPoolExecutor(1, get_context("spawn")) as executor:
            print_row(executor.submit(measure_memory, n_rows, 20).result())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["speed", "concordance", "memory"])
    parser.add_argument("--peer-python", help="a Python that has scikit-survival and comprisk")
    parser.add_argument("--rscript", help="an Rscript that has ranger and survival")
    parser.add_argument("--quick", action="store_true", help="use smaller inputs")
    arguments = parser.parse_args()
    peers: PeerCommands = {}
    if arguments.rscript:
        peers["ranger"] = [arguments.rscript, DIRECTORY / "ranger_survival.R"]
    if arguments.peer_python:
        for name in "scikit-survival", "comprisk":
            # -P keeps the benchmark modules off the import path.
            peers[name] = [arguments.peer_python, "-P", DIRECTORY / "survival_peers.py", name]
    elif arguments.table == "concordance":
        parser.error("concordance needs --peer-python, because scikit-survival ships its tables.")
    fit_forest(simulate_table(200, 0), 2)  # Warm-up.
    if arguments.table == "speed":
        compare_speed(peers, QUICK_SPEED_SIZES if arguments.quick else SPEED_SIZES)
    elif arguments.table == "concordance":
        compare_concordance(peers)
    else:
        compare_memory()


if __name__ == "__main__":
    main()
