"""Reproduce one row of Breiman's Table 2, compare it with a forest of ID3 trees, and write predictions."""

import argparse
import math

import numpy as np

import tanoak
from tanoak.studies import Splits, compare

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("table", help="a table whose last column holds labels")
parser.add_argument("--repeats", type=int, default=100)
parser.add_argument("--test-rows", type=int, help="by default a tenth of the rows")
parser.add_argument(
    "--output", help="the output path for the rows with the ID3 forest's out-of-bag predictions"
)
args = parser.parse_args()

table = tanoak.read_table(args.table)
X, y = table.remove_column(table.num_columns - 1), table.columns[-1]
log2_features = int(math.log2(X.num_columns) + 1)
forests = {
    "1 feature": tanoak.RandomForestClassifier(max_features=1, voting="hard"),
    "log2 M + 1": tanoak.RandomForestClassifier(max_features=log2_features, voting="hard"),
    # The tutorial rounds numbers to 0.1, and draws 600 of its 1,000 rows for each tree.
    "ID3": tanoak.RandomForestClassifier(algorithm="id3", decimals=1, max_samples=0.6, voting="hard"),
    "ID3, chosen rounding": tanoak.RandomForestClassifier(algorithm="id3", max_samples=0.6, voting="hard"),
}
splits = Splits("random", repeats=args.repeats, test_size=args.test_rows or 0.1)
study = compare(forests, X, y, cv=splits, scoring="error")
print(study)

# On each split, Breiman selects whichever of the first two forests has the lower out-of-bag error.
best_indices = study.runs.scores["oob_error"][:2].argmin(axis=0)
print(f"\nTest error with out-of-bag selection: {np.choose(best_indices, study.runs.values[:2]).mean():.2%}")

if args.output:
    forest = forests["ID3"].set_params(oob_score=True, random_state=0).fit(X, y)
    predictions = forest.classes_[forest.oob_decision_function_.argmax(axis=1)]
    tanoak.write_table(args.output, table.append_column("prediction", [predictions.tolist()]))
