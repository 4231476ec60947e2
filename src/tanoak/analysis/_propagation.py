"""Propagate exact TreeSHAP values through the stages before a forest and the link after it.

Every column belongs to a *player*. The user's columns are the first players, and a column that depends on
one player alone belongs to it, so TreeSHAP treats all indicators of a one-hot encoding as one. A column that
mixes several players is a new player, whose value is afterwards divided among them.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tanoak._model.forest import Forest
from tanoak._utils.arrays import Array, Floats
from tanoak._utils.thread_pool import split_range
from tanoak.analysis._division import AffineTrace, Downstream, divide_by_rescaling, divide_by_sampling
from tanoak.analysis._stages import (
    AffineMap,
    BranchedMap,
    ColumnBins,
    ColumnMap,
    Predictor,
    Stage,
    apply_stages,
    count_outputs,
    find_sources,
)
from tanoak.analysis._table_edits import convert_to_floats, replace_columns, select_rows
from tanoak.analysis._tree_shap import compute_tree_shap

#: A sampled path costs a prediction per player. With more, each term is small, which suits rescaling.
_MAX_SAMPLED_PLAYERS = 64
#: The terms of a blend share these in proportion to their weights, because their errors average out.
_SAMPLED_PREDICTIONS_PER_ROW = 1024
_MIN_DONORS, _MAX_DONORS = 4, 32
_JACOBIAN_ELEMENTS_PER_BATCH = 1 << 20
_LINK_QUADRATURE_POINTS = 8


class TracedTable(NamedTuple):
    """The explained rows and the background rows at one stage, and the player of each column."""

    table: Any
    background: Any | None
    players: Array


class Attribution(NamedTuple):
    """Values of shape (n_rows, n_players, n_outputs) that sum to the outputs less `base`."""

    values: Floats
    base: Floats


class PropagationSettings(NamedTuple):
    """The arguments that the terms of a model share."""

    n_threads: int
    #: Whether the values are those of all pairs of players, flattened.
    interactions: bool
    rng: np.random.Generator
    #: The weight of the current term in the model.
    weight: float = 1.0


class _Mixture(NamedTuple):
    """New players, and the function that divides their values into one column for each of `recipients`."""

    players: slice
    recipients: Array
    divide_values: Callable[[Floats], Floats]


class Propagator:
    """Explains one `Predictor` whose input columns belong to `n_players` players."""

    def __init__(self, n_players: int, settings: PropagationSettings) -> None:
        self._n_players, self._settings = n_players, settings
        self._mixtures: list[_Mixture] = []

    def explain_predictor(self, predictor: Predictor, inputs: TracedTable) -> Attribution:
        """Return the values of the players."""
        n_input_players = self._n_players

        def predict_margins(_: Array, table: Any) -> Floats:
            return predictor.predict_margins(table, self._settings.n_threads)

        features = self._trace_stages(predictor.stages, inputs, predict_margins)
        values, base = self._explain_head(predictor, features)
        for players, recipients, divide_values in reversed(self._mixtures):
            values += _sum_by_slot(divide_values(values[:, players]), recipients, self._n_players)
        attribution = Attribution(values[:, :n_input_players] if self._mixtures else values, base)
        return attribution if predictor.link is None else _propagate_link(predictor.link, attribution)

    def _explain_head(self, predictor: Predictor, features: TracedTable) -> Attribution:
        head, (table, background, players), settings = predictor.head, features, self._settings
        n_players, interactions = self._n_players, settings.interactions
        n_slots = n_players**2 if interactions else n_players
        if isinstance(head, Forest):
            slots, groups = np.unique(players, return_inverse=True)
            slots = (slots[:, None] * n_players + slots).ravel() if interactions else slots
            values, base = compute_tree_shap(
                head,
                table,
                settings.n_threads,
                groups=groups,
                background=background,
                interactions=interactions,
            )
            return Attribution(_sum_by_slot(values.reshape(len(values), -1, len(base)), slots, n_slots), base)
        if isinstance(head, AffineMap):
            center = head.center if background is None else background.mean(axis=0)
            slots = players * (n_players + 1) if interactions else players
            values = _sum_by_slot((table - center)[:, :, None] * head.weights, slots, n_slots)
            return Attribution(values, head.function(center))
        total: Any = (0.0, 0.0)
        for weight, term in zip(*head, strict=True):
            propagator = Propagator(n_players, settings._replace(weight=settings.weight * weight))
            values, base = propagator.explain_predictor(term, features)
            total = total[0] + weight * values, total[1] + weight * base
        return Attribution(*total)

    def _trace_stages(
        self, stages: Sequence[Stage], inputs: TracedTable, downstream: Downstream
    ) -> TracedTable:
        """Run `stages`, and record the columns that mix players."""
        for index, stage in enumerate(stages):
            table = stage.function(inputs.table)
            background = None if inputs.background is None else stage.function(inputs.background)
            remaining = partial(_continue_stages, stages[index + 1 :], downstream)
            inputs = TracedTable(table, background, self._assign_players(stage, inputs, table, remaining))
        return inputs

    def _assign_players(
        self, stage: Stage, inputs: TracedTable, outputs: Any, downstream: Downstream
    ) -> Array:
        if isinstance(stage, ColumnMap):
            return np.asarray(inputs.players[stage.sources])
        n_inputs = len(inputs.players)
        n_outputs = count_outputs([stage], n_inputs)
        if isinstance(stage, BranchedMap):
            players = np.empty(n_outputs, np.intp)
            for stages, columns in stage.branches:
                if (sources := find_sources(stages, n_inputs)) is not None:
                    players[columns] = inputs.players[sources]
                else:
                    merged = partial(_merge_branch, outputs, columns, downstream)
                    players[columns] = self._trace_stages(stages, inputs, merged).players
            return players
        if self._settings.interactions:
            raise ValueError(
                "SHAP interaction values require steps that transform each column separately, but forest has "
                "a step that mixes columns, such as PCA or a projection of AutoForest. Use shap_values."
            )
        if isinstance(stage, ColumnBins):
            division = inputs.players, partial(_divide_equally, stage.bins)
        else:
            division = self._plan_division(
                stage, inputs, AffineTrace(inputs.table, stage.weights, outputs, downstream)
            )
        start, self._n_players = self._n_players, self._n_players + n_outputs
        self._mixtures.append(_Mixture(slice(start, self._n_players), *division))
        return np.arange(start, self._n_players)

    def _plan_division(
        self, stage: AffineMap, inputs: TracedTable, trace: AffineTrace
    ) -> tuple[Array, partial[Floats]]:
        """Return the last two fields of a `_Mixture`."""
        (players, groups), background = np.unique(inputs.players, return_inverse=True), inputs.background
        if stage.spread is None or len(players) > _MAX_SAMPLED_PLAYERS:
            center = stage.center if background is None else background.mean(axis=0)
            return inputs.players, partial(divide_by_rescaling, trace, center)
        rng, n_predictions = self._settings.rng, _SAMPLED_PREDICTIONS_PER_ROW * self._settings.weight
        n_donors = int(np.clip(n_predictions / (2 * len(players)), _MIN_DONORS, _MAX_DONORS))
        if background is None:
            noise = rng.normal(size=(n_donors, len(stage.spread)))
            noise = (noise - noise.mean(axis=0)) / noise.std(axis=0)
            donors = stage.center + (noise * stage.spread if stage.spread.ndim == 1 else noise @ stage.spread)
        else:
            donors = background[np.resize(rng.permutation(len(background)), n_donors)]
        return players, partial(divide_by_sampling, trace, groups, donors, rng)


def _sum_by_slot(values: Floats, slots: Array, n_slots: int) -> Floats:
    """Add the entry `i` of the second axis of `values` to the entry `slots[i]` of the result."""
    if len(slots) == n_slots and (slots == np.arange(n_slots)).all():
        return values
    n_rows, n_columns, n_outputs = values.shape
    indicator = sparse.csr_array((np.ones(n_columns), (slots, np.arange(n_columns))), (n_slots, n_columns))
    sums: Floats = indicator @ values.transpose(1, 0, 2).reshape(n_columns, -1)
    return sums.reshape(n_slots, n_rows, n_outputs).transpose(1, 0, 2).copy()


def _continue_stages(stages: Sequence[Stage], downstream: Downstream, rows: Array, table: Any) -> Floats:
    return downstream(rows, apply_stages(stages, table))


def _merge_branch(outputs: Any, columns: Array, downstream: Downstream, rows: Array, table: Any) -> Floats:
    merged = replace_columns(select_rows(outputs, rows), columns.tolist(), convert_to_floats(table))
    return downstream(rows, merged)


def _divide_equally(bins: Array, values: Floats) -> Floats:
    return np.asarray(values[:, bins] / np.bincount(bins)[bins, None])


def _propagate_link(link: Callable[[Floats], Floats], attribution: Attribution) -> Attribution:
    """Multiply each row's values by the mean Jacobian of `link` on the line from the base to the row."""
    values, base = attribution
    new_base = link(base[None])[0]
    result = np.empty((*values.shape[:2], len(new_base)))
    for rows in split_range(len(values), max(1, _JACOBIAN_ELEMENTS_PER_BATCH // len(base) ** 2)):
        deltas, scales = values[rows].sum(axis=1), np.abs(values[rows]).sum(axis=1)
        scales = np.maximum(scales, 1e-8 * np.abs(base) + 1e-100)
        jacobians = _integrate_jacobians(link, base, deltas, 1e-5 * scales)
        # Broyden's rank-one update removes the quadrature error from the sum of the values.
        errors = link(base + deltas) - new_base - np.einsum("ni,nio->no", deltas, jacobians)
        norms = ((deltas / scales) ** 2).sum(axis=1, keepdims=True)
        directions = deltas / scales**2 / np.where(norms > 1e-20, norms, np.inf)
        result[rows] = values[rows] @ (jacobians + directions[:, :, None] * errors[:, None])
    return Attribution(result, new_base)


def _integrate_jacobians(
    link: Callable[[Floats], Floats], base: Floats, deltas: Floats, steps: Floats
) -> Floats:
    """Return shape (n_rows, n_inputs, n_outputs), from forward differences at Gauss-Legendre points."""
    n_rows, width = deltas.shape
    shifts = steps[:, :, None] * np.eye(width)
    total: Any = 0.0
    for point, weight in zip(*np.polynomial.legendre.leggauss(_LINK_QUADRATURE_POINTS), strict=True):
        points = base + deltas * (point + 1) / 2
        shifted = link((points[:, None] + shifts).reshape(-1, width)).reshape(n_rows, width, -1)
        total += weight / 2 * (shifted - link(points)[:, None])
    return np.asarray(total / steps[:, :, None])
