"""The map from a forest's class probabilities to calibrated ones."""

from dataclasses import dataclass

import numpy as np

from tanoak._utils.arrays import Floats

#: Both parameters lie between the reciprocal of this and this.
MAX_PARAMETER = 1e6


@dataclass(frozen=True)
class Calibrator:
    """The map ``softmax(exponent * log(p + offset))``, which preserves the order of a row's classes.

    Attributes
    ----------
    exponent : float
        Above 1 it sharpens the probabilities, and below 1 it flattens them.
    offset : float
        Keeps a class that no tree predicts from having the probability 0.
    """

    exponent: float
    offset: float

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not (isinstance(value, int | float) and 1 / MAX_PARAMETER <= value <= MAX_PARAMETER):
                raise ValueError(f"Calibrator.{name}={value!r} is out of range")

    def transform(self, probabilities: Floats) -> Floats:
        """Calibrate `probabilities` of shape (n_samples, n_classes). A row of NaN stays NaN."""
        rows, labels = np.arange(len(probabilities)), probabilities.argmax(axis=1)
        result: Floats = np.add(probabilities, self.offset, dtype=np.float64, order="C")
        result /= result[rows, labels, None]
        result **= self.exponent
        result /= result.sum(axis=1, keepdims=True)
        # Rounding can turn a near tie into a tie, which `argmax` would resolve differently.
        changed = np.flatnonzero(result.argmax(axis=1) != labels)
        if len(changed):
            result[changed, labels[changed]] = np.nextafter(result[changed].max(axis=1), 1)
        return result
