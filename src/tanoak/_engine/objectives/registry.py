"""The objective of each criterion."""

from tanoak._engine.objectives.absolute_error import AbsoluteErrorObjective
from tanoak._engine.objectives.base import Objective
from tanoak._engine.objectives.causal import CausalObjective
from tanoak._engine.objectives.entropy import EntropyObjective
from tanoak._engine.objectives.isolation import IsolationObjective
from tanoak._engine.objectives.log_rank import LogRankObjective
from tanoak._engine.objectives.poisson import PoissonObjective
from tanoak._engine.objectives.quadratic import QuadraticObjective
from tanoak._model.forest import Criterion

OBJECTIVES: dict[Criterion, type[Objective]] = {
    Criterion.GINI: QuadraticObjective,
    Criterion.SQUARED_ERROR: QuadraticObjective,
    Criterion.ENTROPY: EntropyObjective,
    Criterion.CAUSAL: CausalObjective,
    Criterion.POISSON: PoissonObjective,
    Criterion.ABSOLUTE_ERROR: AbsoluteErrorObjective,
    Criterion.LOG_RANK: LogRankObjective,
    Criterion.ISOLATION: IsolationObjective,
}
