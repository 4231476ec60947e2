"""The structure of the composite methods and of AutoForest, for `tanoak.analysis`."""

from functools import partial
from operator import attrgetter

import numpy as np

from tanoak._utils.arrays import Floats
from tanoak.analysis._stages import (
    AffineMap,
    ColumnMap,
    Predictor,
    Stage,
    WeightedSum,
    concatenate_branches,
    describe_predictor,
    select_inputs,
)
from tanoak.features._base import FeatureExtractor, TableTransformer
from tanoak.features._stages import describe_encoding, describe_extraction, estimate_deviations
from tanoak.methods._composite import ComposedForest
from tanoak.methods.auto.estimators import _AutoForest
from tanoak.methods.auto.members import FeatureViews, Lens, Member
from tanoak.methods.auto.projections import Projection, build_design_matrix


@describe_predictor.register(ComposedForest)
def _describe_composed_forest(method: ComposedForest[TableTransformer]) -> Predictor | None:
    step, forest, names = method.step_, method.model_, method.schema_.names
    if isinstance(step, FeatureExtractor):
        if (extraction := describe_extraction(step)) is None:
            return None
        chains = [[], extraction] if vars(method)["keep_original"] else [extraction]
    else:
        indices = {name: index for index, name in enumerate(names)}
        chains = [[select_inputs(np.array([indices[name] for name in forest.schema_.names]))]]
    features = concatenate_branches(
        lambda encoded: method._apply_step(step, method._attach_schema(encoded)), chains, len(names)
    )
    inner = describe_predictor(forest)
    assert inner is not None
    stages = [describe_encoding(method), features, *inner.stages]
    if len(getattr(forest, "classes_", ())) == len(getattr(method, "classes_", ())):
        return inner._replace(stages=stages)
    return Predictor(
        stages, inner.head, lambda means: method._align_outputs(forest, (inner.link or np.asarray)(means))
    )


@describe_predictor.register(_AutoForest)
def _describe_auto_forest(model: _AutoForest) -> Predictor:
    n_inputs, n_outputs = len(model.schema_.columns), len(getattr(model, "classes_", [0]))
    terms = [
        Predictor(
            [],
            _describe_margin(member, model.scaler_, n_inputs),
            partial(member.apply_link, output_range=model.output_range_, n_outputs=n_outputs),
        )
        for _, member in model.members_
    ]

    def apply_link(blend: Floats) -> Floats:
        clipped, calibrator = blend.clip(*model.output_range_), getattr(model, "calibrator_", None)
        return clipped if calibrator is None else calibrator.transform(clipped)

    views = ColumnMap(partial(FeatureViews, scaler=model.scaler_), np.arange(n_inputs))
    weights = [weight for weight, _ in model.members_]
    return Predictor(
        [describe_encoding(model), views],
        WeightedSum(weights, terms),
        apply_link,
        lambda: getattr(model, "target_mean_", None),
    )


def _describe_margin(member: Member, scaler: Lens, n_inputs: int) -> WeightedSum:
    """Describe `Member.predict_margins`, whose input is a `FeatureViews`."""
    # A normalized value stays with its own column, as in `SpectrumNormalizer`.
    view = ColumnMap(
        attrgetter("normalized" if member.uses_normalized_rows else "encoded"), np.arange(n_inputs)
    )
    chains: list[list[Stage]] = [[view] if member.columns is None else [view, select_inputs(member.columns)]]
    if member.projection is not None:
        design, projection = _describe_projection(member.projection, scaler)
        chains.append([*design, projection])
    features = concatenate_branches(partial(member.build_features, rows=slice(None)), chains, n_inputs)
    terms = [Predictor([features], forest) for forest in member.forests]
    if member.trend is not None:
        terms.append(Predictor(*_describe_projection(member.trend, scaler)))
    return WeightedSum([1.0] * len(terms), terms)


def _describe_projection(projection: Projection, scaler: Lens) -> tuple[list[Stage], AffineMap]:
    """Return the stages that compute the design matrix, and the map that is applied to it."""
    frequencies = projection.frequencies
    n_inputs, n_frequencies = frequencies.shape
    spread = np.minimum(estimate_deviations(scaler.view), (scaler.high - scaler.low) / 2)[projection.inputs]
    phases = AffineMap(frequencies, np.zeros(n_inputs), np.zeros(n_frequencies), spread)
    waves = ColumnMap(lambda X: np.hstack([np.cos(X), np.sin(X)]), np.tile(np.arange(n_frequencies), 2))
    chains: list[list[Stage]] = [[], [phases, waves]] if n_frequencies else [[]]
    stages = [
        ColumnMap(attrgetter("scaled"), scaler.view.input_indices),
        select_inputs(projection.inputs),
        concatenate_branches(partial(build_design_matrix, frequencies=frequencies), chains, n_inputs),
    ]
    # A centered Gaussian phase has the mean cosine exp(-variance / 2).
    mean_cosines = np.exp(-(spread**2 @ frequencies**2) / 2)
    center = np.concatenate([np.zeros(n_inputs), mean_cosines, np.zeros(n_frequencies)])
    offset = center @ projection.weights + projection.bias
    return stages, AffineMap(projection.weights, center, offset, None if n_frequencies else spread)
