"""A predicted curve, with the interface of scikit-survival's `StepFunction`."""

import numpy as np
from numpy.typing import ArrayLike

from tanoak._utils.arrays import Floats


class StepFunction:
    """A right-continuous step function of time. It stores only the times at which its value changes.

    Parameters
    ----------
    x : ndarray of shape (n_times,)
        The times, in ascending order. The array is shared, not copied.
    y : ndarray of shape (n_times,)
        The value from each time on.
    initial_value : float
        The value before the first time.
    """

    #: The scale and the offset of scikit-survival's class, in which the value is `a * y + b`.
    a, b = 1.0, 0.0

    def __init__(self, x: Floats, y: Floats, initial_value: float) -> None:
        values = np.append(initial_value, y)
        self.x, self._jump_indices = x, np.flatnonzero(values[1:] != values[:-1])
        self._values = np.append(initial_value, y[self._jump_indices])

    @property
    def y(self) -> Floats:
        """The value at each time in `x`."""
        return self._values.repeat(np.diff(self._jump_indices, prepend=0, append=len(self.x)))

    @property
    def domain(self) -> tuple[float, float]:
        """The lowest and the highest time at which the function is defined."""
        return 0.0, float(self.x[-1])

    def __call__(self, x: ArrayLike) -> Floats:
        """Evaluate the function.

        Parameters
        ----------
        x : float or array-like of shape (n_values,)
            Times within `domain`.

        Returns
        -------
        y : float or ndarray of shape (n_values,)
            A scalar if there is one time, as in scikit-survival.
        """
        times = np.atleast_1d(np.asarray(x, np.float64))
        if not (is_inside := (times >= 0) & (times <= self.x[-1])).all():
            raise ValueError(
                f"x must be within the training times, {list(self.domain)}. Got {times[~is_inside][0]}."
            )
        values: Floats = self._values[np.searchsorted(self.x[self._jump_indices], times, "right")]
        return values[0] if len(values) == 1 else values

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StepFunction) and np.array_equal([self.x, self.y], [other.x, other.y])

    def __repr__(self) -> str:
        return f"StepFunction(x={self.x!r}, y={self.y!r})"
