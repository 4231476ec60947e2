"""Compare SHAP values and interactions with shap's experimental algorithms and with shapiq.

Every library explains the same trees on one thread, and CPU time is measured after a first call. Each entry
is tanoak's time and the faster peer's time over it. Without a directory of tables, synthetic data is used.
"""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import shap
import shapiq

from benchmarks.analysis import iterate_tables
from benchmarks.harness import (
    create_argument_parser,
    encode_ordinal,
    get_estimator_class,
    is_regression,
    print_header,
    print_row,
)
from tanoak.analysis import shap_interaction_values, shap_values
from tanoak.estimators import BaseForest
from tanoak.export import to_sklearn

TABLES = ["california_housing", "letters", "ccpp", "adult", "higgs_7500", "sonar", "covertype"]


def measure_cpu_time(function: Callable[[], object]) -> float:
    """Return the minimum CPU seconds of up to 20 calls within 0.1 s."""
    times: list[float] = []
    while len(times) < 20 and sum(times) < 0.1:
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return min(times)


def compare_explainers(model: BaseForest, X: np.ndarray, row_counts: list[int], order: int) -> list[str]:
    """Return one table entry per row count, for values (`order` 1) or interactions (`order` 2)."""
    peer_model = to_sklearn(model)
    explainer = shap.TreeExplainer(peer_model, enable_experimental=True)
    explain = shap_values if order == 1 else shap_interaction_values
    explain_with_shap = (
        partial(explainer.shap_values, check_additivity=False)
        if order == 1
        else explainer.shap_interaction_values
    )
    explain_with_shapiq = shapiq.TreeExplainer(
        peer_model, index=("SV", "SII")[order - 1], max_order=order
    ).explain_X
    # shapiq explains one class per run. The last class follows from the others.
    n_shapiq_runs = max(1, getattr(model, "n_classes_", 1) - 1)
    np.testing.assert_allclose(explain(model, X[:2]).values, explain_with_shap(X[:2]), atol=1e-6)
    explain_with_shapiq(X[:1])
    entries = []
    for rows in (X[:count] for count in row_counts):
        explain(model, rows)
        seconds = measure_cpu_time(partial(explain, model, rows))
        peer_seconds = {
            "shap": measure_cpu_time(partial(explain_with_shap, rows)),
            "shapiq": measure_cpu_time(partial(explain_with_shapiq, rows)) * n_shapiq_runs,
        }
        peer = min(peer_seconds, key=peer_seconds.__getitem__)
        entries.append(f"{1000 * seconds:.3g} ms, {peer_seconds[peer] / seconds:.1f}x {peer}")
    return entries


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 16, 128], help="numbers of explained rows")
    parser.add_argument("--tables", nargs="+", default=TABLES)
    args = parser.parse_args()
    headings = [f"{kind}, {count}" for kind in ("values", "interactions") for count in args.rows]
    print_header("table", "trees", "nodes", *headings)
    for name, frame, y in iterate_tables(args, args.tables, 5000):
        # The peers round their input to float32.
        X = encode_ordinal(frame).astype(np.float32).astype(np.float64)
        # Time is linear in the trees, so a long table needs few fully grown ones.
        for max_depth, n_trees in (6, 100), (None, 100 if len(X) < 1000 else 10):
            forest_class = get_estimator_class(is_regression(y))
            model = forest_class(n_trees, max_depth=max_depth, n_jobs=1, random_state=0).fit(X, y)
            entries = [entry for order in (1, 2) for entry in compare_explainers(model, X, args.rows, order)]
            print_row(
                [
                    name,
                    f"{n_trees}, depth {max_depth or 'unlimited'}",
                    len(model.forest_.arrays.child),
                    *entries,
                ]
            )


if __name__ == "__main__":
    main()
