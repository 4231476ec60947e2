"""Compare the `tanoak` command with a pandas and scikit-learn script, each timed as a whole process.

Both read the same CSV file, grow the same number of trees on the same threads and save the model. Both then
load it and write the rows with a label and probabilities. Only tanoak also computes an out-of-bag score.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from benchmarks.harness import create_argument_parser, print_header, print_row

FIT_SCRIPT = """
import sys, joblib, pandas as pd
from sklearn.ensemble import RandomForestClassifier
X = pd.read_csv("table.csv")
y = X.pop("label")
joblib.dump(RandomForestClassifier(int(sys.argv[1]), n_jobs=int(sys.argv[2])).fit(X, y), "model.joblib")
"""
PREDICT_SCRIPT = """
import joblib, pandas as pd
model, table = joblib.load("model.joblib"), pd.read_csv("table.csv")
probabilities = model.predict_proba(table[model.feature_names_in_])
table["prediction"] = model.classes_[probabilities.argmax(axis=1)]
table[[f"probability_{label}" for label in model.classes_]] = probabilities
table.to_csv("script.csv", index=False)
"""


def write_table(path: Path, n_rows: int) -> None:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(n_rows, 12)).round(3)).add_prefix("x")
    signal = table.x0 + table.x1 * table.x2 + np.sin(2 * table.x3) + rng.normal(0, 0.5, n_rows)
    table.assign(label=np.where(signal > 0, "pass", "fail")).to_csv(path, index=False)


def measure_process(arguments: list[str], directory: Path) -> tuple[float, float]:
    """Run Python with `arguments`, and return its seconds and its peak memory in MB."""
    start, peak_bytes = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, *arguments], cwd=directory, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak_bytes = max(peak_bytes, process.memory_info().rss)
        time.sleep(0.01)
    if process.returncode:
        raise SystemExit(f"{arguments[:3]} exited with status {process.returncode}")
    return time.perf_counter() - start, peak_bytes / 1e6


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--rows", type=int, nargs="+", help="the row counts to test")
    parser.add_argument("--trees", type=int, default=100)
    args = parser.parse_args()
    fit = f"-m tanoak fit table.csv --target label --trees {args.trees} -o model.tanoak"
    predict = "-m tanoak predict model.tanoak table.csv -o tanoak.csv"
    threads = ["--threads", str(args.threads)]
    jobs = {
        "fit": (fit.split() + threads, ["-c", FIT_SCRIPT, str(args.trees), str(args.threads)]),
        "predict": (predict.split() + threads, ["-c", PREDICT_SCRIPT]),
    }
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        # The first run on a machine compiles the kernels.
        write_table(directory / "table.csv", 200)
        for command, _ in jobs.values():
            measure_process(command, directory)
        print_header("rows", "job", "tanoak s", "script s", "ratio", "tanoak MB", "script MB")
        for n_rows in args.rows or ((200, 20_000) if args.quick else (200, 50_000, 500_000)):
            write_table(directory / "table.csv", n_rows)
            repeats = 3 if n_rows < 1000 else 1
            for job, commands in jobs.items():
                runs = [[measure_process(command, directory) for command in commands] for _ in range(repeats)]
                times, megabytes = np.min(runs, axis=0).T.tolist()
                print_row([n_rows, job, *times, times[1] / times[0], *map(round, megabytes)])


if __name__ == "__main__":
    main()
