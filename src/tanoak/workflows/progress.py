"""Report the stages of a workflow to a display that the caller chooses."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

type ProgressTask = AbstractContextManager[Callable[[int], None]]
type ProgressDisplay = Callable[[str, int | None], ProgressTask]

_DISPLAY: ContextVar[ProgressDisplay | None] = ContextVar("progress_display", default=None)


@contextmanager
def use_progress_display(display: ProgressDisplay) -> Iterator[None]:
    """Report the progress of the workflows that run in a `with` block. By default they report none.

    Parameters
    ----------
    display : callable
        Called for each stage as ``display(label, total)``, where `total` is an item count or None. It returns
        a context manager that spans the stage and yields a callback for the number of newly finished items.
    """
    token = _DISPLAY.set(display)
    try:
        yield
    finally:
        _DISPLAY.reset(token)


def track_progress(label: str, total: int | None = None) -> ProgressTask:
    """Start a stage on the current display, if there is one."""
    display = _DISPLAY.get()
    return nullcontext(lambda _: None) if display is None else display(label, total)
