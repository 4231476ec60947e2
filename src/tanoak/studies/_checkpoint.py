"""The checkpoint file: JSON lines that map the key of each finished run to its scores.

A key hashes everything that the scores depend on. The hash covers records with fixed tags and field order,
instead of the classes that hold the values, so those classes can change without invalidating checkpoints.
"""

import contextlib
import functools
import json
from collections import namedtuple
from collections.abc import Callable, Sequence
from pathlib import Path

from tanoak._utils.atomic_write import check_writable
from tanoak._utils.typing import PathLike
from tanoak._utils.warnings import warn_user
from tanoak.studies._candidates import StudyCandidate
from tanoak.studies._fingerprint import compute_fingerprint, is_deterministic
from tanoak.studies._fitting import CachedSplit, StudyContext
from tanoak.studies._scoring import RunScores
from tanoak.tables.encoding import EncodedMatrix

_HEADER = b'{"tanoak checkpoint": 1}'
#: Part of the file format: the tag and fields of each record. The tags are class paths of release 0.1.0.
_RECORD_FORMATS = {
    "context": ("tanoak.studies.fitting.Problem", "data test metric kind seed score_oob config"),
    "data": ("tanoak.studies.sample.Sample", "X y weights groups times"),
    "metric": ("tanoak.studies.measures.Measure", "name label sign is_classification scorer"),
    "split": ("tanoak.studies.splits.Split", "train test"),
}


class CheckpointFile:
    """Scores by key. The file is append-only, so that several studies can share it."""

    def __init__(self, path: PathLike) -> None:
        check_writable(path)
        self._path = Path(path)
        self.scores: dict[str, RunScores] = {}
        if not self._path.exists():
            return
        with self._path.open("rb") as file:
            if file.read(len(_HEADER)) not in (_HEADER, b""):
                raise ValueError(f"checkpoint={str(path)!r} exists and is not a tanoak checkpoint.")
            for line in file:
                # The runs of a truncated line are repeated.
                with contextlib.suppress(ValueError):
                    self.scores.update(json.loads(line))

    def append_scores(self, scores: dict[str, RunScores]) -> None:
        """Write one line. The newline comes first, to terminate any truncated line."""
        with self._path.open("ab") as file:
            file.write(_HEADER * (file.tell() == 0) + b"\n" + json.dumps(scores).encode())


def compute_context_key(context: StudyContext, candidates: Sequence[StudyCandidate]) -> str:
    """Hash the inputs that all runs share. Warn if they, or `candidates`, have no deterministic hash."""
    X: object = context.data.X
    names = None
    if isinstance(X, EncodedMatrix):
        X, names = X.table, None if X.schema.has_non_text_names else X.names
    record = _build_record(
        "context",
        context,
        data=_build_record("data", context.data, X=(X, names)),
        test=context.test and _build_record("data", context.test),
        metric=_build_record("metric", context.metric),
    )
    key = compute_fingerprint(record)
    if not all(map(is_deterministic, [key, *(candidate.fingerprint for candidate in candidates)])):
        warn_user(
            "X, scoring or an estimator cannot be pickled, so the checkpoint cannot detect changes to it. "
            "A later study will repeat these runs."
        )
    return key


def compute_split_key(split: CachedSplit) -> str:
    """Hash the row indices and the index of `split`."""
    return f"{compute_fingerprint(_build_record('split', split))} {split.index}"


def _build_record(kind: str, source: object, **overrides: object) -> tuple[object, ...]:
    names = _RECORD_FORMATS[kind][1].split()
    return _get_record_type(kind)(**{name: getattr(source, name) for name in names} | overrides)


@functools.cache
def _get_record_type(kind: str) -> Callable[..., tuple[object, ...]]:
    tag, fields = _RECORD_FORMATS[kind]
    module, _, name = tag.rpartition(".")
    return namedtuple(name, fields, module=module)
