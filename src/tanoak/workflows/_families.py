"""Tell the forest families from other models, without importing their classes."""

from typing import Literal

from tanoak._model.forest import Criterion
from tanoak.tables._schema.estimator_schema import get_last_step

#: "" is any other model.
Family = Literal["survival", "causal", "anomaly", ""]

_FAMILIES: dict[Criterion | None, Family] = {
    Criterion.LOG_RANK: "survival",
    Criterion.CAUSAL: "causal",
    Criterion.ISOLATION: "anomaly",
}


def get_family(model: object) -> Family:
    """Return the family of an estimator, or of the last step of a pipeline."""
    return _FAMILIES.get(getattr(get_last_step(model), "_criterion", None), "")
