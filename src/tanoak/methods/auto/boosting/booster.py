"""Boost trees in *rounds*, each of which orders the categories anew, and convert them to a `Forest`."""

import math
from dataclasses import replace

import numpy as np

from tanoak._model.forest import IN_SET, LEAF, MISSING_LEFT, Criterion, Forest, Tree, count_set_words
from tanoak._utils.arrays import Array, Floats
from tanoak.methods.auto.boosting.binning import BinnedTable, CategoryEncoder
from tanoak.methods.auto.boosting.kernel import grow_boosted_tree
from tanoak.methods.auto.boosting.state import BoostingParams, BoostingRows, allocate_workspace

TREES_PER_ROUND = 8
#: The learning rate rises with each round. A noisy target stops early, at a low rate, and a complex one
#: reaches the rate that it needs to converge.
_INITIAL_LEARNING_RATE, _LEARNING_RATE_STEP, _MAX_LEARNING_RATE = 0.072, 0.012, 0.3
#: The splits for many classes are scored on this many random directions (Iosipoi and Vakhrushev 2022).
_MAX_SKETCH_SIZE = 3
#: Leaf values are rounded to this many significant bits, so that they compress.
_VALUE_BITS = 12
_MIN_PROBABILITY = 1e-9
#: Bounds a held-out outlier, whose square must fit in single precision.
_MAX_SCALED_TARGET = 1e6


def resolve_boosting_params(n_rows: int, n_features: int, max_depth: int) -> BoostingParams:
    """Return the hyperparameters for a table of this shape."""
    max_features = min(n_features, max(2, round(0.4 * min(n_features, 6 * math.sqrt(n_features)))))
    max_bins = 32 if n_rows < 1500 else 64 if n_rows < 6000 else 128
    return BoostingParams(max_depth=max_depth, max_features=max_features, max_bins=max_bins)


class Booster:
    """Minimizes the squared error, or the log loss of a `Member` with the logistic link.

    `targets` has the shape (n_rows, n_outputs). The rows whose indices are not in `train` are held out.
    """

    def __init__(
        self,
        table: BinnedTable,
        targets: Floats,
        weights: Floats | None,
        train: Array,
        is_classification: bool,
        params: BoostingParams,
        seed: int,
    ) -> None:
        self._table, self._is_classification = table, is_classification
        self._rng = np.random.default_rng(seed)
        weights = np.ones(len(targets)) if weights is None else weights / weights[train].mean()
        self._held_out = np.delete(np.arange(len(targets)), train)
        self._held_out_weights = weights[self._held_out]
        weights[self._held_out] = 0
        self._weights, mean = weights.astype(np.float32), weights @ targets / weights.sum()
        n_rows, n_outputs = targets.shape
        self._margins = np.zeros((n_outputs, n_rows), np.float32)
        if is_classification:
            mean = mean.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
            self._intercept, self._scale = np.log(mean / (1 - mean) if n_outputs == 1 else mean), 1.0
            self._margins += self._intercept[:, None]
        else:
            # The kernel works in single precision.
            self._intercept, self._scale = mean, float(np.abs(targets[train] - mean).max()) or 1.0
            targets = ((targets - mean) / self._scale).clip(-_MAX_SCALED_TARGET, _MAX_SCALED_TARGET)
        self._targets = np.ascontiguousarray(targets.T, np.float32)
        self._encoders = {
            feature: CategoryEncoder(categories, table.category_counts[feature], weights)
            for feature, categories in table.categories.items()
        }
        positions = np.full(len(table.codes), -1, np.int32)
        positions[list(self._encoders)] = range(len(self._encoders))
        self._rows = BoostingRows(
            n_rows=n_rows,
            n_outputs=n_outputs,
            numeric_codes=table.codes,
            category_codes=np.zeros((len(self._encoders), n_rows), np.uint16),
            category_positions=positions,
            code_counts=table.code_counts.copy(),
            weights=weights,
            margins=self._margins,
            gradients=np.zeros_like(self._margins),
            hessians=np.zeros_like(self._margins) + self._weights,
            sketch=np.zeros((min(max(1, n_outputs - 1), _MAX_SKETCH_SIZE), n_rows, 2)),
        )
        self._workspace = allocate_workspace(params, self._rows)
        self._trees: list[Tree] = []

    def grow_round(self) -> None:
        """Add `TREES_PER_ROUND` trees."""
        round_index = len(self._trees) // TREES_PER_ROUND
        learning_rate = min(_INITIAL_LEARNING_RATE + _LEARNING_RATE_STEP * round_index, _MAX_LEARNING_RATE)
        for index, seed in enumerate(self._rng.integers(2**62, size=TREES_PER_ROUND).tolist()):
            directions = self._update_gradients()
            if index == 0:
                category_codes = self._encode_categories(directions)
            n_leaves = grow_boosted_tree(self._workspace, learning_rate, seed)
            self._trees.append(self._extract_tree(n_leaves, category_codes))

    def compute_held_out_loss(self) -> float:
        """Return the weighted sum of the held-out rows' log losses or squared errors."""
        outputs, targets = (
            self._apply_link(self._margins[:, self._held_out]),
            self._targets[:, self._held_out],
        )
        if not self._is_classification:
            losses = np.square(outputs[0] - targets[0])
        elif len(outputs) == 1:
            losses = -np.log(1 - abs(outputs[0] - targets[0]) + _MIN_PROBABILITY)
        else:
            losses = -np.log((outputs * targets).sum(axis=0) + _MIN_PROBABILITY)
        return float(self._held_out_weights @ losses)

    def build_forest(self, round_count: int) -> Forest:
        """Return a forest whose mean is the margin after `round_count` rounds."""
        trees = self._trees[: round_count * TREES_PER_ROUND]
        forest = Forest.from_trees(trees, self._table.category_counts, (), Criterion.SQUARED_ERROR)
        mantissas, exponents = np.frexp(forest.arrays.values * (self._scale * len(trees)))
        values = np.ldexp(np.rint(mantissas * 2**_VALUE_BITS), exponents - _VALUE_BITS)
        values[: len(trees[0].values)] += self._intercept * len(trees)
        return replace(forest, arrays=forest.arrays._replace(values=values))

    def _apply_link(self, margins: Array) -> Array:
        if not self._is_classification:
            return margins
        # SciPy's `expit` and `softmax` are not vectorized in single precision.
        if len(margins) == 1:
            return np.asarray(0.5 + 0.5 * np.tanh(margins / 2))
        powers = np.exp(margins - margins.max(axis=0))
        return np.asarray(powers / powers.sum(axis=0))

    def _update_gradients(self) -> Array:
        """Fill the gradients, the Hessians and the sketch, and return the sketch's directions."""
        rows, outputs = self._rows, self._apply_link(self._margins)
        np.multiply(self._targets - outputs, self._weights, out=rows.gradients)
        if self._is_classification:
            np.multiply(outputs * (1 - outputs), self._weights, out=rows.hessians)
        if rows.n_outputs == 1:
            rows.sketch[:, :, 0], rows.sketch[:, :, 1] = rows.gradients, rows.hessians
            return np.ones((1, 1), np.float32)
        directions = self._rng.standard_normal((len(rows.sketch), rows.n_outputs), np.float32)
        directions -= directions.mean(axis=1, keepdims=True)
        directions /= directions.std(axis=1, keepdims=True)
        rows.sketch[:, :, 0] = directions @ rows.gradients
        curvatures = directions**2 @ outputs - (directions @ outputs) ** 2
        rows.sketch[:, :, 1] = np.maximum(curvatures, 0) * self._weights
        return directions

    def _encode_categories(self, directions: Array) -> dict[int, Array]:
        """Rewrite the rows' codes of each categorical feature, and return its categories' codes.

        The order by gradient finds main effects, and the order by target finds interactions and the effects
        of rare categories. Each is used for half of the features.
        """
        rows, category_codes = self._rows, {}
        targets = directions @ self._targets if self._encoders else self._targets
        for position, (feature, encoder) in enumerate(self._encoders.items()):
            direction = position % len(directions)
            category_codes[feature], rows.category_codes[position] = (
                encoder.encode_by_gradient(rows.sketch[direction, :, 0])
                if self._rng.random() < 0.5
                else encoder.encode_by_target(targets[direction], self._rng)
            )
            rows.code_counts[feature] = (
                max(category_codes[feature].max(), rows.category_codes[position].max()) + 1
            )
        return category_codes

    def _extract_tree(self, n_leaves: int, category_codes: dict[int, Array]) -> Tree:
        """Copy the kernel's tree, with thresholds and sets of categories in place of codes."""
        nodes, n_nodes, n_outputs = self._workspace.nodes, 2 * n_leaves - 1, self._rows.n_outputs
        features, codes, flags = (
            nodes.feature[:n_nodes].copy(),
            nodes.threshold[:n_nodes],
            nodes.flags[:n_nodes].astype(np.uint8),
        )
        is_split = features != LEAF
        is_set = is_split & (self._rows.category_positions[features] >= 0)
        thresholds = np.where(is_split, self._table.thresholds[features, codes * ~is_set], 0)
        sets, n_words = [np.empty(0, np.uint64)], 0
        # The nodes of a level share one set.
        for feature, code in sorted(set(zip(features[is_set].tolist(), codes[is_set].tolist(), strict=True))):
            goes_left, mask = category_codes[feature] <= code, (features == feature) & (codes == code)
            thresholds[mask], flags[mask] = n_words, IN_SET | MISSING_LEFT * goes_left[-1]
            bits = np.zeros(64 * count_set_words(len(goes_left) - 1), bool)
            bits[: len(goes_left) - 1] = goes_left[:-1]
            sets.append(np.packbits(bits, bitorder="little").view("<u8"))
            n_words += len(sets[-1])
        return Tree(
            feature=features,
            child=nodes.child[:n_nodes].copy(),
            threshold=thresholds,
            flags=flags,
            weight=nodes.weight[:n_nodes].copy(),
            n_rows=nodes.n_rows[:n_nodes].copy(),
            value_row=nodes.value_row[:n_nodes].copy(),
            values=nodes.values[: n_leaves * n_outputs].reshape(n_leaves, n_outputs).copy(),
            impurity=np.zeros(n_leaves),
            sets=np.concatenate(sets),
        )
