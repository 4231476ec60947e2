"""Find the features whose effect on the target differs among the categories of a categorical feature.

An order by mean target cannot express such an *interaction*, so each one gets a projection of its own. The
screen runs once per table and chooses only the *partner* feature and the target statistic. Each tree
estimates the order from its in-bag rows; see `statistics.estimate_slopes`.

A feature's *levels* are its categories, or a few intervals of its ranks. A *cell* is a category and a level
of the partner. Without an interaction, the additive model's residuals are uncorrelated within a cell.
"""

import itertools
import math
from collections import defaultdict

import numpy as np

from tanoak._engine.data.dataset import Columns, Targets, TrainingSet
from tanoak._engine.data.ranking import unpack_ranks
from tanoak._jit.decorators import jit_function, jit_inline, jit_kernel
from tanoak._jit.intrinsics import read_unaligned
from tanoak._jit.struct import Struct
from tanoak._utils.arrays import Array, Floats, Int32s

#: A tree can afford to isolate each of fewer categories, whatever their order.
MIN_CATEGORIES = 6
#: A feature with fewer screened rows per level is neither screened nor a partner.
MIN_ROWS_PER_LEVEL = 4
#: An interaction must explain this fraction of the target's variance to repay the time of a projection.
#: With few categories a tree learns most of it in any order, so the bound rises in inverse proportion.
MIN_VARIANCE_FRACTION, MIN_VARIANCE_TIMES_CATEGORIES = 0.01, 0.4
MAX_PARTNERS = 2
MAX_SCREENED_ROWS = 2**13
#: The most frequent classes, or the outputs of highest variance, are screened one at a time.
MAX_SCREENED_STATISTICS = 3
#: Growth takes time in proportion to the rows and the square root of the feature count. So does the screen,
#: with this many tests of every row per unit of that root.
TESTS_PER_ROOT_FEATURE = 48
#: With fewer combinations of feature values, equal rows occur by chance and are separate observations.
MIN_COMBINATIONS_PER_ROW = 16
#: Rows are compared by the target and by the features that have the most distinct values.
_HASHED_FEATURES, _HASH_FACTOR = 8, 0x9E3779B1
_NUMERIC_LEVELS = 4
#: Nominal, for all tests together. It is low because few cells give heavier tails than the normal ones.
_SIGNIFICANCE_LEVEL = 1e-4
_BACKFITTING_SWEEPS = 3
#: A main effect with a lower F statistic is left in the residuals.
_MIN_F_STATISTIC = 1.5
#: A level's record has the sums of the residuals to the powers 0, 1, 2 and 4.
_RECORD_SIZE = 4


class InteractionScreen(Struct):
    """The screened rows, with the residuals of one target statistic."""

    columns: Columns
    rows: Int32s
    residuals: Floats
    #: Per screened row, its level of the feature that was loaded last.
    levels: Int32s
    #: Per level. All zero between uses.
    records: Floats
    #: The rows and their centered residuals in order of category, and each category's end in that order.
    sorted_rows: Int32s
    sorted_residuals: Floats
    category_end: Int32s


def count_levels(n_categories: Int32s) -> Int32s:
    """Return each feature's number of levels, including one for a missing value."""
    return np.where(n_categories > 0, n_categories + 1, _NUMERIC_LEVELS + 1).astype(np.int32)


@jit_function
def load_levels(columns: Columns, feature: int, rows: Int32s, n_rows: int, levels: Int32s) -> int:
    """Fill `levels` for the first `n_rows` of `rows`, and return the feature's number of levels."""
    column, width = columns.ranks_by_column[columns.column_start[feature] :], columns.rank_bytes[feature]
    n_levels, scale, mask = columns.n_categories[feature], 1 << 32, (1 << min(31, 8 * width)) - 1
    if not n_levels:
        # A missing value has the rank `n_values`. Rounding the scale up gives it the last level.
        n_values = max(1, columns.value_offsets[feature + 1] - columns.value_offsets[feature])
        n_levels, scale = _NUMERIC_LEVELS, -(-(_NUMERIC_LEVELS << 32) // n_values)
    for i in range(n_rows):
        levels[i] = (read_unaligned(np.int32, column, rows[i] * width) & mask) * scale >> 32
    return int(n_levels + 1)


def find_interactions(training: TrainingSet, observed_counts: Int32s, is_one_hot: bool) -> Int32s:
    """Return rows of (feature, partner, target statistic), sorted by feature.

    `observed_counts` has each feature's number of categories with training rows, and 0 for a number.
    """
    columns, n_rows = training.columns, min(training.columns.n_rows, MAX_SCREENED_ROWS)
    is_usable = (training.distinct_counts > 1) & (observed_counts * MIN_ROWS_PER_LEVEL <= n_rows)
    partners = np.flatnonzero(is_usable).astype(np.int32)
    features = partners[observed_counts[partners] >= MIN_CATEGORIES]
    if not len(features) or len(partners) < 2:
        return np.empty((0, 3), np.int32)
    screen = _allocate_screen(columns, _select_rows(training, n_rows))
    targets = _select_targets(training.targets, screen.rows, is_one_hot)
    max_tests = TESTS_PER_ROOT_FEATURE * math.sqrt(len(partners)) * columns.n_rows / n_rows
    n_partners = min(max(2, int(max_tests / (len(features) * max(1, len(targets))))), len(partners))
    n_tests = max(1, len(targets)) * len(features) * n_partners
    min_z_score = math.sqrt(2 * math.log(n_tests / _SIGNIFICANCE_LEVEL))
    variances: defaultdict[tuple[int, int], dict[int, float]] = defaultdict(dict)
    for statistic, target in targets.items():
        screen.residuals[:] = target
        main_effects = np.zeros(len(partners))
        _subtract_main_effects(screen, partners, main_effects)
        # A feature whose slope varies usually has a mean slope too.
        tested = partners[np.argsort(-main_effects, kind="stable")[:n_partners]]
        fractions = np.zeros((len(features), n_partners))
        _test_pairs(screen, features, tested, min_z_score, fractions)
        for row, column in np.argwhere(fractions).tolist():
            variances[features[row], tested[column]][statistic] = fractions[row, column]
    return _select_interactions(variances, observed_counts)


def _select_interactions(
    variances: dict[tuple[int, int], dict[int, float]], observed_counts: Int32s
) -> Int32s:
    """Keep each feature's strongest partners, given the variances by (feature, partner) and statistic."""
    interactions = []
    for feature, pairs in itertools.groupby(sorted(variances), key=lambda pair: pair[0]):
        min_variance = max(MIN_VARIANCE_FRACTION, MIN_VARIANCE_TIMES_CATEGORIES / observed_counts[feature])
        totals = {pair: sum(variances[pair].values()) for pair in pairs}
        for pair in sorted(totals, key=totals.__getitem__, reverse=True)[:MAX_PARTNERS]:
            if totals[pair] >= min_variance:
                interactions.append((*pair, max(variances[pair], key=variances[pair].__getitem__)))
    return np.array(interactions, np.int32).reshape(-1, 3)


def _select_rows(training: TrainingSet, n_rows: int) -> Int32s:
    """Return up to `n_rows` rows, without repeated ones, whose residuals agree in every cell."""
    columns, counts = training.columns, training.distinct_counts
    # One row per interval of the target order. A hashed offset avoids aliasing with periodic data.
    edges = np.arange(n_rows + 1) * columns.n_rows // n_rows
    offsets = (np.arange(n_rows) ** 2 * _HASH_FACTOR >> 16) % np.diff(edges)
    rows: Int32s = (edges[:-1] + offsets).astype(np.int32)
    features = np.argsort(-counts, kind="stable")[:_HASHED_FEATURES].tolist()
    if math.prod(counts[features].tolist()) < MIN_COMBINATIONS_PER_ROW * n_rows:
        return rows
    hashes = training.targets.group[rows].astype(np.int64)
    for feature in features:
        column = columns.ranks_by_column[columns.column_start[feature] :]
        ranks = unpack_ranks(column, int(columns.rank_bytes[feature]), columns.n_rows)
        hashes = hashes * _HASH_FACTOR + ranks[rows]
    return rows[np.sort(np.unique(hashes, return_index=True)[1])]


def _allocate_screen(columns: Columns, rows: Int32s) -> InteractionScreen:
    n_rows, n_levels = len(rows), int(count_levels(columns.n_categories).max())
    return InteractionScreen(
        columns=columns,
        rows=rows,
        residuals=np.empty(n_rows),
        levels=np.empty(n_rows, np.int32),
        records=np.zeros(_RECORD_SIZE * n_levels),
        sorted_rows=np.empty(n_rows, np.int32),
        sorted_residuals=np.empty(n_rows),
        category_end=np.empty(n_levels, np.int32),
    )


def _select_targets(targets: Targets, rows: Int32s, is_one_hot: bool) -> dict[int, Array]:
    """Return the statistics of highest variance at `rows`, centered and scaled to a total variance of 1."""
    values = targets.values.reshape(-1, targets.n_outputs)[rows]
    if is_one_hot:
        counts = np.bincount(values.astype(np.intp).ravel())
        variances = counts * (len(rows) - counts) / len(rows) ** 2
    else:
        # Shifted and scaled into [-1, 1], so that the squares neither overflow nor cancel.
        values = values / 2 - values[len(rows) // 2] / 2
        values /= max(np.abs(values).max(), 1e-308)
        variances = values.var(axis=0)
    result = {}
    for statistic in np.argsort(-variances, kind="stable")[:MAX_SCREENED_STATISTICS].tolist():
        if variances[statistic] > 0:
            target = (values == statistic).any(axis=1) if is_one_hot else values[:, statistic]
            result[statistic] = (target - target.mean()) / math.sqrt(variances.sum())
    return result


@jit_kernel
def _subtract_main_effects(screen: InteractionScreen, features: Int32s, main_effects: Floats) -> None:
    """Backfit an additive model, and add to `main_effects` the sum of squares that each feature explains."""
    levels, records, residuals, n_rows = screen.levels, screen.records, screen.residuals, len(screen.rows)
    for sweep in range(_BACKFITTING_SWEEPS):
        for index in range(len(features)):
            if sweep and not main_effects[index]:
                continue
            n_levels = load_levels(screen.columns, features[index], screen.rows, n_rows, levels)
            total = between = degrees = 0.0
            for i in range(n_rows):
                records[2 * levels[i]] += 1
                records[2 * levels[i] + 1] += residuals[i]
                total += residuals[i] * residuals[i]
            for level in range(n_levels):
                mean = records[2 * level + 1] / max(1.0, records[2 * level])
                between, degrees = between + mean * records[2 * level + 1], degrees + (records[2 * level] > 0)
                records[2 * level + 1] = mean
            # Fitting every noise feature of a wide table would leave no residual.
            if sweep or between * n_rows > _MIN_F_STATISTIC * degrees * total:
                main_effects[index] += max(0.0, between - degrees * total / n_rows)
                for i in range(n_rows):
                    residuals[i] -= records[2 * levels[i] + 1]
            for entry in range(2 * n_levels):
                records[entry] = 0.0


@jit_kernel
def _test_pairs(
    screen: InteractionScreen, features: Int32s, partners: Int32s, min_z_score: float, fractions: Floats
) -> None:
    """Fill `fractions` with each significant interaction's variance, by feature and partner."""
    for row in range(len(features)):
        n_categories = _sort_by_category(screen, features[row])
        for column in range(len(partners)):
            if partners[column] != features[row]:
                fractions[row, column] = _test_pair(screen, n_categories, partners[column], min_z_score)


@jit_inline
def _sort_by_category(screen: InteractionScreen, feature: int) -> int:
    """Fill `sorted_rows`, `sorted_residuals` and `category_end`, and return the number of categories."""
    categories, records, ends, n_rows = screen.levels, screen.records, screen.category_end, len(screen.rows)
    n_categories, start = load_levels(screen.columns, feature, screen.rows, n_rows, categories), 0
    for i in range(n_rows):
        records[2 * categories[i]] += 1
        records[2 * categories[i] + 1] += screen.residuals[i]
    for category in range(n_categories):
        ends[category], start = start, start + int(records[2 * category])
    for i in range(n_rows):
        category, index = categories[i], ends[categories[i]]
        screen.sorted_rows[index], ends[category] = screen.rows[i], index + 1
        screen.sorted_residuals[index] = (
            screen.residuals[i] - records[2 * category + 1] / records[2 * category]
        )
    for entry in range(2 * n_categories):
        records[entry] = 0.0
    return n_categories


@jit_function
def _test_pair(screen: InteractionScreen, n_categories: int, partner: int, min_z_score: float) -> float:
    """Return the covariance of two residuals of one cell, or 0 if it is not significant.

    The null variance is the larger of two. That of random signs holds if the cells have unequal variances,
    and that of permutations within a category holds for outliers and rare classes.
    """
    levels, records = screen.levels, screen.records
    n_levels = load_levels(screen.columns, partner, screen.sorted_rows, len(screen.rows), levels)
    products, sign_variance, permutation_variance, degrees, start = 0.0, 0.0, 0.0, 0.0, 0
    for category in range(n_categories):
        stop = screen.category_end[category]
        squares = fourth_powers = category_degrees = pair_weight = 0.0
        for i in range(start, stop):
            record, residual = records[_RECORD_SIZE * levels[i] :], screen.sorted_residuals[i]
            record[0] += 1
            record[1] += residual
            record[2] += residual * residual
            record[3] += (residual * residual) * (residual * residual)
        n_rows = stop - start
        for index in range(min(n_levels, n_rows)):
            record = records[_RECORD_SIZE * (index if n_levels <= n_rows else levels[start + index]) :]
            inverse = 1 / max(1.0, record[0])
            products += (record[1] * record[1] - record[2]) * inverse
            sign_variance += 2 * (record[2] * record[2] - record[3]) * inverse * inverse
            category_degrees, pair_weight = (
                category_degrees + max(0.0, record[0] - 1),
                pair_weight + 1 - inverse,
            )
            squares, fourth_powers = squares + record[2], fourth_powers + record[3]
            record[0] = record[1] = record[2] = record[3] = 0.0
        n_pairs = max(1, n_rows * (n_rows - 1))
        # Centering makes two residuals of a category covary by -variance / n_rows.
        products += category_degrees * squares / n_pairs
        permutation_variance += 2 * pair_weight * (squares * squares - fourth_powers) / n_pairs
        degrees, start = degrees + category_degrees, stop
    standard_error = math.sqrt(max(sign_variance, permutation_variance))
    return products / degrees if products > min_z_score * standard_error > 0 else 0.0
