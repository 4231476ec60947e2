"""The NumPy-style descriptions of parameters and attributes, shared by all trees and forests."""

import dataclasses
import inspect
import re

_PARAMETERS = """
n_estimators : int
    The number of trees.
criterion : str
    The impurity measure: 'gini', 'entropy' or 'log_loss' for classification; 'squared_error',
    'absolute_error' or 'poisson' for regression. ID3 and C4.5 always use entropy.
algorithm : {'cart', 'id3', 'c45'}
    Binary splits (Breiman and others, 1984); one branch per value (Quinlan, 1986); or one branch per
    category and thresholds on numeric features, selected by gain ratio (Quinlan, 1993).
decimals : int or None
    For ID3, round numeric features to this many decimals before each value gets a branch. None
    chooses a step for each feature with more than 20 distinct values, and stores it in `rounding_steps_`.
splitter : {'best', 'random'}
    Evaluate every split of a feature, or one random split (Geurts and others, 2006).
voting : {'soft', 'hard'}
    Average the class probabilities of the trees, or give each tree one vote.
max_features : int, float, {'sqrt', 'log2'} or None
    The number or fraction of features drawn at each node. Features that are constant in the node do
    not count.
max_depth : int or None
    The maximum number of splits between the root and a leaf.
min_samples_split : int or float
    The minimum number or fraction of distinct samples in a node that is split.
min_samples_leaf : int or float
    The minimum number or fraction of distinct samples in a leaf.
min_weight_fraction_leaf : float
    The minimum fraction of the total sample weight in a leaf.
max_leaf_nodes : int or None
    The maximum number of leaves per tree. The splits with the highest gain are kept.
min_impurity_decrease : float
    The minimum decrease in the tree's weighted impurity that a split must achieve.
ccp_alpha : float
    The complexity parameter of minimal cost-complexity pruning: a subtree is pruned if it decreases
    impurity by no more than this per additional leaf.
pruning_confidence : float or None
    For C4.5, the confidence factor of error-based pruning. Quinlan uses 0.25; lower values prune more.
monotonic_cst : array-like of shape (n_features,), dict or None
    1 if the prediction (or the probability of the second class) must be non-decreasing in a feature,
    -1 if it must be non-increasing, and 0 for no constraint. A dict maps column names to these values.
categorical_features : list of str, list of int, boolean mask, 'from_dtype' or None
    Numeric columns to treat as categorical. String and categorical columns always are.
class_weight : dict, list of dict, 'balanced' or None
    Weights by class label, which multiply the sample weights. Forests also accept
    'balanced_subsample', which balances the sample of each tree.
bootstrap : bool
    Whether each tree is fitted on a random sample of the rows instead of on all of them.
max_samples : int, float or None
    The number or fraction of rows (or groups) drawn for each tree. None means the number of rows, or
    63.2% of it with `replace=False`.
sampling : {'uniform', 'stratified', 'balanced'}
    Draw from all rows uniformly; from each class (or decile of a regression target) in proportion to
    its size; or equally from each class (Chen, Liaw and Breiman, 2004).
replace : bool
    Whether rows are drawn with replacement.
oob_score : bool, str or callable
    Whether to compute the out-of-bag score: accuracy or R squared; the scikit-learn scorer of this name,
    such as 'roc_auc'; or this function of `(y_true, y_pred)`, which receives labels as indices into
    `classes_`.
calibrate : bool
    Whether to calibrate `predict_proba` on the out-of-bag probabilities. It needs `bootstrap=True`, and
    changes neither the trees nor `predict`.
warm_start : bool
    Whether `fit` keeps the fitted trees and adds more until there are `n_estimators`.
random_state : int, RandomState, Generator or None
    The seed. It gives the same trees for any `n_jobs`.
n_jobs : int or None
    The number of threads. None means all available cores.
device : {'cpu', 'cuda'}
    The device for fitting and prediction. 'cuda' needs an NVIDIA GPU and the gpu extra.
verbose : int
    1 reports progress on standard error after every 10% of the trees, and 2 after every tree.
"""

_COMMON_ATTRIBUTES = """
n_features_in_ : int
    The number of features seen during `fit`.
feature_names_in_ : ndarray of shape (n_features,)
    The column names seen during `fit`. Defined only if they were strings.
n_outputs_ : int
    The number of outputs.
feature_importances_ : ndarray of shape (n_features,)
    The mean decrease in impurity of each feature, normalized to sum to 1."""

#: Further attributes, by a parameter that only the classes with these attributes have.
_ATTRIBUTES_BY_PARAMETER = {
    "decimals": """
rounding_steps_ : ndarray of shape (n_features,)
    For ID3, the step to whose multiples each feature was rounded; 0 if it was not.""",
    "class_weight": """
classes_ : ndarray of shape (n_classes,), or a list of n_outputs such arrays
    The sorted class labels.""",
    "bootstrap": """
estimators_ : list of DecisionTreeClassifier or DecisionTreeRegressor
    The trees, built on first access.
oob_score_ : float
    The out-of-bag score, if `oob_score` is set. The prediction for each training row is in
    `oob_decision_function_` or `oob_prediction_`, and is NaN if the row was never out of bag.""",
    "calibrate": """
calibrators_ : tuple of Calibrator
    The `exponent` and `offset` for each output, if `calibrate` is set. Each row of
    `oob_decision_function_` is then calibrated on other rows; `oob_uncalibrated_proba_` is its input.""",
    "splitter": """
tree_ : TreeArrays
    The nodes, as read-only arrays with scikit-learn's names.""",
}


def document_parameters[Class: type](cls: Class) -> Class:
    """Append Parameters and Attributes sections to the docstring of the dataclass `cls`."""
    defaults = {field.name: field.default for field in dataclasses.fields(cls)}
    parameters = "".join(
        f"\n{name} : {type_text}, default={defaults[name]!r}{description}"
        for name, type_text, description in re.findall(r"\n(\w+) : (.*)((?:\n .*)+)", _PARAMETERS)
        if name in defaults
    )
    attributes = "".join(text for name, text in _ATTRIBUTES_BY_PARAMETER.items() if name in defaults)
    cls.__doc__ = (
        f"{inspect.cleandoc(cls.__doc__ or '')}\n\nParameters\n----------{parameters}"
        f"\n\nAttributes\n----------{_COMMON_ATTRIBUTES}{attributes}"
    )
    return cls
