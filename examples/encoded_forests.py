"""Wu, Ding and Jing: compare a random forest with PCA-RF and EN-RF, on 100 random 80/20 splits."""

import argparse

import tanoak
from tanoak.methods import AutoencoderForestClassifier, PCAForestClassifier
from tanoak.studies import Splits, compare, tune

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("table", help="a table whose last column holds labels")
parser.add_argument("--repeats", type=int, default=100)
parser.add_argument("--folds", type=int, default=5, help="folds for tuning max_features; 0 uses sqrt")
args = parser.parse_args()

table = tanoak.read_table(args.table)
X, y = table.remove_column(table.num_columns - 1), table.columns[-1]
forest = tanoak.RandomForestClassifier()
models = {
    "forest": forest,
    "PCA-RF": PCAForestClassifier.as_published(forest=forest, cv=None),
    "EN-RF": AutoencoderForestClassifier.as_published(forest=forest, cv=None),
}

# Selecting among three values on all rows adds a small optimistic bias, equally for each method.
for name, model in models.items() if args.folds else ():
    parameter = "max_features" if model is forest else "forest__max_features"
    tuning = tune(model, {parameter: [1, "sqrt", 0.5]}, X, y, cv=args.folds)
    print(f"{name}: {tuning.best_params}")
    models[name] = tuning.best_estimator.set_params(random_state=None)

print(compare(models, X, y, cv=Splits("random", repeats=args.repeats), scoring="error"))
