"""Start every candidate with a few trees, then add trees where they reduce the blend's error the most.

A candidate assigns the rows to folds and trains one small *member* per fold on the other folds. A member,
including its projection, never sees its own fold, so each assignment gives every row an out-of-fold
prediction. The members are also the final model: nothing is refitted.
"""

import math
import time

import numpy as np

from tanoak._evaluation.bagging import group_time_blocks
from tanoak._evaluation.calibration import fit_calibrator
from tanoak._evaluation.splitters import TrainTestSplit, assign_folds
from tanoak._utils.arrays import Array, Floats
from tanoak._utils.thread_pool import map_ordered
from tanoak.methods._base import HeldOutOutputs
from tanoak.methods._validation import N_FOLDS, SUFFICIENT_TEST_ROWS, compute_error_gram, cross_fit_blend
from tanoak.methods.auto._blending import decompose_errors, fit_blend_weights
from tanoak.methods.auto._candidates import CandidateConfig, CandidateState, list_configs
from tanoak.methods.auto._progress import SearchProgress
from tanoak.methods.auto._trainer import MemberTrainer
from tanoak.methods.auto.boosting.booster import TREES_PER_ROUND
from tanoak.methods.auto.boosting.early_stopping import grow_until_converged
from tanoak.methods.auto.members import Member
from tanoak.methods.auto.projections import sample_indices
from tanoak.methods.auto.report import BlendReport

#: Limits on the stored out-of-fold predictions: rows, and rows times classes.
_MAX_VALIDATION_ROWS, _MAX_VALIDATION_ELEMENTS = 20_000, 500_000
#: The blend has converged when infinite forests would reduce its squared error by less than this fraction.
_CONVERGENCE_TOLERANCE = 0.002
_TREES_PER_MEMBER = 3
#: The budget for additional trees, in multiples of a candidate's initial tree count.
_ADDITIONAL_TREE_BUDGET = 6
_MAX_TREES_PER_CANDIDATE = 2500
_MAX_BOOSTING_ROUNDS = 50
#: Under a time budget, the factor on that limit, and a boosted candidate's fraction of the remaining time.
_BUDGETED_ROUNDS_FACTOR, _BOOSTING_TIME_FRACTION = 4, 0.4
#: Above this many rows, only `_LARGE_TABLE_FOLDS` folds are boosted, and only their rows are validated.
_MAX_SMALL_TABLE_ROWS, _LARGE_TABLE_FOLDS = 6000, 3
# On a smaller table most of the time is spent holding the GIL.
_MIN_ELEMENTS_FOR_THREADS = 10_000
#: The time of `score_forward` relative to that of `grow_blend`: it grows one replicate instead of two.
FORWARD_COST = 0.5


class BlendSearch:
    """The state of one AutoForest fit."""

    def __init__(self, trainer: MemberTrainer, rng: np.random.Generator, progress: SearchProgress) -> None:
        self._trainer, self._rng, self._progress = trainer, rng, progress
        self._data = data = group_time_blocks(trainer.data)
        self._n_threads = trainer.n_threads if data.X.table.size >= _MIN_ELEMENTS_FOR_THREADS else 1
        self._boosting_folds = assign_folds(data, N_FOLDS, rng)
        # Folds of groups can differ too much for some to represent the others.
        is_large = data.n_rows > _MAX_SMALL_TABLE_ROWS and (data.groups is None or data.has_copies)
        rows = np.flatnonzero(self._boosting_folds < (_LARGE_TABLE_FOLDS if is_large else N_FOLDS))
        max_rows = max(SUFFICIENT_TEST_ROWS, _MAX_VALIDATION_ELEMENTS // max(1, data.n_classes))
        self._validation_indices = rows[sample_indices(len(rows), min(_MAX_VALIDATION_ROWS, max_rows), rng)]
        self._validation_data = data.take_rows(self._validation_indices)
        self._targets = self._validation_data.build_target_matrix()
        self._has_boosting_converged = True
        self.candidates: list[CandidateState] = []

    def grow_blend(self, effort: float, deadline: float | None) -> str:
        """Grow the candidates, and return the stop reason. Timing has no effect if `deadline` is None."""
        configs = list_configs(self._data, self._trainer.views.scaled.shape[1])
        if deadline is None:
            for config in configs:
                self._start_candidate(config, effort, None)
        else:
            self._start_candidates_by_deadline(configs, effort, deadline)
        budget, is_limited = effort * _ADDITIONAL_TREE_BUDGET, not self._has_boosting_converged
        while ranked := self._rank_unconverged_candidates():
            if deadline is None:
                feasible = (state for state in ranked if state.doubling_cost <= budget)
            else:
                feasible = (state for state in ranked if time.perf_counter() + 1.2 * state.seconds < deadline)
            if (candidate := next(feasible, None)) is None:
                is_limited = True
                break
            budget -= candidate.doubling_cost
            self._add_members(candidate, candidate.tree_count)
        limit = "effort limit" if deadline is None else "time budget"
        return f"the {limit} was reached" if is_limited else "the score converged"

    def fit_weights(self) -> tuple[Floats, HeldOutOutputs]:
        """Return each candidate's weight, and the cross-fitted outputs of the blend."""
        data = self._validation_data
        weights, blend = cross_fit_blend(
            self._stack_outputs(),
            data,
            lambda gram: self._solve_weights(gram, data.n_rows).repeat(2) / 2,
            self._rng,
            self._stack_calibrated_outputs(),
        )
        return 2 * weights[::2], blend

    def score_candidates(self) -> Floats:
        """Return each candidate's out-of-fold score."""
        return np.array(list(map(self._score_candidate, self.candidates)))

    def score_forward(self, split: TrainTestSplit) -> tuple[HeldOutOutputs, Floats]:
        """Refit the members and weights on `split.train`, and return the blend and each candidate's score."""
        self._progress.print_step("refitting on the earlier rows, to score the latest")
        trainer = self._trainer
        test = split.test[sample_indices(len(split.test), len(self._validation_indices), self._rng)]
        output_range = trainer.compute_output_range(split.train)

        def predict_test_rows(task: tuple[int, int]) -> Floats:
            candidate, seed = self.candidates[task[0]], task[1]
            member = trainer.train_member(candidate.config, split.train, candidate.tree_count, seed, 1)
            return member.predict_outputs(trainer.views, test, output_range, self._targets.shape[1])

        repeats = [1 if state.config.variant == "boosted" else N_FOLDS for state in self.candidates]
        tasks = [(index, int(self._rng.integers(2**62))) for index in np.repeat(range(len(repeats)), repeats)]
        outputs = np.zeros((len(repeats), len(test), self._targets.shape[1]))
        member_outputs = map_ordered(predict_test_rows, tasks, min(self._n_threads, len(tasks)))
        for (index, _), member_output in zip(tasks, member_outputs, strict=True):
            outputs[index] += member_output / repeats[index]
        is_train, row_weights = np.isin(self._validation_indices, split.train), self._validation_data.weights
        errors = (self._stack_calibrated_outputs() - self._targets)[:, is_train]
        gram = compute_error_gram(errors, None if row_weights is None else row_weights[is_train])
        blend = np.tensordot(self._solve_weights(gram, errors.shape[1]), outputs, axes=1)
        test_data = trainer.data.take_rows(test)
        return HeldOutOutputs(test_data, blend), np.array(list(map(test_data.score_outputs, outputs)))

    def build_report(self, weights: Floats, scores: Floats, stop_reason: str) -> BlendReport:
        """Summarize the candidates in descending order of `weights`."""
        records = []
        for index in np.argsort(-weights, kind="stable"):
            candidate = self.candidates[index]
            config, tree_count, limits = candidate.config, candidate.total_tree_count, (0, 0)
            if tree_count:
                n_features = len(candidate.members[0].forests[0].category_counts)
                limits = self._trainer.resolve_max_features(config, n_features), config.min_samples_leaf
            records.append((config.name, weights[index], scores[index], tree_count, *limits))
        names, weights, scores, trees, features, leaf_sizes = map(np.array, zip(*records, strict=True))
        return BlendReport(names, weights, scores, trees, features, leaf_sizes, stop_reason)

    def _start_candidate(self, config: CandidateConfig, effort: float, deadline: float | None) -> None:
        # On a small table the fixed cost of a member dominates, so more trees add little time.
        n_rows, n_features = self._data.X.shape
        size_factor = min(3, 0.7 + 900 / (n_rows * max(1, math.sqrt(n_features) / 8)))
        n_trees = effort * _TREES_PER_MEMBER * size_factor * (0.7 if config.has_large_max_features else 1.3)
        candidate = CandidateState(config, np.zeros((2, *self._targets.shape)), max(1, round(n_trees)))
        if config.variant != "boosted":
            self._add_members(candidate, candidate.initial_tree_count)
        elif self._has_boosting_converged:
            self._add_boosted_members(candidate, effort, deadline)
        else:
            # Deeper trees have used all their rounds, so shallower ones would underfit.
            return
        self.candidates.append(candidate)

    def _start_candidates_by_deadline(
        self, configs: list[CandidateConfig], effort: float, deadline: float
    ) -> None:
        """Time the smallest default forest, and size the other forests to take half of the remaining time."""
        self._start_candidate(configs[0], 0, deadline)
        seconds_per_effort = 4 * len(configs) * _TREES_PER_MEMBER * self.candidates[0].seconds
        for config in configs[1:]:
            remaining_seconds = deadline - time.perf_counter()
            if 3 * max(candidate.seconds for candidate in self.candidates) < remaining_seconds:
                max_effort = (
                    math.inf if config.variant == "boosted" else remaining_seconds / seconds_per_effort
                )
                self._start_candidate(config, min(effort, max_effort), deadline)

    def _rank_unconverged_candidates(self) -> list[CandidateState]:
        """Return the candidates that need more trees, in descending order of error reduction per cost."""
        data = self._validation_data
        raw_gram, gram = (
            compute_error_gram(outputs - self._targets, data.weights)
            for outputs in (self._stack_outputs(), self._stack_calibrated_outputs())
        )
        weights, (asymptotic_gram, variances) = (
            self._solve_weights(gram, data.n_rows),
            decompose_errors(raw_gram),
        )
        gains = weights**2 * variances
        if not gains.sum() > _CONVERGENCE_TOLERANCE * (weights @ asymptotic_gram @ weights):
            return []
        initial, current = np.array([(c.initial_tree_count, c.tree_count) for c in self.candidates]).T
        is_eligible = (gains > gains.sum() / 20) & (4 * N_FOLDS * current <= _MAX_TREES_PER_CANDIDATE)
        is_eligible &= [
            state.config.variant != "boosted" and state.total_tree_count > 0 for state in self.candidates
        ]
        order = np.argsort(gains * initial / current)[::-1]
        return [self.candidates[index] for index in order if is_eligible[index]]

    def _stack_outputs(self) -> Floats:
        return np.concatenate([candidate.replicate_outputs for candidate in self.candidates])

    def _stack_calibrated_outputs(self) -> Floats:
        return np.concatenate([candidate.calibrated_outputs for candidate in self.candidates])

    def _solve_weights(self, gram: Floats, n_rows: int) -> Floats:
        """Return the weights of the raw outputs, given the error Gram matrix of the calibrated ones.

        A forest's probabilities are flatter than a booster's, which only calibration makes comparable. The
        model calibrates once, after blending, so a candidate's weight takes over its calibrator's exponent.
        """
        exponents = [state.calibrator.exponent if state.calibrator else 1 for state in self.candidates]
        weights = fit_blend_weights(gram, n_rows) * exponents
        return weights / float(weights.sum())

    def _score_candidate(self, candidate: CandidateState) -> float:
        return self._validation_data.score_outputs(candidate.replicate_outputs.mean(axis=0))

    def _add_members(self, candidate: CandidateState, n_trees: int) -> None:
        """Train a member of `n_trees` trees for each fold of each replicate."""
        start_time, trainer = time.perf_counter(), self._trainer
        trainer.rank_shared_features(candidate.config)
        assignments = [assign_folds(self._data, N_FOLDS, self._rng) for _ in candidate.output_sums]
        tasks = [
            (sums, folds == fold, int(self._rng.integers(2**62)))
            for sums, folds in zip(candidate.output_sums, assignments, strict=True)
            for fold in range(folds.max() + 1)
        ]
        threads_per_task = math.ceil(self._n_threads / len(tasks))

        def train_fold(task: tuple[Floats, Array, int]) -> Member:
            sums, is_test, seed = task
            # A single row or group cannot be held out.
            train = np.flatnonzero(is_test if is_test.all() else ~is_test)
            member = trainer.train_member(candidate.config, train, n_trees, seed, threads_per_task)
            self._add_held_out_outputs(member, is_test, n_trees, sums)
            return member

        for member in map_ordered(train_fold, tasks, min(self._n_threads, len(tasks))):
            candidate.members.append(member)
            self._progress.add_trees(sum(map(len, member.forests)))
        candidate.seconds += time.perf_counter() - start_time
        self._finish_step(candidate, n_trees)

    def _add_boosted_members(self, candidate: CandidateState, effort: float, deadline: float | None) -> None:
        """Boost a member for each fold that has validation rows."""
        trainer, max_rounds = self._trainer, math.ceil(effort * _MAX_BOOSTING_ROUNDS)
        if deadline is not None:
            max_rounds *= _BUDGETED_ROUNDS_FACTOR
            deadline -= (1 - _BOOSTING_TIME_FRACTION) * (deadline - time.perf_counter())
        folds = self._boosting_folds
        test_masks = [folds == fold for fold in np.unique(folds[self._validation_indices])]
        boosters = [
            trainer.create_booster(candidate.config, np.flatnonzero(~is_test), int(self._rng.integers(2**62)))
            for is_test in test_masks
        ]
        round_count, self._has_boosting_converged = grow_until_converged(
            boosters, max_rounds, deadline, self._n_threads, self._progress.add_trees
        )
        n_trees = round_count * TREES_PER_ROUND
        for booster, is_test in zip(boosters, test_masks, strict=True):
            candidate.members.append(trainer.convert_booster(booster, round_count))
            self._add_held_out_outputs(candidate.members[-1], is_test, n_trees, candidate.output_sums)
        self._finish_step(candidate, n_trees)

    def _add_held_out_outputs(self, member: Member, is_test: Array, n_trees: int, sums: Floats) -> None:
        if (is_scored := is_test[self._validation_indices]).any():
            trainer, rows = self._trainer, self._validation_indices[is_scored]
            outputs = member.predict_outputs(trainer.views, rows, trainer.output_range, sums.shape[-1])
            sums[..., is_scored, :] += n_trees * outputs

    def _finish_step(self, candidate: CandidateState, n_trees: int) -> None:
        candidate.tree_count += n_trees
        if (data := self._validation_data).is_classification:
            outputs = candidate.replicate_outputs.mean(axis=0)
            candidate.calibrator = fit_calibrator(outputs, data.y, data.weights)
        if self._progress.is_verbose:
            self._progress.print_step(
                f"{candidate.config.name}: {candidate.total_tree_count:,} trees, "
                f"held-out score {self._score_candidate(candidate):.4f}"
            )
