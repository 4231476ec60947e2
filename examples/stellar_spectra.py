"""Yuan (2021): tune a forest on a 4 x 4 grid, then run it and the default 100 times on one split."""

import argparse

import numpy as np
from sklearn.model_selection import train_test_split

import tanoak
from tanoak.features import SpectrumNormalizer
from tanoak.studies import compare, tune

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("table", help="one spectrum per row, with its spectral type in the last column")
parser.add_argument("--repeats", type=int, default=100)
parser.add_argument("--train-rows", type=int, default=159)
parser.add_argument("--normalize", choices=["median", "continuum", "none"], default="median")
args = parser.parse_args()

table = tanoak.read_table(args.table)
flux, y = table.remove_column(table.num_columns - 1), np.array(table.columns[-1])
# The paper's spectra have 481 values. Normalization is per row, so it can precede the split without leakage.
# The paper's z-score is omitted, because rescaling a column changes no tree.
normalizer = SpectrumNormalizer(args.normalize, bin_size=max(1, round(flux.num_columns / 481)))
X = normalizer.fit_transform(flux)
X, X_test, y, y_test = train_test_split(X, y, train_size=args.train_rows, stratify=y, random_state=0)

# Tuning does not use the test rows, so the test score of the best parameters is unbiased.
grid = {"n_estimators": [50, 100, 1000, 1500], "max_features": [None, 8, "log2", "sqrt"]}
tuning = tune(tanoak.RandomForestClassifier(), grid, X, y, cv="oob", refit=False)
print(tuning, end="\n\n")

forests = {
    "default: 50, 8": tanoak.RandomForestClassifier(50, max_features=8),
    "paper's best: 1500, sqrt": tanoak.RandomForestClassifier(1500, max_features="sqrt"),
    "tuned": tanoak.RandomForestClassifier(**tuning.best_params),
}
study = compare(forests, X, y, test=(X_test, y_test), seeds=args.repeats)
print(study)

print("\nMicro precision, recall and F-score all equal the accuracy. Macro averages:")
for metric in "precision", "recall", "f_score":
    print(f"  {metric}", study.runs.mean(metric).round(4))
