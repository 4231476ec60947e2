"""Compare BorutaSelector with BorutaPy on tables whose first columns are the relevant ones."""

import time
import warnings
from collections.abc import Iterator

import numpy as np
from sklearn import ensemble
from sklearn.datasets import make_classification, make_friedman1

from benchmarks.harness import create_argument_parser, get_estimator_class, print_header, print_row
from tanoak.features import BorutaSelector


def generate_tables(quick: bool) -> Iterator[tuple[str, np.ndarray, np.ndarray, int]]:
    """Yield a name, the features, the target and the number of relevant features."""
    rng = np.random.default_rng(11)
    yield "Friedman 1", *make_friedman1(400, 20, noise=1, random_state=11), 5
    if not quick:
        X, y = make_classification(1000, 60, n_informative=5, n_redundant=5, shuffle=False, random_state=11)
        order = rng.permutation(len(y))
        yield "clusters", X[order], y[order], 10
        yield "noise", rng.normal(size=(300, 30)), rng.integers(2, size=300), 0


def main() -> None:
    from boruta import BorutaPy

    args = create_argument_parser(__doc__).parse_args()
    warnings.simplefilter("ignore")
    BorutaSelector(max_iter=1).fit(*make_friedman1(50))  # Loads the compiled kernels.
    print_header("table", "shape", "selector", "relevant found", "noise confirmed", "iterations", "CPU s")
    for name, X, y, relevant_count in generate_tables(args.quick):
        # The peer's README recommends this depth and its automatic number of trees.
        forest = get_estimator_class(y.dtype.kind == "f", ensemble)(max_depth=5, max_features="sqrt")
        selectors = (
            BorutaSelector(n_jobs=1, random_state=0),
            BorutaPy(forest, n_estimators="auto", random_state=0),
        )
        for selector in selectors:
            start = time.process_time()
            support = selector.fit(X, y).support_
            seconds = time.process_time() - start
            iterations = getattr(selector, "n_iter_", None) or len(selector.importance_history_) - 1
            found = f"{support[:relevant_count].sum()} of {relevant_count}"
            shape = f"{len(X):,} x {X.shape[1]}"
            print_row(
                [
                    name,
                    shape,
                    type(selector).__name__,
                    found,
                    support[relevant_count:].sum(),
                    iterations,
                    seconds,
                ]
            )


if __name__ == "__main__":
    main()
