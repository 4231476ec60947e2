"""Train/test splitters: random, stratified, grouped and forward in time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple, Self, get_args

import numpy as np
from numpy.typing import ArrayLike

from tanoak._utils.arrays import Array, Bools, Floats
from tanoak._utils.param_validation import (
    NONE,
    POSITIVE_INTEGER,
    Constraint,
    Constraints,
    allow_integers,
    allow_options,
    is_integer,
    validate_parameters,
)
from tanoak._utils.typing import TableLike

if TYPE_CHECKING:
    from sklearn.model_selection import BaseCrossValidator

SplitKind = Literal["auto", "random", "stratified", "grouped", "forward"]
#: A scikit-learn splitter, or pairs of train and test indices.
type CustomCV = BaseCrossValidator | Iterable[tuple[ArrayLike, ArrayLike]]

COUNT_OR_FRACTION = POSITIVE_INTEGER | Constraint(
    lambda value: isinstance(value, float | np.floating) and 0 < float(value) <= 1, "a float in (0, 1]"
)
_DEFAULT_REPEATS = 10
_DEFAULT_TEST_SIZE = 0.2
_TARGET_BIN_COUNT = 10
_MIN_ROWS_FOR_LATEST_SPLIT = 20


@dataclass(frozen=True)
class Splits:
    """A specification of repeated train/test splits or cross-validation folds, for the `cv` of a study.

    Parameters
    ----------
    kind : {"auto", "random", "stratified", "grouped", "forward"}, default="auto"
        "stratified" preserves the proportion of each class, or of each decile of a numeric target.
        "grouped" keeps each of the study's `groups` on one side. "forward" tests only on rows later than
        the training rows, by the study's `times` or else by row order. "auto" is forward if there are
        times, grouped if there are groups, stratified for classification and random for regression.
    repeats : int, optional
        The number of splits, by default 10. With `folds`, the number of repetitions, by default 1.
    test_size : float or int, default=0.2
        The fraction or number of test rows; of test groups in a grouped split.
    folds : int, optional
        Cross-validate with this many folds, and ignore `test_size`.
    """

    kind: SplitKind = "auto"
    _: KW_ONLY
    repeats: int | None = None
    test_size: float = _DEFAULT_TEST_SIZE
    folds: int | None = None

    _param_constraints: ClassVar[Constraints] = {
        "kind": allow_options(*get_args(SplitKind)),
        "repeats": POSITIVE_INTEGER | NONE,
        "test_size": COUNT_OR_FRACTION,
        "folds": allow_integers(2) | NONE,
    }

    def __post_init__(self) -> None:
        validate_parameters(self)


@dataclass(frozen=True, eq=False)
class SplitData:
    """A table with the per-row arrays that determine how it is split."""

    X: TableLike
    y: Array
    is_classification: bool
    weights: Floats | None = None
    #: An integer code per row.
    groups: Array | None = None
    #: Numbers in chronological order; NaN for a missing time.
    times: Floats | None = None
    _: KW_ONLY
    #: Whether `groups` marks copies. They stay on one side of every split, whatever its kind.
    has_copies: bool = False

    @property
    def n_rows(self) -> int:
        return len(self.y)

    @property
    def default_kind(self) -> SplitKind:
        """The kind of split that prevents leakage between these rows."""
        if self.times is not None:
            return "forward"
        if self.groups is not None and not self.has_copies:
            return "grouped"
        return "stratified" if self.is_classification else "random"

    def replace_rows(self, X: TableLike, indices: Array) -> Self:
        """Return the rows at `indices`, of which `X` holds the features."""
        weights, groups, times = (
            None if values is None else values[indices] for values in (self.weights, self.groups, self.times)
        )
        return replace(self, X=X, y=self.y[indices], weights=weights, groups=groups, times=times)


class TrainTestSplit(NamedTuple):
    """Row indices."""

    train: Array
    test: Array


class SplitPlan(NamedTuple):
    """Lazily generated splits."""

    splits: Iterator[TrainTestSplit]
    n_splits: int
    kind: SplitKind
    description: str


def plan_splits(cv: int | str | Splits | CustomCV, data: SplitData, seed: int) -> SplitPlan:
    """Resolve `cv` into splits that exclude the rows of zero weight."""
    has_weight = np.ones(data.n_rows, bool) if data.weights is None else data.weights > 0
    cv = Splits(folds=cv) if is_integer(cv) else cv
    if not isinstance(cv, Splits):
        return _plan_custom_splits(cv, data, has_weight)
    kind = data.default_kind if cv.kind == "auto" else cv.kind
    if kind == "forward":
        return _plan_forward_splits(cv, data, has_weight)
    if kind == "grouped" and data.groups is None:
        raise ValueError("Splits(kind='grouped') requires groups, but groups=None.")
    return _plan_shuffled_splits(cv, data, np.flatnonzero(has_weight), kind, seed)


def subsample_rows(
    data: SplitData, indices: Array, size: float, kind: SplitKind, seed: int | Sequence[int]
) -> Array:
    """Return `size` of `indices`; the latest in a forward split. A larger size gives a superset."""
    indices = indices if data.weights is None else indices[data.weights[indices] > 0]
    if (count := _resolve_size(size, len(indices))) > len(indices):
        raise ValueError(f"train_size={size} exceeds the {len(indices):,} training rows.")
    if kind == "forward":
        ranks = -(indices if data.times is None else data.times[indices])
    else:
        ranks = _draw_ranks(data, indices, kind, np.random.default_rng(seed))
    return np.sort(indices[np.argsort(ranks, kind="stable")[:count]])


def assign_folds(data: SplitData, n_folds: int, rng: np.random.Generator) -> Array:
    """Return each row's fold index, round-robin: grouped if there are groups, else stratified by class."""
    if data.groups is not None and data.has_copies:
        _, rows, codes = np.unique(data.groups, return_index=True, return_inverse=True)
        return assign_folds(SplitData(data.X, data.y[rows], data.is_classification), n_folds, rng)[codes]
    if data.groups is not None:
        return _draw_group_ranks(data.groups, rng) % n_folds
    order = rng.permutation(data.n_rows)
    if data.is_classification:
        order = order[np.argsort(data.y[order], kind="stable")]
    folds = np.empty(data.n_rows, np.intp)
    folds[order] = np.arange(data.n_rows) % n_folds
    return folds


def split_latest_rows(data: SplitData, test_size: float = _DEFAULT_TEST_SIZE) -> TrainTestSplit | None:
    """Hold out the latest rows by `data.times`; None if there are too few rows or distinct times."""
    times = np.arange(data.n_rows) if data.times is None else data.times
    indices = np.flatnonzero(~np.isnan(times) & (True if data.weights is None else data.weights > 0))
    ordered = np.sort(times[indices])
    if len(ordered) < _MIN_ROWS_FOR_LATEST_SPLIT or ordered[0] == ordered[-1]:
        return None
    cutoff = max(ordered[int(len(ordered) * (1 - test_size))], ordered[ordered > ordered[0]][0])
    is_test = times[indices] >= cutoff
    return _separate_copies(data, indices[~is_test], indices[is_test])


def run_custom_cv(cv: CustomCV, X: object, data: SplitData) -> list[TrainTestSplit]:
    """Return the splits that a scikit-learn splitter, or an iterable of splits, gives for `X`."""
    from sklearn.model_selection import check_cv  # Slow to import.

    splits = check_cv(cv).split(X, data.y, None if data.has_copies else data.groups)
    if data.groups is None or not data.has_copies:
        return [TrainTestSplit(*split) for split in splits]
    # One random copy decides the side of a row, so that each fold keeps its share of the distinct rows.
    order = np.random.default_rng(0).permutation(data.n_rows)
    labels, positions = np.unique(data.groups[order], return_index=True)
    deciding_rows = order[positions][np.searchsorted(labels, data.groups)]
    # A custom split may consist of masks or lists.
    indexed = ([np.arange(data.n_rows)[selector] for selector in split] for split in splits)
    return [
        _separate_copies(data, train[~np.isin(deciding_rows[train], test)], test) for train, test in indexed
    ]


def _separate_copies(data: SplitData, train: Array, test: Array) -> TrainTestSplit:
    """Drop the test rows that have a copy in `train`; if that is all of them, drop those copies instead."""
    if data.groups is None or not data.has_copies:
        return TrainTestSplit(train, test)
    if len(unseen := test[~np.isin(data.groups[test], data.groups[train])]):
        return TrainTestSplit(train, unseen)
    return TrainTestSplit(train[~np.isin(data.groups[train], data.groups[test])], test)


def _resolve_size(size: float, total: int) -> int:
    return int(size) if is_integer(size) else max(1, round(size * total))


def _draw_group_ranks(groups: Array, rng: np.random.Generator) -> Array:
    codes = np.unique(groups, return_inverse=True)[1]
    return np.asarray(rng.permutation(codes.max() + 1)[codes])


def _draw_ranks(data: SplitData, indices: Array, kind: SplitKind, rng: np.random.Generator) -> Array:
    """Rank the rows or groups at random, so that every range of ranks is a sample of the given `kind`."""
    if kind == "grouped" and data.groups is not None:
        return _draw_group_ranks(data.groups[indices], rng)
    if data.groups is not None and data.has_copies:
        _, rows, codes = np.unique(data.groups[indices], return_index=True, return_inverse=True)
        return _draw_ranks(replace(data, groups=None), indices[rows], kind, rng)[codes]
    if kind != "stratified":
        return rng.permutation(len(indices))
    y = data.y[indices]
    if not data.is_classification:
        y = np.searchsorted(np.quantile(y, np.arange(1, _TARGET_BIN_COUNT) / _TARGET_BIN_COUNT), y)
    _, strata, sizes = np.unique(y, return_inverse=True, return_counts=True)
    # Systematic sampling from a random offset in each stratum also supports a class of one row.
    order = np.lexsort((rng.random(len(indices)), strata))
    offsets = np.arange(len(indices)) - np.repeat(sizes.cumsum() - sizes - rng.random(len(sizes)), sizes)
    return np.argsort(order[np.argsort(offsets / np.repeat(sizes, sizes))])


def _plan_shuffled_splits(
    cv: Splits, data: SplitData, indices: Array, kind: SplitKind, seed: int
) -> SplitPlan:
    is_grouped = kind == "grouped" or data.has_copies
    n_units = len(np.unique(data.groups[indices] if is_grouped and data.groups is not None else indices))
    unit_name = "groups" if kind == "grouped" else "distinct rows" if data.has_copies else "rows"
    if cv.folds:
        repeats, bounds = cv.repeats or 1, np.linspace(0, n_units, cv.folds + 1).astype(int)
        description = f"{cv.folds} {kind} folds" + f", repeated {repeats} times" * (repeats > 1)
    else:
        repeats, bounds = cv.repeats or _DEFAULT_REPEATS, np.array([0, _resolve_size(cv.test_size, n_units)])
        held_out = f"{bounds[1]:,} of {n_units:,} {unit_name} held out"
        description = f"{repeats:,} {kind} split{'s' * (repeats > 1)} ({held_out})"
    if np.diff(bounds).min() < 1 or np.diff(bounds).max() >= n_units:
        argument = f"folds={cv.folds}" if cv.folds else f"test_size={cv.test_size}"
        raise ValueError(f"{argument} is too large: there are only {n_units:,} {unit_name}.")

    def generate_splits() -> Iterator[TrainTestSplit]:
        for repeat in range(repeats):
            ranks = _draw_ranks(data, indices, kind, np.random.default_rng([seed, repeat]))
            for start, stop in pairwise(bounds):
                is_test = (start <= ranks) & (ranks < stop)
                yield TrainTestSplit(indices[~is_test], indices[is_test])

    return SplitPlan(generate_splits(), repeats * (len(bounds) - 1), kind, description)


def _plan_forward_splits(cv: Splits, data: SplitData, has_weight: Bools) -> SplitPlan:
    times = np.arange(data.n_rows) if data.times is None else data.times
    indices = np.flatnonzero(has_weight & ~np.isnan(times))
    times, n_rows = times[indices], len(indices)
    if cv.folds:
        bounds = np.linspace(0, n_rows, cv.folds + 2).astype(int)
        starts, stops = bounds[1:-1], bounds[2:]
    else:
        last_start = max(0, n_rows - _resolve_size(cv.test_size, n_rows))
        repeats = cv.repeats or _DEFAULT_REPEATS
        starts = np.linspace(last_start, min(last_start, n_rows // 2), repeats).astype(int)[::-1]
        stops = starts + n_rows - last_start
    # Splitting at time values instead of indices keeps rows with equal times on one side.
    cutoffs = np.append(np.sort(times), np.inf)
    distinct_windows = dict.fromkeys(zip(cutoffs[starts], cutoffs[stops], strict=True))
    windows = [(start, stop) for start, stop in distinct_windows if cutoffs[0] < start < stop]
    if not windows:
        raise ValueError(
            f"times has too few distinct values ({len(np.unique(times)):,}) for a forward split."
        )
    splits = (
        _separate_copies(data, indices[times < start], indices[(start <= times) & (times < stop)])
        for start, stop in windows
    )
    description = f"{len(windows)} split{'s' * (len(windows) > 1)} forward in time"
    return SplitPlan(splits, len(windows), "forward", description)


def _plan_custom_splits(cv: CustomCV, data: SplitData, has_weight: Bools) -> SplitPlan:
    if isinstance(cv, str) or not (hasattr(cv, "split") or np.iterable(cv)):
        raise ValueError(
            f"cv must be 'oob', a number of folds, a Splits, a splitter or a list of splits. Got {cv!r}."
        )
    splits, all_indices = run_custom_cv(cv, data.X, data), np.arange(data.n_rows)
    if not splits:
        raise ValueError(f"cv={cv!r} yields no splits.")
    for index, split in enumerate(splits):
        train, test = (all_indices[selector][has_weight[selector]] for selector in split)
        if not len(train) or not len(test) or np.isin(test, train).any():
            raise ValueError(f"Split {index + 1} of cv has empty or overlapping train and test sets.")
        splits[index] = TrainTestSplit(train, test)
    description = f"{len(splits):,} custom split{'s' * (len(splits) > 1)}"
    return SplitPlan(iter(splits), len(splits), data.default_kind, description)
