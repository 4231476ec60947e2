"""The encoded training data of a fit, and the fingerprint that identifies it."""

import hashlib
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tanoak._engine.sampling import Sampler
from tanoak._model.schema import Schema
from tanoak._utils.arrays import Array, Bools, Int64s
from tanoak._utils.typing import ColumnLike, FeatureMatrix, TableLike
from tanoak.estimators._backend import to_host
from tanoak.estimators._hashing import hash_rows
from tanoak.estimators._parameters import keeps_category_order
from tanoak.estimators._sampling import (
    apply_class_weight,
    get_nonzero_weight_mask,
    rescale_weights,
    validate_sample_weight,
)
from tanoak.tables.encoding import (
    adapt_table,
    encode_features,
    learn_schema,
)

if TYPE_CHECKING:
    from tanoak.estimators._base import BaseTreeEstimator


class TrainingData(NamedTuple):
    """The encoded training data of a fit, in its original row order.

    Attributes
    ----------
    X : ndarray, CSR or CSC matrix of shape (n_samples, n_features)
        The encoded features.
    y : ndarray of shape (n_samples, n_outputs)
        Class indices (int32) or regression targets (float64).
    sampler : Sampler
        Regenerates the sample of each tree. Its `weights` are the sample weights times the class weights.
    """

    X: FeatureMatrix
    y: Array
    sampler: Sampler

    @property
    def nonzero_weight_mask(self) -> Bools | None:
        """The rows with a positive weight, or None if that is all. The others are excluded from scores."""
        return get_nonzero_weight_mask(self.sampler.weights)

    @property
    def nonzero_weight_y(self) -> Array:
        """The rows of `y` that have a positive weight."""
        return self.y if (mask := self.nonzero_weight_mask) is None else self.y[mask]

    def compute_fingerprint(self, threads: int = 1) -> str:
        """Hash the values and the sampling configuration, independently of dtype and memory layout.

        Parameters
        ----------
        threads : int, default=1
            The number of threads.

        Returns
        -------
        fingerprint : str
            32 hexadecimal digits.
        """
        return self._digest_row_hashes(hash_rows(self.X, threads))

    def _digest_row_hashes(self, row_hashes: Int64s) -> str:
        sampler = self.sampler
        digest = hashlib.sha256(repr((self.X.shape, sampler.sample_sizes, sampler.replace)).encode())
        for array in row_hashes, self.y, sampler.weights, sampler.strata, sampler.groups:
            digest.update(b"-" if array is None else np.ascontiguousarray(array).data)
        return digest.hexdigest()[:32]


def read_training_data(
    model: "BaseTreeEstimator",
    seed: int,
    schema: Schema | None,
    X: TableLike,
    y: ColumnLike,
    sample_weight: ColumnLike | None,
    groups: ColumnLike | None,
    min_oob_fraction: float,
) -> tuple[Schema, TrainingData]:
    """Encode the input of a fit. If `schema` is None, learn it."""
    adapter, y, sample_weight, groups = (
        adapt_table(to_host(X)),
        to_host(y),
        to_host(sample_weight),
        to_host(groups),
    )
    params = model._get_fit_parameters()
    target_schema, target = model._encode_target(schema, y)
    if len(target) != adapter.shape[0]:
        raise ValueError(
            f"X has {adapter.shape[0]:,} rows, but y has {len(target):,}. Give one target per row."
        )
    weights = rescale_weights(validate_sample_weight(sample_weight, len(target)))
    weights = rescale_weights(apply_class_weight(params, target_schema, target, weights))
    sampler = model._build_sampler(seed, target, weights, groups, min_oob_fraction)
    mask = get_nonzero_weight_mask(weights)
    if schema is None:
        features = learn_schema(adapter, params["categorical_features"], mask, keeps_category_order(params))
        schema = replace(
            features.drop_target(),
            classes=target_schema.classes,
            label_dtype=target_schema.label_dtype,
            target_zone=target_schema.target_zone,
        )
    matrix = encode_features(schema, adapter, warn=mask is None, expect_names=True)
    return schema, TrainingData(matrix, target, sampler)
