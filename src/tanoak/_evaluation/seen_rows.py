"""Find the test rows that a model saw in training, from hashes of its training rows."""

import base64
import math
from typing import NamedTuple, Self

import numpy as np

from tanoak._evaluation.duplicates import RowHashes, compute_row_hashes, find_duplicate_rows
from tanoak._utils.arrays import Array, Bools
from tanoak._utils.typing import FeatureMatrix

#: The key in `Schema.read_config`. It is part of the model file format.
TRAINING_ROWS_KEY = "training_rows"
#: With a million training rows, one new row in 280 million then matches by accident.
_HASH_BYTES = 6
_HASH_MASK = np.uint64(2 ** (8 * _HASH_BYTES) - 1)
_MAX_STANDARD_ERRORS = 4


class SeenRows(NamedTuple):
    """The test rows that equal a training row in all features and in the target."""

    row_count: int
    #: The rows to keep out of a score: the equal ones, unless chance explains their number.
    is_excluded: Bools


class TrainingRowIndex(NamedTuple):
    """The distinct hashes of the training rows."""

    hashes: RowHashes
    #: The probability that a new row equals a training row by chance.
    match_probability: float

    @classmethod
    def from_rows(cls, X: FeatureMatrix, y: Array) -> Self:
        """Index an encoded matrix and an encoded 1-D target."""
        hashes, counts = np.unique(compute_row_hashes(X, y) & _HASH_MASK, return_counts=True)
        if len(hashes) == len(y) or find_duplicate_rows(X, y).are_copies:
            return cls(hashes, 0.0)
        # The Good-Turing estimate: a new row is unseen as often as a training row is unique.
        return cls(hashes, 1 - int(np.count_nonzero(counts == 1)) / len(y))

    @classmethod
    def from_json(cls, state: dict[str, str | float]) -> Self:
        """Invert `to_json`."""
        packed = np.frombuffer(base64.b64decode(str(state["hashes"])), np.uint8).reshape(-1, _HASH_BYTES)
        hashes = np.pad(packed, [(0, 0), (0, 8 - _HASH_BYTES)]).view("<u8")[:, 0]
        if not (0 <= (probability := float(state["match_probability"])) <= 1 and len(hashes)):
            raise ValueError(f"match_probability={probability} of {len(hashes)} row hashes is invalid")
        return cls(hashes, probability)

    def to_json(self) -> dict[str, str | float]:
        """Return the state that a model file stores."""
        packed = self.hashes.astype("<u8").view(np.uint8).reshape(-1, 8)[:, :_HASH_BYTES].tobytes()
        return {"hashes": base64.b64encode(packed).decode(), "match_probability": self.match_probability}

    def find_seen_rows(self, X: FeatureMatrix, y: Array) -> SeenRows:
        """Look up rows that are encoded like the training rows."""
        is_seen = np.isin(compute_row_hashes(X, y) & _HASH_MASK, self.hashes)
        count, probability = int(np.count_nonzero(is_seen)), self.match_probability
        # `match_probability` is itself estimated from a sample.
        variance = probability * (1 - probability) * (1 / len(y) + 1 / len(self.hashes))
        exceeds_chance = count / len(y) > probability + _MAX_STANDARD_ERRORS * math.sqrt(variance)
        return SeenRows(count, is_seen & exceeds_chance)
