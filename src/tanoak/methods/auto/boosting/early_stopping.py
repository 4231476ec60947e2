"""Choose one number of rounds for the boosters of all folds."""

import time
from collections.abc import Callable, Sequence

from tanoak._utils.thread_pool import map_ordered
from tanoak.methods.auto.boosting.booster import TREES_PER_ROUND, Booster

#: A round improves the held-out loss if it lowers it by this fraction.
_MIN_IMPROVEMENT = 0.0005
#: The boosters' mean overfits later than each does, so rounds within this fraction of the best are kept.
_LOSS_TOLERANCE = 0.002
#: Boosting stops after this many rounds without improvement, plus this fraction of the rounds before them.
_MAX_STALE_ROUNDS, _MAX_STALE_FRACTION = 3, 0.15


def grow_until_converged(
    boosters: Sequence[Booster],
    max_rounds: int,
    deadline: float | None,
    n_threads: int,
    progress: Callable[[int], None],
) -> tuple[int, bool]:
    """Grow the boosters in lockstep. Return the number of rounds to keep, and whether the loss converged.

    The loss is pooled, as a choice per fold would fit the noise of its few held-out rows.
    """

    def advance_booster(booster: Booster) -> float:
        booster.grow_round()
        return booster.compute_held_out_loss()

    best_loss, last_improvement, kept_count = float("inf"), 0, 1
    for round_count in range(1, max_rounds + 1):
        loss = sum(map_ordered(advance_booster, boosters, min(n_threads, len(boosters))))
        progress(TREES_PER_ROUND * len(boosters))
        if loss < best_loss * (1 + _LOSS_TOLERANCE):
            kept_count = round_count
        if loss < best_loss * (1 - _MIN_IMPROVEMENT):
            last_improvement = round_count
        best_loss = min(best_loss, loss)
        if round_count > last_improvement * (1 + _MAX_STALE_FRACTION) + _MAX_STALE_ROUNDS:
            return kept_count, True
        if deadline is not None and time.perf_counter() > deadline:
            break
    return kept_count, False
