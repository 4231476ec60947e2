"""Model selection: tune hyperparameters, compare estimators, or sweep one parameter."""

from tanoak._evaluation.splitters import Splits
from tanoak.studies._runner import StudyKwargs
from tanoak.studies.comparison import Comparison, Differences, compare
from tanoak.studies.runs import Runs, Study
from tanoak.studies.sweeping import Sweep, sweep
from tanoak.studies.tuning import Tuning, tune

__all__ = [
    "Comparison",
    "Differences",
    "Runs",
    "Splits",
    "Study",
    "StudyKwargs",
    "Sweep",
    "Tuning",
    "compare",
    "sweep",
    "tune",
]
