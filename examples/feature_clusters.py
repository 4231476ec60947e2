"""Luo and Peng (2022): compare KM-FCM-RF with a forest of 200 C4.5 trees, over splits and training sizes."""

import argparse

import numpy as np

import tanoak
from tanoak.methods import FeatureClusterForestClassifier
from tanoak.studies import Splits, compare, sweep

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("table", help="a table whose last column holds labels")
parser.add_argument("--repeats", type=int, default=30)
parser.add_argument("--rows", type=int, default=7200, help="use a random sample of at most this many rows")
args = parser.parse_args()

table = tanoak.read_table(args.table)
# Most of KDD Cup 99's rows are duplicates, which would leak between the training and test sets.
first_indices = {}
for index, row in enumerate(zip(*(column.to_pylist() for column in table.columns), strict=True)):
    first_indices.setdefault(row, index)
table = table.take(np.random.default_rng(0).permutation(list(first_indices.values()))[: args.rows])
X, y = table.remove_column(table.num_columns - 1), table.columns[-1]

models = {
    "forest": tanoak.RandomForestClassifier(200, algorithm="c45", voting="hard"),
    "KM-FCM-RF": FeatureClusterForestClassifier.as_published(cv=None),
}
print(compare(models, X, y, cv=Splits(repeats=args.repeats)))

splits = Splits(repeats=min(3, args.repeats))
for name, model in models.items():
    print(f"\n{name}:", sweep(model, "train_size", [0.25, 0.5, 1.0], X, y, cv=splits))
