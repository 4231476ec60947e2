"""Cai and Shen (2016): predict coal consumption with a forest and a tree; sweep and eliminate features."""

import argparse

from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

import tanoak
from tanoak.analysis import permutation_importance
from tanoak.features import OnNumbers, SpikeFilter
from tanoak.methods import EliminationForestRegressor
from tanoak.studies import Splits, compare, sweep

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("table", help="a table in time order whose last column is the target")
parser.add_argument("--repeats", type=int, default=10)
args = parser.parse_args()

table = tanoak.read_table(args.table)
X_raw, y = table.remove_column(table.num_columns - 1), table.columns[-1]
# The filter needs consecutive rows, so it runs before the splits. It uses neither the target nor later rows.
X = SpikeFilter().fit(X_raw[: len(y) // 2]).transform(X_raw)


def add_imputer(model):
    """Impute missing values with the column mean first, as the paper does."""
    return make_pipeline(OnNumbers(SimpleImputer(keep_empty_features=True)), model)


forest = tanoak.RandomForestRegressor(min_samples_leaf=5, max_features=1 / 3)
models = {
    "forest": add_imputer(forest),
    "tree": add_imputer(tanoak.DecisionTreeRegressor(min_samples_leaf=2)),
}
for kind in "random", "forward":
    print(compare(models, X, y, cv=Splits(kind, repeats=args.repeats), scoring="mape"), end="\n\n")

n_train = round(0.8 * len(y))
sweeps = {
    "randomforestregressor__n_estimators": [100, 150, 200, 250, 300],
    "randomforestregressor__min_samples_leaf": [1, 5, 10, 20],
    "train_size": [*(size for size in (500, 1000, 2000, 5000, 10_000) if size < n_train), 1.0],
}
splits = Splits("random", repeats=min(3, args.repeats))
for parameter, values in sweeps.items():
    print(sweep(models["forest"], parameter, values, X, y, cv=splits, scoring="mape"), end="\n\n")

# Elimination fits one forest per feature, so it runs on a single split.
models["feature elimination"] = add_imputer(EliminationForestRegressor.as_published(cv=None))
print(compare(models, X, y, cv=Splits("forward", repeats=1), scoring="mape"), end="\n\n")

print(permutation_importance(forest.set_params(random_state=0).fit(X, y), X, y))
