"""Write model files, pickles and study checkpoints with a release, and record their outputs.

`fixtures/0.1.0/` was written by commit 7a91483 on Python 3.14, with the library versions that its
`expected.json` lists. With a clone of that commit installed in its own environment:

    RELEASE/.venv/bin/python -I tests/persist/generate_fixtures.py tests/persist/fixtures/0.1.0

Never regenerate a directory: give each release a new one. `test_release_fixtures.py` calls the `compute_*`
and `run_*` functions on the stored files, so their arguments are part of the fixtures.
"""

import contextlib
import io
import json
import pickle
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import LabelEncoder, StandardScaler

import tanoak
from tanoak import analysis, features, methods, studies
from tanoak.cli import app

TRAIN_ROW_COUNT, TEST_ROW_COUNT = 240, 12
NUMERIC_COLUMNS = ["x0", "x1", "x2", "x3", "x4", "x5"]
GRADES = ["low", "medium", "high", "extreme"]
#: A checkpoint's keys depend on the versions of these packages.
CHECKPOINT_PACKAGES = ["numpy", "pandas", "pyarrow", "sklearn", "tanoak"]
PREDICTION_METHODS = ["predict", "predict_proba", "predict_interval", "transform", "apply"]

MIXED_FEATURES = "--features time,site,part,grade,flag,with_missing,x0"
NUMERIC_FEATURES = f"--features {','.join(NUMERIC_COLUMNS)}"
CLI_FIT_OPTIONS = {
    "cli-classifier": f"--target label {MIXED_FEATURES} --trees 20",
    "cli-regressor": f"--target amount {MIXED_FEATURES} --trees 20 --min-samples-leaf 4 --weights weight",
    "cli-pipeline": f"--target amount {MIXED_FEATURES} --trees 5 --max-depth 4 --fill-gaps --zscore",
}
CLI_STUDY_OPTIONS = {
    "tune": "--grid trees=10,20 --grid max-features=1,3",
    "compare": "--model forest --model tree --repeats 2",
    "sweep": "--over max-depth=1,3 --trees 5 --repeats 2",
}


def make_table(row_count: int, seed: int) -> pd.DataFrame:
    """Return synthetic features of every column type, with targets, weights and groups."""
    rng = np.random.default_rng(seed)
    numeric = (rng.normal(size=(row_count, 6)) + rng.normal(size=(row_count, 1))).round(3)
    site, part, grade = (rng.integers(size, size=row_count) for size in (5, 90, 4))
    hours = np.sort(rng.choice(24 * 400, row_count, replace=False))
    amount = numeric[:, 0] + site % 2 + 3 * (part % 2) + grade / 2 + 2 * (hours % 24 < 8)
    amount += rng.normal(scale=0.3, size=row_count)
    return pd.DataFrame(numeric, columns=NUMERIC_COLUMNS).assign(
        with_missing=np.where(rng.random(row_count) < 0.15, np.nan, numeric[:, 0] + numeric[:, 1]).round(3),
        site=np.array(["north", "south", "east", "西", None])[site],
        part=[f"part {index}" for index in part],
        grade=np.array(GRADES)[grade],
        flag=rng.random(row_count) < 0.5,
        time=np.datetime64("2024-01-01T00", "s") + hours * 3600,
        amount=amount.round(2),
        label=np.array(["small", "large", "rare"])[np.digitize(amount, [3.5, 6.5])],
        weight=rng.choice([0, 0.25, 1, 1.5, 6], row_count, p=[0.05, 0.25, 0.4, 0.2, 0.1]),
        group=np.arange(row_count) // 4,
    )


def read_table(path: Path) -> pd.DataFrame:
    """Read a stored table. The tests never regenerate one, since NumPy's random streams may change."""
    return pd.read_csv(path, parse_dates=["time"])


def select_features(table: pd.DataFrame, feature_set: str):
    """Return the columns and the container type that `feature_set` names."""
    numeric = table[NUMERIC_COLUMNS].to_numpy()
    mixed = table[["x0", "with_missing", "site", "flag", "time"]]
    return {
        "numeric": numeric,
        "positive": np.abs(numeric) + 1,
        "missing": table[[*NUMERIC_COLUMNS, "with_missing"]].to_numpy(),
        "sparse": scipy.sparse.csr_array(np.where(numeric > 0.5, numeric, 0)),
        "mixed": mixed,
        "few_categories": table[["x0", "site", "grade"]],
        "many_categories": table[["x0", "site", "part"]],
        "ordered": table[["x0", "grade"]].astype({"grade": pd.CategoricalDtype(GRADES, ordered=True)}),
        "integer_names": table[["x0", "site", "x1"]].set_axis([2, 0, 1], axis=1),
        "labels": table["label"].to_numpy(),
        "category_codes": np.c_[numeric[:, 0], table["group"] % 7],
    }[feature_set]


def select_fit_arguments(table: pd.DataFrame, case: dict) -> tuple:
    """Return the `X`, `y` and keyword arguments of a case's fit."""
    y = None if case["target"] is None else table[case["target"]].to_numpy()
    keywords = {name: table[column].to_numpy() for name, column in case["fit_columns"].items()}
    return select_features(table, case["feature_set"]), y, keywords


def make_cases() -> dict[str, tuple]:
    """Return each fixture's estimator, feature set, target and `fit` keywords as column names."""
    classifier, regressor = tanoak.RandomForestClassifier, tanoak.RandomForestRegressor
    small = {"n_estimators": 4, "max_depth": 3, "random_state": 0}
    oob = {"n_estimators": 20, "max_leaf_nodes": 10, "oob_score": True, "random_state": 0}
    weighted, grouped = {"sample_weight": "weight"}, {"groups": "group"}
    autoencoder = features.SparseDenoisingAutoencoder((4,), max_epochs=30, random_state=0)
    cases = {
        "tree-classifier": (tanoak.DecisionTreeClassifier(random_state=0), "many_categories", "label"),
        "tree-regressor": (tanoak.DecisionTreeRegressor(max_depth=5, random_state=0), "mixed", "amount"),
        "extra-classifier": (tanoak.ExtraTreesClassifier(**small), "many_categories", "label"),
        "extra-regressor": (tanoak.ExtraTreesRegressor(**oob, bootstrap=True), "mixed", "amount"),
        "few-categories": (classifier(**oob), "few_categories", "label"),
        "many-categories-classifier": (classifier(**oob), "many_categories", "label"),
        "many-categories-regressor": (regressor(**oob), "many_categories", "amount"),
        "ordered-categorical": (regressor(**oob), "ordered", "amount"),
        "integer-column-names": (classifier(**oob), "integer_names", "label"),
        "category-codes": (regressor(**oob, categorical_features=[1]), "category_codes", "amount"),
        "weighted-classifier": (classifier(**oob), "mixed", "label", weighted),
        "weighted-regressor": (regressor(**oob), "many_categories", "amount", weighted),
        "weighted-subsample": (regressor(**oob, max_samples=0.5, replace=False), "mixed", "amount", weighted),
        "class-weight-balanced": (classifier(**oob, class_weight="balanced"), "mixed", "label"),
        "class-weight-subsample": (classifier(**oob, class_weight="balanced_subsample"), "mixed", "label"),
        "stratified": (classifier(**oob, sampling="stratified"), "numeric", "label", weighted),
        "balanced-sampling": (classifier(**oob, sampling="balanced"), "numeric", "label"),
        "grouped": (regressor(**oob), "numeric", "amount", grouped | weighted),
        "sparse": (classifier(**oob), "sparse", "label"),
        "multi-output": (regressor(**small), "few_categories", ["amount", "x1"]),
        "id3": (classifier(**small, algorithm="id3", decimals=0), "few_categories", "label"),
        "c45": (classifier(**small, algorithm="c45"), "mixed", "label"),
        "quantile": (tanoak.QuantileForestRegressor(**oob), "many_categories", "amount", weighted),
        "imputer": (
            analysis.ForestImputer(3, max_iter=1, min_samples_leaf=20, random_state=0),
            "missing",
            None,
        ),
        "unsupervised": (
            analysis.UnsupervisedForest(3, n_estimators=8, min_samples_leaf=0.1, random_state=0),
            "mixed",
            None,
        ),
        "auto-classifier": (methods.AutoForestClassifier(effort=0.1, random_state=0), "mixed", "label"),
        "auto-regressor": (methods.AutoForestRegressor(effort=0.1, random_state=0), "mixed", "amount"),
        "autoencoder": (autoencoder, "mixed", None),
        "fuzzy-c-means": (features.FuzzyCMeans(3, random_state=0), "numeric", None),
        "principal-components": (features.PrincipalComponents(), "mixed", None),
        "on-numbers": (
            make_pipeline(features.OnNumbers(StandardScaler()), regressor(**small)),
            "mixed",
            "amount",
        ),
        "spectrum-normalizer": (features.SpectrumNormalizer(bin_size=2), "positive", None),
        "spike-filter": (features.SpikeFilter(5, threshold=1.0), "numeric", None),
        "label-encoder": (LabelEncoder(), "labels", None),
        "pipeline": (
            make_pipeline(
                SimpleImputer(),
                StandardScaler(),
                make_union(PCA(3), LinearDiscriminantAnalysis()),
                classifier(**small),
            ),
            "missing",
            "label",
        ),
    }
    for task, forest, target in [("Classifier", classifier, "label"), ("Regressor", regressor, "amount")]:
        selector_forest = forest(20, max_depth=3, random_state=0)
        first_steps = {
            "PCA": 0.9,
            "Autoencoder": autoencoder,
            "FeatureCluster": features.FeatureClusterSelector(forest=selector_forest, random_state=0),
            "Elimination": features.OOBFeatureEliminator(selector_forest, random_state=0),
        }
        for name, first_step in first_steps.items():
            estimator_class = getattr(methods, f"{name}Forest{task}")
            estimator = estimator_class(first_step, forest=forest(**small), cv=2, random_state=0)
            cases[f"{name}-forest-{task}".lower()] = (estimator, "mixed", target)
    return cases


def compute_predictions(model, X) -> dict:
    """Return the result of each prediction method that `model` has."""
    return {name: getattr(model, name)(X) for name in PREDICTION_METHODS if hasattr(model, name)}


def compute_oob_outputs(model, train: pd.DataFrame, test: pd.DataFrame, case: dict) -> dict:
    """Run the analyses that encode the training data again and rebuild each tree's in-bag sample."""
    X, y, keywords = select_fit_arguments(train, case)
    # Release 0.1.0 names this method `training_data`.
    encode_training_data = getattr(model, "encode_training_data", None) or model.training_data
    encoded = encode_training_data(X, y, **keywords).X
    outputs = {
        "oob_score": model.oob_score_,
        "encoded_rows": encoded[:5].toarray() if scipy.sparse.issparse(encoded) else encoded[:5],
        "oob_curve": analysis.oob_curve(model, X, y, **keywords).error,
        "permutation_importance": analysis.permutation_importance(model, X, y, **keywords).mean,
        "unbiased_importance": analysis.unbiased_importance(model, X, y, **keywords).mean,
    }
    if hasattr(model, "classes_"):
        sets = analysis.prediction_sets(model, X, y, select_features(test, case["feature_set"]), **keywords)
        outputs |= {"prediction_sets": sets.included, "prediction_set_threshold": sets.threshold}
    return outputs


def run_cli(*arguments) -> str:
    """Run a `tanoak` command that must succeed, and return its standard output."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exit_status = app.run_cli(list(map(str, arguments)))
    assert exit_status == 0
    return output.getvalue()


def compute_cli_predictions(directory: Path, name: str) -> dict:
    """Return the columns that `tanoak predict` writes for the test table."""
    model, table = directory / f"{name}.tanoak", directory / "test.csv"
    # A pipeline stores no out-of-bag errors, which an interval needs.
    options = [] if name == "cli-pipeline" else ["--interval", 0.8]
    with tempfile.TemporaryDirectory() as output_directory:
        output = Path(output_directory, "predictions.csv")
        run_cli("predict", model, table, *options, "-o", output)
        return dict(pd.read_csv(output).drop(columns=read_table(table).columns, errors="ignore"))


def run_study(name: str, train: pd.DataFrame, checkpoint: Path) -> dict:
    """Run a study through the Python API, and return its scores."""
    X, y = select_features(train, "numeric"), train["amount"].to_numpy()
    forest = tanoak.RandomForestRegressor(20, max_depth=4)
    options = {"checkpoint": checkpoint, "progress": False, "random_state": 0}
    if name == "tune":
        grid = {"n_estimators": [20, 30], "max_features": [1, 3]}
        result = studies.tune(forest, grid, X, y, refit=False, **options)
    elif name == "compare":
        estimators = {"forest": forest, "tree": tanoak.DecisionTreeRegressor(max_depth=4)}
        result = studies.compare(estimators, X, y, cv=3, **options)
    else:
        result = studies.sweep(forest, "min_samples_leaf", [1, 20], X, y, cv=2, **options)
    return dict(result.runs.scores)


def run_cli_study(name: str, directory: Path, checkpoint: Path) -> None:
    """Run a study through the command line."""
    options = f"--target label {NUMERIC_FEATURES} --time none {CLI_STUDY_OPTIONS[name]}".split()
    run_cli(name, directory / "train.csv", *options, "--checkpoint", checkpoint)


def convert_to_lists(outputs: dict) -> dict:
    """Convert each array in `outputs` to nested lists for JSON."""
    return {name: np.asarray(values).tolist() for name, values in outputs.items()}


def write_fixtures(directory: Path) -> None:
    """Write every fixture into `directory`, which must not exist."""
    directory.mkdir()
    make_table(TRAIN_ROW_COUNT, seed=0).to_csv(directory / "train.csv", index=False)
    make_table(TEST_ROW_COUNT, seed=1).to_csv(directory / "test.csv", index=False)
    train, test = read_table(directory / "train.csv"), read_table(directory / "test.csv")
    expected = {"models": {}, "cli_models": {}, "studies": {}}
    for name, (model, feature_set, target, *fit_columns) in make_cases().items():
        case = {"feature_set": feature_set, "target": target, "fit_columns": dict(*fit_columns)}
        X, y, keywords = select_fit_arguments(train, case)
        model.fit(*([X] if y is None else [X, y]), **keywords)
        tanoak.save(model, directory / f"{name}.tanoak")
        (directory / f"{name}.pickle").write_bytes(pickle.dumps(model, protocol=5))
        case["predictions"] = convert_to_lists(compute_predictions(model, select_features(test, feature_set)))
        if getattr(model, "oob_score", False):
            case["oob_outputs"] = convert_to_lists(compute_oob_outputs(model, train, test, case))
        expected["models"][name] = case
    for name, options in CLI_FIT_OPTIONS.items():
        run_cli("fit", directory / "train.csv", *options.split(), "-o", directory / f"{name}.tanoak")
        expected["cli_models"][name] = convert_to_lists(compute_cli_predictions(directory, name))
    for name in CLI_STUDY_OPTIONS:
        expected["studies"][name] = convert_to_lists(run_study(name, train, directory / f"{name}.jsonl"))
        run_cli_study(name, directory, directory / f"cli-{name}.jsonl")
    expected["versions"] = {name: import_module(name).__version__ for name in CHECKPOINT_PACKAGES}
    (directory / "expected.json").write_text(json.dumps(expected, ensure_ascii=False), encoding="utf-8")


if __name__ == "__main__":
    write_fixtures(Path(sys.argv[1]))
