"""Compare categorical splits with integer codes and with cross-fitted target encoding.

Scores are R2 for regression and one-vs-rest AUC for classification, on held-out rows.
"""

import itertools
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import KFold
from sklearn.preprocessing import TargetEncoder

from benchmarks.harness import (
    create_argument_parser,
    encode_ordinal,
    get_estimator_class,
    is_regression,
    print_header,
    print_row,
    read_table,
)
from tanoak.tables.encoding import UnseenCategoryWarning

#: The number of classes of each task; 0 is regression.
TASKS = {"regression": 0, "2 classes": 2, "5 ordered classes": 5, "10 classes": 10}
#: Training rows, categories and the exponent of their Zipf frequencies.
SHAPES = [
    *[(4000, count, 0) for count in (3, 12, 50, 200, 1000, 4000)],
    *[(4000, count, 1) for count in (12, 200, 4000)],
    (400, 50, 0),
]
LARGE_SHAPES = [(100_000, 100_000, 0), (100_000, 100_000, 1), (100_000, 20_000, 0), (100_000, 50, 0)]
INTERACTION_SHAPES = [(4000, count, 0) for count in (6, 12, 50, 200)]
INTERACTIONS = ("Sign times number", "Sign times sign", "Slope and intercept")
CATEGORICAL_TABLES = (
    *("servo", "soybean", "titanic", "votes", "german_credit"),
    *("adult", "bank_marketing", "flights", "kddcup99_10pct"),
)
TEST_ROW_COUNT = 5000
NUMERIC_COUNT = 6


class CategoryCase(NamedTuple):
    class_count: int
    is_extra_trees: bool
    row_count: int
    category_count: int
    exponent: int


class CategoryResult(NamedTuple):
    score: float
    #: The out-of-bag score minus the held-out score; NaN for extra trees, which do not bootstrap.
    oob_bias: float
    importances: np.ndarray


def draw_categories(rng: np.random.Generator, case: CategoryCase, column_count: int) -> np.ndarray:
    frequencies = np.arange(1.0, case.category_count + 1) ** -case.exponent
    shape = case.row_count + TEST_ROW_COUNT, column_count
    return rng.choice(rng.permutation(case.category_count), shape, p=frequencies / frequencies.sum())


def generate_table(case: CategoryCase, effect_size: float) -> tuple[np.ndarray, np.ndarray]:
    """Return numeric features followed by one categorical feature, and the target."""
    rng = np.random.default_rng(case)
    categories = draw_categories(rng, case, 1)[:, 0]
    X = np.column_stack([rng.normal(size=(len(categories), NUMERIC_COUNT)), categories])
    if case.class_count == TASKS["10 classes"]:
        effects = effect_size * rng.normal(size=(case.category_count, case.class_count))
        logits = X[:, :3] @ rng.normal(size=(3, case.class_count)) + effects[categories]
        y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
        # AUC needs every class on both sides of the split.
        is_rare = np.bincount(y[: case.row_count], minlength=case.class_count)[y] < 5
        return X, np.unique(np.where(is_rare, np.bincount(y).argmax(), y), return_inverse=True)[1]
    signal = X[:, 0] + 0.7 * np.sin(2 * X[:, 1]) + 0.5 * X[:, 2] * X[:, 3] + rng.normal(0, 0.5, len(X))
    return X, convert_signal(signal + effect_size * rng.normal(size=case.category_count)[categories], case)


def convert_signal(signal: np.ndarray, case: CategoryCase) -> np.ndarray:
    if not case.class_count:
        return signal
    return np.digitize(signal, np.quantile(signal, np.arange(1, case.class_count) / case.class_count))


def compute_score(y_true: np.ndarray, y_pred: np.ndarray) -> float:
    if y_pred.ndim == 1:
        return r2_score(y_true, y_pred)
    return float(np.mean([roc_auc_score(y_true == label, y_pred[:, label]) for label in np.unique(y_true)]))


def evaluate_forest(case: CategoryCase, X: np.ndarray, y: np.ndarray, is_categorical: bool) -> CategoryResult:
    """Fit on the first rows and score on the rest. The features after the numeric ones may be categorical."""
    family = "ExtraTrees" if case.is_extra_trees else "RandomForest"
    forest = get_estimator_class(not case.class_count, family=family)(
        100 if case.row_count < 50_000 else 40,
        categorical_features=list(range(NUMERIC_COUNT, X.shape[1])) if is_categorical else None,
        oob_score=not case.is_extra_trees,
        random_state=0,
    )
    forest.fit(X[: case.row_count], y[: case.row_count])
    predict = forest.predict_proba if case.class_count else forest.predict
    oob = getattr(forest, "oob_decision_function_" if case.class_count else "oob_prediction_", None)
    score = compute_score(y[case.row_count :], predict(X[case.row_count :]))
    oob_score = np.nan if oob is None else compute_score(y[: case.row_count], oob)
    return CategoryResult(score, oob_score - score, forest.feature_importances_)


def measure_noise(case: CategoryCase) -> list[float]:
    """Three noise features: score as integers, score difference, importance ratio, out-of-bag bias."""
    X, y = generate_table(case, 0.0)
    X = np.column_stack([X[:, :NUMERIC_COUNT], draw_categories(np.random.default_rng(1), case, 3)])
    actual, ordinal = evaluate_forest(case, X, y, True), evaluate_forest(case, X, y, False)
    ratio = actual.importances[NUMERIC_COUNT:].sum() / ordinal.importances[NUMERIC_COUNT:].sum()
    return [ordinal.score, actual.score - ordinal.score, ratio, actual.oob_bias, ordinal.oob_bias]


def measure_effect(case: CategoryCase, effect_size: float) -> list[float]:
    """One informative feature: score with target encoding, score difference, out-of-bag bias."""
    X, y = generate_table(case, effect_size)
    train, test = np.split(X[:, NUMERIC_COUNT:], [case.row_count])
    encoder = TargetEncoder(target_type="auto" if case.class_count else "continuous", cv=KFold(5))
    encoded = np.vstack([encoder.fit_transform(train, y[: case.row_count]), encoder.transform(test)])
    reference = evaluate_forest(case, np.column_stack([X[:, :NUMERIC_COUNT], encoded]), y, False)
    actual = evaluate_forest(case, X, y, True)
    return [reference.score, actual.score - reference.score, actual.oob_bias, reference.oob_bias]


def measure_interactions(case: CategoryCase) -> list[float]:
    """For each of `INTERACTIONS`, the score and the score as integers; then the mean out-of-bag bias."""
    rng = np.random.default_rng(case)
    categories = draw_categories(rng, case, 2)
    X = np.column_stack([rng.normal(size=(len(categories), NUMERIC_COUNT)), categories])
    signs = rng.permutation(case.category_count)[categories] % 2 * 2 - 1
    slopes, intercepts = rng.normal(size=(2, case.category_count))[:, categories[:, 0]]
    signals = signs[:, 0] * X[:, 0], signs[:, 0] * signs[:, 1], intercepts + (1 + slopes) * X[:, 0] + X[:, 1]
    scores, biases = [], []
    for signal in signals:
        y = convert_signal(signal + rng.normal(0, 0.3, len(X)), case)
        actual = evaluate_forest(case, X, y, True)
        scores += [actual.score, evaluate_forest(case, X, y, False).score]
        biases.append(actual.oob_bias)
    return [*scores, float(np.mean(biases))]


def print_cases(
    measure_case: Callable[[CategoryCase], list[float]],
    headings: list[str],
    shapes: list[tuple[int, int, int]],
) -> None:
    print_header("Task", "Forest", "Rows", "Categories", "Frequencies", *headings)
    for task, is_extra_trees, shape in itertools.product(TASKS, (False, True), shapes):
        results = measure_case(CategoryCase(TASKS[task], is_extra_trees, *shape))
        labels = [
            task,
            "extra" if is_extra_trees else "random",
            *shape[:2],
            "Zipf" if shape[2] else "uniform",
        ]
        print_row([*labels, *(f"{value:.3f}" for value in results)])


def score_table(X: pd.DataFrame | np.ndarray, y: pd.Series) -> tuple[np.ndarray, float]:
    """Return the R2 or accuracy of each split, and the CPU seconds of the fastest one-thread fit."""
    forest_class = get_estimator_class(is_regression(y))
    scores, seconds, rows = [], [], X.iloc if isinstance(X, pd.DataFrame) else X
    for seed in range(40 if len(y) < 5000 else 2):
        train, test = np.split(np.random.default_rng(seed).permutation(len(y)), [len(y) * 4 // 5])
        forest = forest_class(100 if len(y) < 100_000 else 20, n_jobs=1, random_state=seed)
        X_train, y_train, start = rows[train], y.iloc[train], time.process_time()
        forest.fit(X_train, y_train)
        seconds.append(time.process_time() - start)
        scores.append(forest.score(rows[test], y.iloc[test]))
    return np.array(scores), min(seconds)


def print_tables(directory: Path) -> None:
    print_header("Table", "Score", "Minus ordinal", "Fit, s", "Fit as integers, s")
    for name in CATEGORICAL_TABLES:
        X, y = read_table(directory, name)
        scores, seconds = score_table(X, y)
        reference, reference_seconds = score_table(encode_ordinal(X), y)
        differences = scores - reference
        difference = f"{differences.mean():+.4f} ± {differences.std(ddof=1) / len(scores) ** 0.5:.4f}"
        print_row([name, f"{scores.mean():.4f}", difference, f"{seconds:.4f}", f"{reference_seconds:.4f}"])


def main() -> None:
    parser = create_argument_parser(__doc__)
    sections = ("noise", "effect", "interactions", "tables")
    parser.add_argument("--sections", nargs="+", choices=sections, default=sections)
    parser.add_argument("--large", action="store_true", help="use tables of 100,000 rows")
    args = parser.parse_args()
    warnings.simplefilter("ignore", UnseenCategoryWarning)
    shapes = LARGE_SHAPES if args.large else SHAPES[2:5:2] if args.quick else SHAPES
    if "noise" in args.sections:
        print_cases(
            measure_noise,
            ["As integers", "Difference", "Importance ratio", "OOB minus test", "OOB minus test, reference"],
            shapes,
        )
    for size in (1.3, 4.0) if "effect" in args.sections else ():
        headings = [
            f"Effect {size}, target-encoded",
            "Difference",
            "OOB minus test",
            "OOB minus test, reference",
        ]
        print_cases(lambda case, size=size: measure_effect(case, size), headings, shapes)
    if "interactions" in args.sections:
        headings = [heading for name in INTERACTIONS for heading in (name, "As integers")]
        print_cases(measure_interactions, [*headings, "OOB minus test"], INTERACTION_SHAPES)
    if "tables" in args.sections:
        print_tables(args.directory)


if __name__ == "__main__":
    main()
