"""Compare CausalForest with grf and EconML on simulations with known effects, in CPU time on one thread.

python -m benchmarks.causal [--rscript RSCRIPT] [--econml PYTHON] [--sections speed accuracy] [--quick]

EconML needs an older scikit-learn, so `--econml` is the interpreter of another environment.
"""

import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from benchmarks.harness import create_argument_parser, print_header, print_row
from tanoak.estimators.causal import CausalForest

N_TEST_ROWS = 1000
DESIGNS = ("randomized", "confounded, no effect", "confounded", "strong baseline", "continuous")


class Simulation(NamedTuple):
    X: np.ndarray
    treatment: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    test_effects: np.ndarray
    average_effect: float


class Estimates(NamedTuple):
    seconds: float
    average_effect: float
    average_standard_error: float
    effects: np.ndarray
    standard_errors: np.ndarray


type Fitter = Callable[[Simulation, int], Estimates]


def simulate(design: str, n_rows: int, n_features: int, seed: int) -> Simulation:
    """The first three designs follow Wager and Athey (2018), and the fourth Nie and Wager (2021)."""
    rng = np.random.default_rng([seed, DESIGNS.index(design)])
    X = rng.random((n_rows + N_TEST_ROWS, n_features))
    effects = (1 + expit(20 * (X[:, 0] - 1 / 3))) * (1 + expit(20 * (X[:, 1] - 1 / 3)))
    propensity, baseline = (1 + 20 * X[:, 2] * (1 - X[:, 2]) ** 3) / 4, 2 * X[:, 2] - 1
    if design == "randomized":
        propensity, baseline = 0.5, 0.0
    elif design == "confounded, no effect":
        effects = np.zeros(len(X))
    elif design == "strong baseline":
        wave = np.sin(np.pi * X[:, 0] * X[:, 1])
        propensity, effects = wave.clip(0.1, 0.9), (X[:, 0] + X[:, 1]) / 2
        baseline = wave + 2 * (X[:, 2] - 0.5) ** 2 + X[:, 3] + X[:, 4] / 2
    treatment = (rng.random(len(X)) < propensity).astype(float)
    if design == "continuous":
        treatment, effects = 2 * X[:, 2] + rng.normal(size=len(X)), np.maximum(4 * X[:, 0] - 2, 0)
    y = baseline + (treatment - 0.5) * effects + rng.normal(size=len(X))
    train, test = slice(n_rows), slice(n_rows, None)
    return Simulation(X[train], treatment[train], y[train], X[test], effects[test], effects[train].mean())


def fit_tanoak(data: Simulation, n_trees: int) -> Estimates:
    start = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        model = CausalForest(n_trees, n_jobs=1, random_state=1).fit(data.X, data.treatment, data.y)
    seconds = time.process_time() - start
    average = model.average_effect_, model.average_effect_standard_error_
    return Estimates(seconds, *average, model.predict(data.X_test), model.predict_standard_error(data.X_test))


def fit_peer(interpreter: str, script: str, data: Simulation, n_trees: int) -> Estimates:
    with tempfile.TemporaryDirectory() as directory:
        for name in ("X", "treatment", "y", "X_test"):
            getattr(data, name).tofile(Path(directory, name))
        arguments = [Path(__file__).with_name(script), directory, str(data.X.shape[1]), str(n_trees)]
        subprocess.run([interpreter, *arguments], check=True)
        result = np.fromfile(Path(directory, "result"))
    return Estimates(*result[:3], *result[3:].reshape(2, -1))


def compare_speed(fitters: dict[str, Fitter], is_quick: bool) -> None:
    print_header("Rows", "Features", "Trees", "Treatment", *(f"{name} (s)" for name in fitters), "Speedup")
    cases = [(1000, 5, 2000, "confounded"), (4000, 20, 400, "continuous"), (20_000, 10, 200, "confounded")]
    if not is_quick:
        cases += [(2000, 100, 400, "confounded"), (100_000, 20, 48, "confounded")]
    for n_rows, n_features, n_trees, design in cases:
        data = simulate(design, n_rows, n_features, 0)
        tanoak_seconds, *peers = (fit(data, n_trees).seconds for fit in fitters.values())
        kind = "continuous" if design == "continuous" else "binary"
        print_row(
            [
                n_rows,
                n_features,
                n_trees,
                kind,
                tanoak_seconds,
                *peers,
                min(peers, default=np.nan) / tanoak_seconds,
            ]
        )


def score_estimates(data: Simulation, estimates: Estimates) -> list[float]:
    """Return the squared error, the coverage and width of 95% intervals, and the average's squared error."""
    errors, margins = estimates.effects - data.test_effects, 1.96 * estimates.standard_errors
    average_error = estimates.average_effect - data.average_effect
    return [np.mean(errors**2), np.mean(np.abs(errors) <= margins), 2 * margins.mean(), average_error**2]


def compare_accuracy(fitters: dict[str, Fitter], n_trees: int, n_repeats: int) -> None:
    print_header("Design", "Library", "RMSE", "Coverage", "Width", "RMSE of the average")
    for design in DESIGNS:
        tables = [simulate(design, 1500, 6, seed) for seed in range(100, 100 + n_repeats)]
        for name, fit in fitters.items():
            scores = np.mean([score_estimates(data, fit(data, n_trees)) for data in tables], axis=0)
            values = scores[0] ** 0.5, scores[1], scores[2], scores[3] ** 0.5
            print_row([design, name, *(f"{value:.3f}" for value in values)])


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--rscript", help="the Rscript of an environment with grf")
    parser.add_argument("--econml", help="the Python interpreter of an environment with EconML")
    parser.add_argument("--sections", nargs="+", choices=["speed", "accuracy"], default=["speed", "accuracy"])
    arguments = parser.parse_args()
    fitters: dict[str, Fitter] = {"tanoak": fit_tanoak}
    if arguments.rscript:
        fitters["grf"] = partial(fit_peer, arguments.rscript, "grf.R")
    if arguments.econml:
        fitters["EconML"] = partial(fit_peer, arguments.econml, "econml_peer.py")
    # The first fit loads the kernels.
    fit_tanoak(simulate("confounded", 200, 5, 0), 8)
    if "speed" in arguments.sections:
        compare_speed(fitters, arguments.quick)
    if "accuracy" in arguments.sections:
        compare_accuracy(fitters, *((400, 2) if arguments.quick else (1000, 5)))


if __name__ == "__main__":
    main()
