"""Measure the coverage of nominal 90% intervals on the later rows of two logs, as the commands give it."""

import tempfile
from pathlib import Path

import pandas as pd

import tanoak
from benchmarks.harness import create_argument_parser, print_header, print_row
from tanoak import workflows
from tanoak.methods import PCAForestRegressor

TRAIN_FRACTIONS = (0.5, 0.6, 0.7, 0.8, 0.9)
MODEL_CLASSES = (tanoak.RandomForestRegressor, tanoak.QuantileForestRegressor, PCAForestRegressor)


def measure_coverage(model_class: type, frame: pd.DataFrame, train_fraction: float, threads: int) -> float:
    train_count, target = int(train_fraction * len(frame)), frame.columns[-1]
    with tempfile.TemporaryDirectory() as directory:
        train, test, output = (Path(directory, f"{name}.parquet") for name in ("train", "test", "output"))
        frame[:train_count].to_parquet(train, index=False)
        frame[train_count:].to_parquet(test, index=False)
        dataset = workflows.load_dataset(train, workflows.ColumnRoles(target=target))
        model = workflows.fit_dataset(model_class(random_state=0, n_jobs=threads), dataset).model
        workflows.predict_file(model, test, output, coverage=0.9)
        result = pd.read_parquet(output)
    return result[target].between(result["lower"], result["upper"]).mean()


def main() -> None:
    parser = create_argument_parser(__doc__)
    arguments = parser.parse_args()
    if arguments.directory is None:
        parser.error("directory is required")
    fractions = (0.8,) if arguments.quick else TRAIN_FRACTIONS
    print_header("table", "model", *(f"first {fraction:.0%}" for fraction in fractions))
    for name in "coal_plant", "gas_turbine_nox":
        frame = pd.read_parquet(arguments.directory / f"{name}.parquet")
        for model_class in MODEL_CLASSES:
            coverages = [measure_coverage(model_class, frame, item, arguments.threads) for item in fractions]
            print_row([name, f"`{model_class.__name__}`", *(f"{item:.0%}" for item in coverages)])


if __name__ == "__main__":
    main()
