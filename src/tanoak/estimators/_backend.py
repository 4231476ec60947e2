"""The interface between the estimators and a device, with its CPU and CUDA implementations."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from sklearn.base import BaseEstimator

from tanoak._engine.data.dataset import TrainingSet, rank_table
from tanoak._engine.growth.forest_builder import grow_forest
from tanoak._engine.growth.params import TreeParams
from tanoak._engine.inference.predict import predict_classes, predict_leaves, predict_means, predict_oob
from tanoak._engine.objectives.registry import OBJECTIVES
from tanoak._engine.sampling import Sampler
from tanoak._model.forest import Forest
from tanoak._model.schema import Schema
from tanoak._utils.arrays import Array, Bools, Floats, Int32s
from tanoak._utils.thread_pool import resolve_thread_count
from tanoak._utils.typing import FeatureMatrix, TableLike
from tanoak._utils.warnings import warn_user
from tanoak.tables.encoding._features import NATIVE_DTYPES, encode_features, encode_unchecked
from tanoak.tables.encoding._matching import warn_missing_names

if TYPE_CHECKING:
    from tanoak._gpu.dataset import NumericTrainingSet

type RankedData = TrainingSet | NumericTrainingSet
#: Receives the number of trees completed since its previous call.
type ProgressCallback = Callable[[int], None]


class Backend(Protocol):
    """The operations that run on the device that the `device` parameter selects."""

    #: Whether the predict methods raise InfinityError, so that their input needs no check for infinity.
    detects_infinity: bool

    def rank_features(
        self, schema: Schema, X: FeatureMatrix, y: Array, mask: Bools | None, params: TreeParams, threads: int
    ) -> RankedData:
        """Rank the rows in `mask`, or raise ValueError if the device does not support the fit."""

    def grow_forest(
        self,
        data: RankedData,
        params: TreeParams,
        sampler: Sampler,
        trees: range,
        threads: int,
        progress: ProgressCallback | None,
        /,
    ) -> Forest:
        """Grow the trees with the indices in `trees`."""

    def encode_input(
        self, schema: Schema, X: TableLike, model_name: str, expect_names: bool, n_jobs: int | None
    ) -> FeatureMatrix:
        """Validate and encode `X` for the predict methods."""

    def predict_means(self, forest: Forest, X: FeatureMatrix, threads: int, /) -> Floats:
        """Return the mean leaf value of each row."""

    def predict_classes(self, forest: Forest, X: FeatureMatrix, threads: int, /) -> Array:
        """Return the argmax of `predict_means`, with a column per output if there are several."""

    def predict_leaves(self, forest: Forest, X: FeatureMatrix, threads: int, /) -> Int32s:
        """Return the leaf index of each row in each tree."""

    def predict_oob(self, forest: Forest, X: FeatureMatrix, sampler: Sampler, threads: int, /) -> Floats:
        """Return the mean leaf value of each training row over the trees for which it is out of bag."""

    def use_arrays(self) -> AbstractContextManager[Any]:
        """Provide the device's array namespace `xp`, and `upload` and `download` for NumPy arrays."""


class CpuBackend:
    """The Numba engine. Its predict functions are bound directly, to keep one-row latency low."""

    detects_infinity = True
    predict_means = staticmethod(predict_means)
    predict_classes = staticmethod(predict_classes)
    predict_leaves = staticmethod(predict_leaves)
    predict_oob = staticmethod(predict_oob)

    def rank_features(
        self, schema: Schema, X: FeatureMatrix, y: Array, mask: Bools | None, params: TreeParams, threads: int
    ) -> RankedData:
        n_classes, objective = tuple(map(len, schema.classes)), OBJECTIVES[params.criterion]
        return rank_table(X, schema.category_counts, y, n_classes, threads, mask, objective.derive_targets)

    def grow_forest(
        self,
        data: RankedData,
        params: TreeParams,
        sampler: Sampler,
        trees: range,
        threads: int,
        progress: ProgressCallback | None,
    ) -> Forest:
        assert isinstance(data, TrainingSet)
        return grow_forest(data, params, sampler, trees, threads, progress)

    def encode_input(
        self, schema: Schema, X: TableLike, model_name: str, expect_names: bool, n_jobs: int | None
    ) -> FeatureMatrix:
        return encode_unchecked(schema, to_host(X), True, model_name, expect_names)

    def use_arrays(self) -> AbstractContextManager[SimpleNamespace]:
        return nullcontext(SimpleNamespace(xp=np, upload=np.asarray, download=np.asarray))


class CudaBackend:
    """The GPU package, which is imported on instantiation."""

    detects_infinity = False

    def __init__(self) -> None:
        from tanoak._gpu import device, forest_builder, predict

        self.grow_forest, self.use_arrays = forest_builder.grow_forest, device.use_device
        self.predict_means, self.predict_classes = predict.predict_means, predict.predict_classes
        self.predict_leaves, self.predict_oob = predict.predict_leaves, predict.predict_oob

    def rank_features(
        self, schema: Schema, X: FeatureMatrix, y: Array, mask: Bools | None, params: TreeParams, threads: int
    ) -> RankedData:
        from tanoak._gpu.dataset import NumericTrainingSet
        from tanoak._gpu.support import check_fit

        n_classes = tuple(map(len, schema.classes))
        check_fit(X, y.shape[1], n_classes, params)
        # Categorical features are ranked and binned on the host.
        if schema.category_counts.any():
            return CpuBackend().rank_features(schema, X, y, mask, params, threads)
        return NumericTrainingSet(X, y, n_classes, mask, threads)

    def encode_input(
        self, schema: Schema, X: TableLike, model_name: str, expect_names: bool, n_jobs: int | None
    ) -> FeatureMatrix:
        matrix = self._upload_numeric_matrix(schema, X, resolve_thread_count(n_jobs))
        if matrix is None:
            return encode_features(schema, to_host(X), True, model_name, expect_names)
        if expect_names and schema.has_names:
            warn_missing_names(model_name)
        return matrix

    def _upload_numeric_matrix(self, schema: Schema, X: Any, threads: int) -> FeatureMatrix | None:
        """Validate `X` on the device, which is far faster. Return None if the host must encode it."""
        is_host_matrix = type(X) is np.ndarray and X.dtype in NATIVE_DTYPES
        if schema.encoded_indices or not (is_host_matrix or _is_device_array(X)):
            return None
        with self.use_arrays() as device:
            if is_host_matrix and X.nbytes > device.get_free_bytes() // 4:
                return None
            matrix = device.upload(X, threads)
            is_valid = (
                matrix.shape[1:] == (len(schema.columns),) and len(matrix) and matrix.dtype.kind in "biuf"
            )
            return matrix if is_valid and not device.xp.isinf(matrix).any() else None


@cache
def get_backend(device: str) -> Backend:
    """Return the backend for a value of the `device` parameter."""
    match device:
        case "cpu":
            return CpuBackend()
        case "cuda":
            return CudaBackend()
    raise ValueError(f"device must be 'cpu' or 'cuda', not {device!r}.")


def to_host[T](array: T) -> T | Array:
    """Return a NumPy copy of a GPU array, and any other argument unchanged."""
    if not _is_device_array(array):
        return array
    with get_backend("cuda").use_arrays() as device:
        host_array: Array = device.download(device.upload(array))
        return host_array


class DeviceMixin(BaseEstimator):
    """An estimator with a `device` parameter. Once fitted, it can be loaded on a machine without a GPU."""

    device: str

    def __setstate__(self, state: Mapping[str, object]) -> None:
        super().__setstate__(state)
        if self.device == "cuda" and "schema_" in state and not _is_gpu_available():
            self.device = "cpu"
            warn_user("This model has device='cuda', but no GPU is available. Its device is now 'cpu'.")

    def _get_saved_state(self) -> dict[str, object]:
        return {**super()._get_saved_state(), "device": "cpu"}


def _is_device_array(array: object) -> bool:
    # Checking the type first avoids a column lookup in a dataframe's `__getattr__`.
    return hasattr(type(array), "__cuda_array_interface__") and hasattr(array, "__cuda_array_interface__")


def _is_gpu_available() -> bool:
    from tanoak._gpu import device

    try:
        device.get_current_device()
    except device.NoGPUError:
        return False
    return True
