"""Compare tanoak's speed with every installed peer. A ratio is the peer's time divided by tanoak's."""

import multiprocessing
import statistics
import sys
import warnings
from argparse import Namespace
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import psutil

from benchmarks import peers, tables
from benchmarks.harness import create_argument_parser, print_header, print_row

#: The tables that the documentation reports. If the directory has none of them, all of its tables are used.
DEFAULT_TABLES = (
    "sonar leukemia_golub spectra_lamost higgs_7500 ccpp letters california_housing gas_turbine_nox:third "
    "electricity bank_marketing adult adult:text mnist flights kddcup99_10pct covertype"
)
#: The target of n_rows * max_features * n_trees. It sets n_trees, between 10 and 100.
WORK_BUDGET = 10_000_000
#: A peer's timeout, as a multiple of the fastest peer's fit time.
TIMEOUT_FACTOR = 5


def list_table_names(directory: Path | None) -> list[str]:
    available = sorted(path.stem for path in directory.glob("*.parquet")) if directory else []
    defaults = [name for name in DEFAULT_TABLES.split() if name.partition(":")[0] in available]
    return [*(defaults or available), *tables.GENERATORS]


def measure_library(library: str, table_name: str, args: Namespace, pipe: Connection) -> None:
    warnings.simplefilter("ignore")
    train, test = tables.load_dataset(args.directory, table_name).split_train_test()
    budget = WORK_BUDGET // 10 if args.quick else WORK_BUDGET
    n_trees = args.trees or int(np.clip(round(budget / len(train.y) / train.max_features, -1), 10, 100))
    pipe.send((train.X.shape, n_trees))
    pipe.send(peers.run_library(library, train, test, n_trees, args.threads))


def measure_in_subprocess(library: str, table_name: str, args: Namespace, timeout: float | None) -> tuple:
    """Measure in a new process, which isolates peak memory. The result is None after `timeout` seconds."""
    context = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=measure_library, args=(library, table_name, args, sender))
    process.start()
    sender.close()
    shape, n_trees = receiver.recv()
    if receiver.poll(timeout):
        result = receiver.recv()
    else:
        result = None
        print(f"{library} timed out on {table_name} after {timeout:.0f} s.", file=sys.stderr)
        for child in [*psutil.Process(process.pid).children(recursive=True), process]:
            child.kill()
    process.join()
    return shape, n_trees, result


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--tables", nargs="+", help="NAME, NAME:text or NAME:third")
    parser.add_argument("--peers", nargs="+", help="intelex, scikit-learn, YDF or ranger")
    parser.add_argument("--trees", type=int, help="the number of trees for every table")
    args = parser.parse_args()
    libraries = ["tanoak", *args.peers] if args.peers else peers.find_installed_libraries()
    multiprocessing.set_forkserver_preload(["benchmarks.peers", "sklearn.ensemble", "tanoak.estimators"])
    ratios: dict[str, list[float]] = {"fit": [], "predict": [], "all trees": [], "fit, scikit-learn": []}
    print_header("table", "rows x columns", "trees", "fit (s)", *ratios, "peak MB", "leaves", "score")
    for name in args.tables or list_table_names(args.directory):
        results = {}
        for library in libraries:
            fit_times = [result.fit_seconds for peer, result in results.items() if peer != "tanoak"]
            has_timeout = fit_times and library != "scikit-learn"
            timeout = max(30, TIMEOUT_FACTOR * min(fit_times)) if has_timeout else None
            shape, n_trees, result = measure_in_subprocess(library, name, args, timeout)
            if result:
                results[library] = result
        actual, reference = results.pop("tanoak"), results.get("scikit-learn", peers.LibraryResult())
        fields = [name, f"{shape[0]:,} x {shape[1]:,}", n_trees, f"{actual.fit_seconds:.3f}"]
        for step in "fit", "predict":
            seconds, fastest = min((getattr(results[peer], f"{step}_seconds"), peer) for peer in results)
            ratios[step].append(seconds / getattr(actual, f"{step}_seconds"))
            fields.append(f"{ratios[step][-1]:.1f} ({fastest})")
        ratios["all trees"].append(seconds / actual.all_trees_seconds)
        ratios["fit, scikit-learn"].append(reference.fit_seconds / actual.fit_seconds)
        fields += [
            *(f"{ratios[step][-1]:.1f}" for step in ("all trees", "fit, scikit-learn")),
            f"{actual.megabytes:.0f} / {reference.megabytes:.0f}",
            f"{actual.leaf_count:,.0f} / {reference.leaf_count:,.0f}",
            f"{actual.score:.3f} / {reference.score:.3f}",
        ]
        print_row(fields)
    print("\nPairs are tanoak / scikit-learn. Libraries:", ", ".join(libraries))
    for step, values in ratios.items():
        print(f"{step}: geometric mean {statistics.geometric_mean(values):.2f}, lowest {min(values):.2f}")


if __name__ == "__main__":
    main()
