"""Generate a tiny table and a valid combination of parameters from a seed."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

import tanoak

CLASSIFIERS = tanoak.RandomForestClassifier, tanoak.ExtraTreesClassifier, tanoak.DecisionTreeClassifier
REGRESSORS = tanoak.RandomForestRegressor, tanoak.ExtraTreesRegressor, tanoak.DecisionTreeRegressor


@dataclass(frozen=True)
class Case:
    estimator_class: type
    parameters: dict
    X: np.ndarray
    y: np.ndarray
    fit_keywords: dict
    #: The training rows, followed by rows with unseen values and missing values.
    X_test: np.ndarray
    #: Converts a dense table to the format that the estimator is given.
    container: object

    @property
    def is_classification(self):
        return self.estimator_class in CLASSIFIERS

    @property
    def is_forest(self):
        return "n_estimators" in self.parameters

    def fit(self, estimator=None, **overrides):
        estimator = self.estimator_class(**self.parameters) if estimator is None else estimator
        return estimator.set_params(**overrides).fit(self.container(self.X), self.y, **self.fit_keywords)

    def predict(self, estimator, X=None):
        """Return the probabilities or the predicted numbers, with all outputs side by side."""
        X = self.container(self.X_test if X is None else X)
        outputs = estimator.predict_proba(X) if self.is_classification else estimator.predict(X)
        return np.hstack(outputs) if isinstance(outputs, list) else outputs.reshape(X.shape[0], -1)


def choose_option(rng, *options):
    return options[rng.integers(len(options))]


def make_case(seed):
    rng = np.random.default_rng(seed)
    estimator_class = (CLASSIFIERS + REGRESSORS)[seed % 6]
    is_classification = estimator_class in CLASSIFIERS
    row_count, column_count = (
        choose_option(rng, 1, 2, 3, 5, 8, 9, 17, 33, 70, 150, 400),
        choose_option(rng, 1, 2, 4, 7),
    )
    is_sparse, is_monotonic = rng.random(2) < (0.2, 0.3)
    categorical_mask = (rng.random(column_count) < 0.25) & (not is_sparse)
    table = np.column_stack([make_column(rng, row_count + 20, mask, is_sparse) for mask in categorical_mask])
    X = table[:row_count].copy()
    table[row_count:][rng.random((20, column_count)) < 0.1] = np.nan

    output_count = 1 if is_monotonic else choose_option(rng, 1, 1, 1, 2, 3)
    signal = np.nan_to_num(X) @ rng.normal(size=(column_count, output_count))
    signal = signal / (signal.std() or 1) + rng.normal(size=signal.shape)
    parameters = {"random_state": seed, "categorical_features": categorical_mask} | make_limits(rng)
    if is_classification:
        class_count = 2 if is_monotonic else choose_option(rng, 2, 2, 3, 12)
        y = np.digitize(signal, np.quantile(signal, np.sort(rng.random(class_count - 1))))
        parameters["criterion"] = choose_option(rng, "gini", "entropy")
        parameters["class_weight"] = choose_option(rng, None, None, "balanced")
    else:
        y = choose_option(rng, signal, signal.round(), signal + 1e6, signal * 1e-8)
        parameters["criterion"] = choose_option(rng, "squared_error", "absolute_error", "poisson")
        if parameters["criterion"] == "poisson":
            y = np.maximum(y, 0)
            y[0] += y.max() or 1
    if is_monotonic:
        parameters["monotonic_cst"] = rng.choice([-1, 0, 1, 1], column_count) * ~categorical_mask
    elif hasattr(estimator_class, "algorithm") and rng.random() < 0.3:
        parameters |= {"algorithm": choose_option(rng, "id3", "c45"), "max_leaf_nodes": None}

    fit_keywords = {"sample_weight": make_weights(rng, row_count)}
    if hasattr(estimator_class, "n_estimators"):
        parameters |= make_forest_parameters(rng, is_classification, output_count)
        if parameters["bootstrap"] and "sampling" not in parameters and rng.random() < 0.2:
            fit_keywords["groups"] = rng.integers(0, row_count // 2 + 1, row_count)
            parameters["max_samples"] = None
    elif "algorithm" not in parameters:
        parameters["splitter"] = choose_option(rng, "best", "random")
    container = choose_option(rng, sparse.csr_array, sparse.csc_array) if is_sparse else np.asarray
    return Case(
        estimator_class, parameters, X, y if output_count > 1 else y[:, 0], fit_keywords, table, container
    )


def make_column(rng, row_count, is_categorical, is_sparse):
    if is_categorical:
        column = rng.integers(0, choose_option(rng, 1, 2, 3, 12, 100), row_count).astype(float)
    else:
        column = rng.normal(size=row_count).round(choose_option(rng, 0, 1, 12)) * choose_option(
            rng, 0, 1, 1, 1, 1, 1, 1
        )
    column[rng.random(row_count) < choose_option(rng, 0, 0, 0.1, 0.6)] = np.nan
    # The engine stores a table in sparse form only when it is less than a sixteenth full.
    return (
        np.where(rng.random(row_count) < choose_option(rng, 0.03, 0.06, 0.1), column, 0)
        if is_sparse
        else column
    )


def make_weights(rng, row_count):
    weights = choose_option(
        rng,
        None,
        None,
        rng.integers(0, 4, row_count).astype(float),
        rng.random(row_count) * (rng.random(row_count) < 0.8),
        np.exp(rng.normal(0, 15, row_count)),
        np.exp(rng.normal(0, 40, row_count)),
    )
    if weights is not None:
        weights[0] = weights[0] or 1
    return weights


def make_limits(rng):
    options = {
        "max_depth": (1, 3),
        "min_samples_split": (3, 10),
        "min_samples_leaf": (2, 5),
        "min_weight_fraction_leaf": (0.05, 0.3),
        "max_features": (1, 0.5, None),
        "max_leaf_nodes": (2, 7, 1000),
        "min_impurity_decrease": (0.01,),
        "ccp_alpha": (1e-9, 0.01),
    }
    return {name: choose_option(rng, *values) for name, values in options.items() if rng.random() < 0.2}


def make_forest_parameters(rng, is_classification, output_count):
    parameters = {"n_estimators": choose_option(rng, 2, 5, 9), "bootstrap": bool(rng.random() < 0.65)}
    if is_classification and rng.random() < 0.15:
        parameters["class_weight"] = "balanced_subsample"
    if parameters["bootstrap"]:
        parameters["replace"] = bool(rng.random() < 0.7)
        parameters["max_samples"] = choose_option(rng, None, None, 3, 60) if parameters["replace"] else None
        if output_count == 1 and rng.random() < 0.3:
            parameters["sampling"] = (
                choose_option(rng, "stratified", "balanced") if is_classification else "stratified"
            )
    return parameters
