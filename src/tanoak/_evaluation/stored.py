"""The evaluation that a model stores: its plan, its score and the hashes of its training rows."""

from dataclasses import dataclass
from typing import Literal, get_args

from tanoak._evaluation.metrics import MetricReport
from tanoak._evaluation.model_steps import list_steps
from tanoak._evaluation.plan import PlanKind
from tanoak._model.schema import Schema

ScoreMethod = Literal["forward", "out_of_bag", "validation"]

#: The key in `Schema.read_config`. It and the field names below are part of the model file format.
EVALUATION_KEY = "evaluation"


@dataclass(frozen=True, kw_only=True)
class StoredEvaluation:
    """How a model was scored, and the result.

    Attributes
    ----------
    plan : {"independent", "repeated", "grouped", "time_ordered"}
        How the training rows depend on each other.
    reason : str
        The evidence for `plan`.
    method : {"forward", "out_of_bag", "validation"} or None
        How rows were held out for `scores`.
    scores : dict or None
        The metrics under `plan`. None if no rows could be held out.
    baseline : dict or None
        The same metrics for a constant predictor.
    groups_copies : bool
        Whether `fit` received the groups of equal rows, so that copies were sampled together.
    """

    plan: PlanKind
    reason: str
    method: ScoreMethod | None = None
    scores: MetricReport | None = None
    baseline: MetricReport | None = None
    groups_copies: bool = False

    def __post_init__(self) -> None:
        has_scores = (
            self.method in get_args(ScoreMethod)
            and isinstance(self.scores, dict)
            and "constant" in (self.baseline or ())
        )
        if self.plan not in get_args(PlanKind) or not (
            has_scores or (self.method, self.scores) == (None, None)
        ):
            raise ValueError(f"the evaluation with plan={self.plan!r} and method={self.method!r} is invalid")


def get_stored_evaluation(model: object) -> StoredEvaluation | None:
    """Return the evaluation that `fit_dataset` stored in an estimator or pipeline, or None."""
    schema = next((getattr(step, "schema_", None) for step in list_steps(model)), None)
    state = schema.read_config.get(EVALUATION_KEY) if isinstance(schema, Schema) else None
    return None if state is None else StoredEvaluation(**state)
