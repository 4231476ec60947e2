"""The leaves of a survival forest. A leaf stores its own event times only, and never a whole curve."""

from typing import NamedTuple

from tanoak._utils.arrays import Floats, Int32s, Int64s


class HazardSteps(NamedTuple):
    """The discrete hazard of each leaf, as a CSR matrix of a forest's value rows by the distinct times.

    The Nelson-Aalen estimate is the cumulative sum of the hazards, and the Kaplan-Meier estimate is the
    cumulative product of their complements.
    """

    #: The first step of each leaf, followed by the number of steps.
    offsets: Int64s
    #: In ascending order within a leaf.
    time_indices: Int32s
    #: The fraction of the leaf's weight at risk that has the event.
    hazards: Floats

    def slice_leaves(self, start: int, stop: int) -> "HazardSteps":
        """Return the steps of the leaves in `range(start, stop)`."""
        offsets = self.offsets[start : stop + 1]
        steps = slice(offsets[0], offsets[-1])
        return HazardSteps(offsets - offsets[0], self.time_indices[steps], self.hazards[steps])

    def validate_arrays(self, n_leaves: int, n_times: int) -> None:
        """Raise ValueError unless a kernel can index these arrays safely."""
        n_steps = len(self.hazards)
        expected = [("int64", (n_leaves + 1,)), ("int32", (n_steps,)), ("float64", (n_steps,))]
        if [(array.dtype.name, array.shape) for array in self] != expected:
            raise ValueError("the dtypes or shapes of its hazard steps do not match its leaves")
        if (
            self.offsets[0] != 0
            or self.offsets[-1] != n_steps
            or (self.offsets[1:] < self.offsets[:-1]).any()
        ):
            raise ValueError("the offsets of its hazard steps are out of order")
        if not ((self.time_indices >= 0) & (self.time_indices < n_times)).all():
            raise ValueError(f"the time index of a hazard step is outside [0, {n_times})")
        if not ((self.hazards >= 0) & (self.hazards <= 1)).all():
            raise ValueError("a hazard is outside [0, 1]")
