"""Grow a forest on the device. Tree `i` is the CPU engine's tree `i`, however the trees are batched."""

from collections.abc import Callable

import numpy as np

from tanoak._engine.categories.binning import NO_BINS, TreeBins, compute_tree_bins
from tanoak._engine.categories.plan import plan_categories
from tanoak._engine.categories.sets import convert_category_splits
from tanoak._engine.data.dataset import TrainingSet
from tanoak._engine.growth.params import Splitter, TreeParams
from tanoak._engine.growth.resolved_params import UNLIMITED, resolve_node_limits
from tanoak._engine.sampling import Sampler
from tanoak._engine.splitting.feature_order import build_permutation_table
from tanoak._gpu.dataset import DeviceDataset, NumericTrainingSet, upload_training_set
from tanoak._gpu.device import Device, DeviceArray, use_device
from tanoak._gpu.kernels.sampling import SampleWeights, create_roots
from tanoak._gpu.kernels.state import Context, DevicePermutations, GrowthParams, InBagRows, count_mask_words
from tanoak._gpu.launch_config import plan_launches
from tanoak._gpu.leaf_limit import limit_leaf_count
from tanoak._gpu.linker import BuildOptions
from tanoak._gpu.predict import cache_device_forest
from tanoak._gpu.sampling import DeviceSampler
from tanoak._gpu.tree_builder import grow_from_roots, write_trees
from tanoak._gpu.workspace import allocate_pool, allocate_scratch, choose_batch_size
from tanoak._model.forest import Forest, Tree
from tanoak._utils.arrays import Int64s, concatenate_chunks

#: A histogram's prefix sum counts a row's weight up to three times.
_MAX_INT32_WEIGHT = 2**31 // 3


def grow_forest(
    training: TrainingSet | NumericTrainingSet,
    tree_params: TreeParams,
    sampler: Sampler,
    trees: range,
    threads: int,
    progress: Callable[[int], None] | None = None,
) -> Forest:
    """Grow the trees with these indices, passing `progress` the size of each finished batch."""
    with use_device() as device:
        if isinstance(training, NumericTrainingSet):
            plan, dataset = None, training.dataset
        else:
            plan = plan_categories(training, tree_params)
            dataset = upload_training_set(device, plan.training if plan else training, threads)
        bins_per_tree = len(plan.layout.source_feature) * dataset.table.n_rows if plan else 0
        builder = _BatchBuilder(
            device, dataset, plan.params if plan else tree_params, sampler, bins_per_tree, len(trees)
        )
        n_categories = np.zeros(dataset.table.n_features, np.int32)
        if isinstance(training, TrainingSet):
            n_categories = training.columns.n_categories
        forests = []
        for first in range(0, len(trees), builder.batch_size):
            batch = trees[first : first + builder.batch_size]
            bins = compute_tree_bins(plan, sampler, batch, threads) if plan else NO_BINS
            device_arrays, starts = builder.grow_trees(batch, bins, threads)
            arrays = Tree._make(device.download(array, threads) for array in device_arrays)
            forest = Forest(arrays, starts, n_categories, training.n_classes, tree_params.criterion)
            if tree_params.max_leaf_nodes:
                forest = limit_leaf_count(forest, tree_params.max_leaf_nodes, threads)
            elif batch == trees and not plan:
                # Nearly every forest goes on to predict, which then needs no upload.
                cache_device_forest(device, forest, device_arrays)
            forests.append(convert_category_splits(plan, bins, forest) if plan else forest)
            del device_arrays
            if progress is not None:
                progress(len(batch))
    return _concatenate_forests(forests)


def _concatenate_forests(forests: list[Forest]) -> Forest:
    """Join the batches, releasing each once it is copied."""
    if len(forests) == 1:
        return forests[0]
    metadata, count = (forests[0].category_counts, forests[0].n_classes, forests[0].criterion), len(forests)
    batches = (forests.pop(0) for _ in range(count))
    sizes, *arrays = concatenate_chunks(
        ((np.diff(batch.starts, axis=0), *batch.arrays) for batch in batches), count
    )
    return Forest(Tree(*arrays), np.cumsum([(0, 0, 0), *sizes], axis=0, dtype=np.int64), *metadata)


class _BatchBuilder:
    """The state on the device that all batches of one fit share."""

    def __init__(
        self,
        device: Device,
        dataset: DeviceDataset,
        tree_params: TreeParams,
        sampler: Sampler,
        bins_per_tree: int,
        n_trees: int,
    ) -> None:
        self._device, self._table, self._tree_params = device, dataset.table, tree_params
        self._sampler, table = DeviceSampler(device, sampler, dataset.row_order), dataset.table
        has_row_weights = sampler.is_weighted and not sampler.weights_are_probabilities
        self._row_weights = device.xp.ones(table.n_rows)
        if has_row_weights:
            self._row_weights = device.upload(np.asarray(sampler.weights, np.float64)).take(dataset.row_order)
        has_integer_weights = not (has_row_weights or tree_params.balance_each_tree)
        self._params = _create_params(device, dataset, tree_params, sampler, has_integer_weights)
        # A drawn group can hold any number of rows.
        max_draws = int(sampler.sampling_table.sample_sizes.sum()) if sampler.groups is None else UNLIMITED
        self._int32_sums = has_integer_weights and table.n_classes > 0 and max_draws < _MAX_INT32_WEIGHT
        options = BuildOptions(
            int32_sums=self._int32_sums,
            random_splits=tree_params.splitter == Splitter.RANDOM,
            category_bins=bins_per_tree > 0,
        )
        max_tree_rows, self._bins_per_tree = min(table.n_rows, max_draws), bins_per_tree
        self._configs = plan_launches(device, options, table.n_classes, max_tree_rows, n_trees)
        self.batch_size = choose_batch_size(
            device, table, tree_params.max_features, max_tree_rows, bins_per_tree, n_trees
        )

    def grow_trees(self, trees: range, bins: TreeBins, threads: int) -> tuple[Tree, Int64s]:
        """Return the trees' arrays, still on the device, and their `Forest.starts`."""
        context = self._create_roots(trees, bins, threads)
        return write_trees(
            self._device, context, grow_from_roots(self._device, context, self._configs, len(trees))
        )

    def _create_roots(self, trees: range, bins: TreeBins, threads: int) -> Context:
        device, xp, table, max_features = (
            self._device,
            self._device.xp,
            self._table,
            self._tree_params.max_features,
        )
        draw_counts = self._sampler.draw_counts(trees)
        stride = int(device.download((draw_counts > 0).sum(axis=1)).max())
        size = len(trees) * stride
        in_bag = InBagRows(
            rows=xp.empty(size, np.int32),
            weights=xp.empty(size, np.int32 if self._int32_sums else np.float64),
            stride=stride,
            constant_masks=xp.empty((size // 2 + 1) * count_mask_words(table.n_features), np.int32),
            max_features=device.upload(bins.max_features)
            if self._bins_per_tree
            else xp.full(len(trees), max_features, np.int32),
            category_bins=device.upload(bins.row_bins, threads),
            bins_per_tree=bins.row_bins.shape[1],
        )
        scratch, largest = allocate_scratch(device, in_bag, table.n_classes, max_features), self._configs[-1]
        context = Context(
            table, self._params, in_bag, scratch, allocate_pool(device, 2 * size), largest.memory
        )
        weights = SampleWeights(draw_counts, self._row_weights, self._compute_class_weights(draw_counts))
        launch = device.bind_kernel(
            create_roots,
            context,
            self._sampler.table,
            weights,
            options=BuildOptions(int32_sums=True),
            block_size=largest.block_size,
            shared_words=largest.memory.class_fractions,
        )
        launch(len(trees), trees.start)
        return context

    def _compute_class_weights(self, draw_counts: DeviceArray) -> DeviceArray:
        """Return each tree's weight for each class: ones, or what balances the classes of its sample."""
        xp, n_classes = self._device.xp, self._table.n_classes
        if not self._tree_params.balance_each_tree:
            return xp.ones((len(draw_counts), max(1, n_classes)))
        labels = self._table.targets.astype(np.int64)
        sizes = xp.stack(
            [xp.bincount(labels, counts.astype(np.float64), n_classes) for counts in draw_counts]
        )
        return sizes.sum(axis=1, keepdims=True) / (
            (sizes > 0).sum(axis=1, keepdims=True) * xp.maximum(sizes, 1)
        )


def _create_params(
    device: Device,
    dataset: DeviceDataset,
    tree_params: TreeParams,
    sampler: Sampler,
    has_integer_weights: bool,
) -> GrowthParams:
    limits, table = (
        resolve_node_limits(tree_params),
        build_permutation_table(dataset.distinct_counts, sampler.sampling_table.seed),
    )
    return GrowthParams(
        max_constant_draws=limits["max_constant_draws"],
        max_depth=min(tree_params.max_depth or UNLIMITED, (tree_params.max_leaf_nodes or UNLIMITED) - 1),
        min_rows_to_split=limits["min_rows_to_split"],
        min_rows=limits["min_rows"],
        min_weight_fraction=limits["min_weight_fraction"],
        min_decrease=float(limits["min_decrease"]),
        has_integer_weights=has_integer_weights,
        permutations=DevicePermutations(
            device.upload(table.positions),
            device.upload(table.features),
            table.n_features,
            table.n_permutations,
        ),
    )
