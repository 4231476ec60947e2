"""Build the engine's sampler from the weights, groups and sampling parameters."""

import numpy as np

from tanoak._engine.sampling import MIN_OOB_FRACTION, Sampler
from tanoak._model.schema import Schema
from tanoak._utils.arrays import Array, Bools, Floats, Int32s
from tanoak._utils.param_validation import is_integer
from tanoak._utils.typing import ColumnLike, RandomStateLike
from tanoak._utils.warnings import warn_user
from tanoak.estimators._parameters import Parameters
from tanoak.tables.encoding import encode_features, learn_schema
from tanoak.tables.encoding._adapters import convert_to_array

#: The expected fraction of distinct rows in a bootstrap sample, and the default without replacement.
_BOOTSTRAP_COVERAGE = 0.632
#: Stratified sampling divides a regression target into at most this many quantile bins.
_MAX_TARGET_BINS = 10
#: The engine multiplies sums of weights together, so it needs the largest within this power of two of 1.
_MAX_WEIGHT_EXPONENT = 100


def draw_seed(random_state: RandomStateLike) -> int:
    """Return the integer seed that determines all randomness of a fit."""
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    # As in scikit-learn, None means NumPy's global generator, so `np.random.seed` applies.
    return int.from_bytes((np.random if random_state is None else random_state).bytes(4), "little")


def validate_sample_weight(sample_weight: ColumnLike | None, n_rows: int) -> Floats | None:
    """Return `sample_weight` as a float64 array of shape (n_rows,)."""
    if sample_weight is None:
        return None
    try:
        weights = np.array(sample_weight, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold one number for each row: {error}.") from None
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but X has {n_rows} rows. Give one per row."
        )
    return _validate_weights(weights, "sample_weight")


def apply_class_weight(params: Parameters, schema: Schema, y: Array, weights: Floats | None) -> Floats | None:
    """Multiply row weights by each row's class weights."""
    class_weight = params.get("class_weight")
    if class_weight is None or (class_weight == "balanced_subsample" and params["bootstrap"]):
        return weights
    per_output = (
        class_weight
        if isinstance(class_weight, list)
        else [class_weight] * (y.shape[1] if isinstance(class_weight, str) else 1)
    )
    if len(per_output) != y.shape[1] or (
        per_output is class_weight and not all(isinstance(entry, dict) for entry in per_output)
    ):
        raise ValueError(
            f"class_weight needs one dict for each of y's {y.shape[1]} column(s), not {class_weight!r}."
        )
    result = np.ones(len(y)) if weights is None else weights
    for output_weight, labels, codes in zip(per_output, schema.classes, y.T, strict=True):
        if isinstance(output_weight, str):
            totals = np.bincount(codes, weights, len(labels))
            factors = totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
        else:
            # A fold may lack a class, so an unknown key is an error only if some class has no weight.
            if (unknown := output_weight.keys() - set(labels)) and set(labels) - output_weight.keys():
                raise ValueError(f"class_weight has the label {unknown.pop()!r}, but y has {list(labels)}.")
            factors = np.array([output_weight.get(label, 1.0) for label in labels], np.float64)
        result = result * factors[codes]
    return _validate_weights(result, "class_weight")


def rescale_weights(weights: Floats | None) -> Floats | None:
    """Scale extreme weights toward 1 by a power of two, which preserves their ratios exactly."""
    exponent = 0 if weights is None else int(np.frexp(weights.max())[1])
    return (
        np.ldexp(weights, -exponent)
        if weights is not None and abs(exponent) > _MAX_WEIGHT_EXPONENT
        else weights
    )


def get_nonzero_weight_mask(weights: Floats | None) -> Bools | None:
    """Return the mask of the rows with a positive weight, or None if that is all rows."""
    return None if weights is None or weights.all() else weights > 0


def build_sampler(
    params: Parameters,
    seed: int,
    y: Array,
    weights: Floats | None,
    groups: ColumnLike | None = None,
    min_oob_fraction: float = MIN_OOB_FRACTION,
) -> Sampler:
    """Build the sampler that draws the rows of each tree."""
    sampler = _build_base_sampler(params, seed, y, weights, groups)
    # Balanced sampling weights the classes too: with `max_samples` it can oversample a small class.
    has_unequal_probabilities = sampler.is_weighted or params.get("sampling") == "balanced"
    return sampler.ensure_oob_fraction(min_oob_fraction) if has_unequal_probabilities else sampler


def _build_base_sampler(
    params: Parameters, seed: int, y: Array, weights: Floats | None, groups: ColumnLike | None
) -> Sampler:
    sampling, replace = params.get("sampling"), bool(params.get("replace"))
    if not params.get("bootstrap"):
        if groups is not None:
            raise ValueError("groups needs bootstrap=True: with bootstrap=False every tree uses every row.")
        return Sampler(seed, len(y), None, weights=weights)
    mask = get_nonzero_weight_mask(weights)
    if sampling == "uniform":
        codes = None if groups is None else _encode_groups(groups, len(y), mask)
        n_available = len(y) if mask is None else int(mask.sum())
        total_weight = float(weights.sum()) if weights is not None and replace and codes is None else None
        count = resolve_max_samples(
            params, n_available if codes is None else int(codes.max()) + 1, total_weight
        )
        return Sampler(seed, len(y), (count,), replace, weights, groups=codes)
    if groups is not None or y.shape[1] > 1:
        conflict = "groups" if groups is not None else "several outputs"
        raise ValueError(f"sampling={sampling!r} cannot be combined with {conflict}. Use sampling='uniform'.")
    strata = _assign_strata(y[:, 0], mask)
    sizes = np.bincount(strata if mask is None else strata[mask])
    # Without replacement weights are not sampling probabilities: they apply to the drawn rows.
    proportions: Array = np.bincount(strata, weights)[: len(sizes)] if replace else sizes
    n_available = int(sizes.sum())
    if sampling == "balanced":
        proportions, n_available = np.ones(len(sizes)), int(sizes.min()) * len(sizes)
    counts = np.maximum(
        1, np.rint(proportions * (resolve_max_samples(params, n_available, None) / proportions.sum()))
    ).astype(np.int64)
    draws = tuple((counts if replace else np.minimum(counts, sizes)).tolist())
    return Sampler(seed, len(y), draws, replace, weights, strata=strata)


def _validate_weights(weights: Floats, name: str) -> Floats:
    if not (np.isfinite(weights.max()) and weights.min() >= 0):
        raise ValueError(f"{name} has a negative, missing or infinite weight. Weights must be >= 0.")
    if not weights.any():
        raise ValueError(f"{name} makes every row's weight zero. At least one must be positive.")
    return weights


def resolve_max_samples(params: Parameters, n_available: int, total_weight: float | None) -> int:
    """Resolve `max_samples`. A fraction is of `total_weight`, if that is given."""
    max_samples, replace = params["max_samples"], params["replace"]
    if max_samples is None:
        return n_available if replace else max(1, round(_BOOTSTRAP_COVERAGE * n_available))
    count = (
        int(max_samples)
        if is_integer(max_samples)
        else max(1, int(max_samples * (n_available if total_weight is None else total_weight)))
    )
    basis = f"{n_available} rows" if total_weight is None else f"a total weight of {total_weight:g}"
    if count > (limit := 2**31 - 1 if replace else n_available):
        raise ValueError(
            f"max_samples={max_samples} of {basis} is {count:,} draws per tree, but with "
            f"replace={replace} the maximum is {limit:,}. Lower it, or pass an integer number of draws."
        )
    if not is_integer(max_samples) and count < max(10, n_available ** (1 / 3)):
        warn_user(
            f"max_samples={max_samples} of {basis} is only {count} draw(s) per tree. "
            "Pass an integer to set the count."
        )
    return count


def _assign_strata(target: Array, mask: Bools | None) -> Int32s:
    """Index the classes, or the quantile bins of a regression target, that have rows in `mask`."""
    observed = target if mask is None else target[mask]
    upper_edges = np.unique(observed)
    if target.dtype.kind == "f" and len(upper_edges) > _MAX_TARGET_BINS:
        # A bin needs several rows, or its rows would never be out of bag.
        n_bins = min(_MAX_TARGET_BINS, max(1, len(observed) // 10))
        upper_edges = np.unique(np.quantile(observed, np.arange(1, n_bins + 1) / n_bins, method="lower"))
    return np.searchsorted(upper_edges[:-1], target).astype(np.int32)


def _encode_groups(groups: ColumnLike, n_rows: int, mask: Bools | None) -> Int32s:
    labels = convert_to_array(groups)
    if labels.shape != (n_rows,):
        raise ValueError(f"groups has shape {labels.shape}, but X has {n_rows} rows. Give one label per row.")
    if labels.dtype.kind in "iu" and mask is None:
        # Encoding loops over the distinct labels, and there can be one for nearly every row.
        return np.unique(labels, return_inverse=True)[1].astype(np.int32)
    codes = encode_features(learn_schema(labels[:, None], [0], mask), labels[:, None], warn=False)[:, 0]
    if np.isnan(codes if mask is None else codes[mask]).any():
        raise ValueError("groups has a missing label. Give every row a group.")
    return np.asarray(np.nan_to_num(codes), np.int32)
