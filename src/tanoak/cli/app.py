"""Command dispatch, and the conversion of exceptions and warnings to messages and exit codes."""

import json
import logging
import os
import shlex
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from importlib import import_module

from cyclopts import App, CycloptsError, Parameter

from tanoak._version import __version__
from tanoak.cli._options.common import COMMAND_LINE
from tanoak.cli._output.console import print_message, show_progress
from tanoak.cli._output.messages import translate_parameter_names
from tanoak.workflows import use_progress_display

#: Command NAME is `run_NAME` in `tanoak.cli._commands.NAME`. `--help` imports all of these modules, so they
#: must not import NumPy, Arrow or scikit-learn at module level.
COMMANDS = (
    "fit",
    "predict",
    "evaluate",
    "explain",
    "forecast",
    "cluster",
    "anomalies",
    "impute",
    "tune",
    "compare",
    "sweep",
    "report",
    "inspect",
    "export",
    "example",
)

_HELP = """Fast, exact random forests for tabular files.

For example:

    tanoak example wine --output wine.csv
    tanoak fit wine.csv --target cultivar --output wine.tanoak
    tanoak predict wine.tanoak wine.csv --output predictions.xlsx

'tanoak COMMAND --help' lists a command's options.
"""


class ExitCode(IntEnum):
    """The exit codes of the `tanoak` command."""

    SUCCESS = 0
    INVALID_INPUT = 1
    USAGE_ERROR = 2
    INTERNAL_ERROR = 70
    INTERRUPTED = 130
    BROKEN_PIPE = 141


def _build_app(commands: Sequence[str]) -> App:
    app = App(
        name="tanoak",
        help=_HELP,
        help_format="markdown",
        version=__version__,
        # A column name such as "[kg]" is not JSON, and few flags need a --no- form.
        default_parameter=Parameter(negative=(), json_list=False, json_dict=False),
    )
    for index, name in enumerate(commands):
        module = import_module(f"tanoak.cli._commands.{name}")
        app.command(getattr(module, f"run_{name}"), name=name, sort_key=index)
    return app


def run_cli(arguments: Sequence[str], before_command: Callable[[str], None] | None = None) -> int:
    """Run one command in this process.

    Parameters
    ----------
    arguments : sequence of str
        The command line, without the program name.
    before_command : callable, optional
        Called with the command's name after the arguments are parsed.

    Returns
    -------
    int
        The exit code.
    """
    commands = [name for name in arguments[:1] if name in COMMANDS]
    try:
        app = _build_app(commands or COMMANDS)
        command, bound, _ = app.parse_args(list(arguments), exit_on_error=False, print_error=False)
        # `--help` and `--version` dispatch to Cyclopts's own functions.
        if before_command and (name := command.__name__.removeprefix("run_")) in COMMANDS:
            before_command(name)
        COMMAND_LINE.set(shlex.join(["tanoak", *arguments]))
        with _redirect_diagnostics(), use_progress_display(show_progress):
            command(*bound.args, **bound.kwargs)
    except KeyboardInterrupt:
        print_message("interrupted")
        return ExitCode.INTERRUPTED
    except BrokenPipeError:
        return ExitCode.BROKEN_PIPE
    except Exception as error:
        if os.environ.get("TANOAK_DEBUG"):
            raise
        exit_code, message = _describe_error(error, " ".join(["tanoak", *commands, "--help"]))
        print_message(f"error: {message}")
        if "--json" in arguments:
            print(json.dumps({"error": message}))
        return exit_code
    return ExitCode.SUCCESS


def _describe_error(error: Exception, help_command: str) -> tuple[ExitCode, str]:
    if isinstance(error, CycloptsError):
        return ExitCode.USAGE_ERROR, f"{str(error).strip()} See '{help_command}'."
    if isinstance(error, MemoryError) and "GPU" not in str(error):
        return (
            ExitCode.INVALID_INPUT,
            "Out of memory. Use fewer rows or --trees, or a larger --min-samples-leaf.",
        )
    if isinstance(error, OSError) and error.strerror:
        path = error.filename2 or error.filename
        may_be_locked = isinstance(error, PermissionError) and sys.platform == "win32"
        hint = " If another program has it open, close it." * may_be_locked
        return ExitCode.INVALID_INPUT, f"{f'{path}: ' if path else ''}{error.strerror}.{hint}"
    if isinstance(error, ValueError | OSError | ImportError | MemoryError):
        return ExitCode.INVALID_INPUT, translate_parameter_names(str(error))
    return ExitCode.INTERNAL_ERROR, (
        f"{type(error).__name__}: {error}. This is a bug in tanoak. "
        "Set TANOAK_DEBUG=1 and run the command again for a traceback."
    )


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_message(record.getMessage())


@contextmanager
def _redirect_diagnostics() -> Iterator[None]:
    """Print log records and distinct warnings to stderr, one line each and without source locations."""
    printed_warnings = set()

    def show_warning(message: Warning | str, *_: object, **__: object) -> None:
        from tanoak.tables.encoding import UnseenCategoryWarning

        # Unseen categories would warn for each batch, and the notes already count them.
        if not isinstance(message, UnseenCategoryWarning) and str(message) not in printed_warnings:
            printed_warnings.add(str(message))
            print_message(f"warning: {translate_parameter_names(str(message))}")

    logger, handler = logging.getLogger("tanoak"), _StderrHandler()
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = show_warning
            yield
    finally:
        logger.removeHandler(handler)
