"""The stages of this package's transformers, through which `tanoak.analysis` propagates SHAP values."""

from functools import partial

import numpy as np

from tanoak._utils.arrays import Array, Floats
from tanoak.analysis._stages import (
    AffineMap,
    Branch,
    ColumnBins,
    ColumnMap,
    Stage,
    concatenate_branches,
    count_outputs,
    describe_steps,
    describe_transformer,
    join_branches,
    select_inputs,
)
from tanoak.features._base import FeatureExtractor, TableEstimator, TableTransformer
from tanoak.features._network import Activation, apply_activation
from tanoak.features._selector import ForestSelector
from tanoak.features.autoencoder import SparseDenoisingAutoencoder
from tanoak.features.components import PrincipalComponents
from tanoak.features.numeric import NumericView
from tanoak.features.preparation import OnNumbers
from tanoak.features.spectra import SpectrumNormalizer
from tanoak.features.spikes import SpikeFilter
from tanoak.features.table_preparer import TablePreparer


def describe_encoding(estimator: TableEstimator) -> ColumnMap:
    """Return the stage that encodes a table under the schema of `estimator`."""
    return ColumnMap(partial(estimator._encode_input, warn=False), np.arange(len(estimator.schema_.columns)))


def describe_extraction(extractor: FeatureExtractor) -> list[Stage] | None:
    """Return the stages from an encoded matrix to the features of `extractor`."""
    view = extractor.view_
    stages: list[Stage] = [ColumnMap(partial(view.transform_rows, dtype=np.float64), view.input_indices)]
    center = np.zeros(len(view))
    if isinstance(extractor, PrincipalComponents):
        axes = extractor.components_
        # The variances of standardized inputs sum to the number that are not constant.
        deviations = np.sqrt(extractor.explained_variance_ratio_ * np.count_nonzero(axes.any(axis=0)))
        spread = deviations[:, None] * axes if extractor.standardize else None
        return [*stages, AffineMap(axes.T, center, np.zeros(len(axes)), spread)]
    if not isinstance(extractor, SparseDenoisingAutoencoder):
        return None
    activate, spread = partial(_activate_copy, extractor.activation), estimate_deviations(view)
    for index in range(len(extractor.coefs_) // 2):
        weights = extractor.coefs_[index].astype(np.float64)
        layer = AffineMap(weights, center, center @ weights + extractor.intercepts_[index], spread)
        stages += [layer, ColumnMap(activate, np.arange(weights.shape[1]))]
        center, spread = activate(layer.offset), None
    return stages


def estimate_deviations(view: NumericView) -> Floats:
    """Return the standard deviation of each output of a "bounded" view. Release 0.1.0 did not store it."""
    if view.deviation is not None:
        return view.deviation / view.scale
    frequencies = view.mean.clip(0, 1)
    return np.where(view.category_codes < 0, 1.0, np.sqrt(frequencies * (1 - frequencies)) / view.scale)


def _activate_copy(activation: Activation, values: Array) -> Array:
    return apply_activation(values.copy(), activation)


@describe_transformer.register(FeatureExtractor)
def _describe_extractor(extractor: FeatureExtractor, n_inputs: int) -> list[Stage] | None:
    if (stages := describe_extraction(extractor)) is None:
        return None
    return [concatenate_branches(extractor.transform, [[describe_encoding(extractor), *stages]], n_inputs)]


@describe_transformer.register(SpikeFilter)
@describe_transformer.register(TablePreparer)
def _describe_cleaning(transformer: TableTransformer, n_inputs: int) -> list[Stage]:
    return [ColumnMap(transformer.transform, np.arange(n_inputs))]


@describe_transformer.register(ForestSelector)
def _describe_selector(selector: ForestSelector, n_inputs: int) -> list[Stage]:
    return [ColumnMap(selector.transform, selector.get_support(indices=True))]


@describe_transformer.register(SpectrumNormalizer)
def _describe_normalizer(normalizer: SpectrumNormalizer, n_inputs: int) -> list[Stage]:
    # The median or the continuum is a unit of flux, so a normalized value stays with its own wavelength.
    bins = np.arange(n_inputs) // normalizer.bin_size
    return [(ColumnMap if normalizer.bin_size == 1 else ColumnBins)(normalizer.transform, bins)]


@describe_transformer.register(OnNumbers)
def _describe_numeric_transformer(transformer: OnNumbers, n_inputs: int) -> list[Stage] | None:
    numeric, others = np.flatnonzero(transformer.numeric_mask_), np.flatnonzero(~transformer.numeric_mask_)
    if (stages := describe_steps(transformer.transformer_, len(numeric))) is None:
        return None
    n_outputs, encoding = count_outputs(stages, len(numeric)), describe_encoding(transformer)
    outputs = (
        [numeric, others]
        if transformer.in_place_
        else np.split(np.arange(n_outputs + len(others)), [n_outputs])
    )
    chains: list[list[Stage]] = [
        [encoding, select_inputs(numeric), *stages],
        [encoding, select_inputs(others)],
    ]
    return [join_branches(transformer.transform, list(map(Branch, chains, outputs)), n_inputs)]
