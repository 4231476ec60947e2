"""The `tanoak` command: argument parsing and output around `tanoak.workflows`."""

import gc
import io
import os
import signal
import sys
from typing import NoReturn


def main() -> NoReturn:
    """Run the command line as a process. To run it from Python, call `tanoak.cli.app.run_cli`."""
    # Imports allocate many objects and no garbage, so collections would only slow start-up.
    gc.set_threshold(200_000)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A column name that the console cannot encode must not abort the command.
            stream.reconfigure(errors="backslashreplace")
    # SystemExit unwinds the stack, which deletes partially written files.
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))

    from tanoak.cli._startup import import_without_pandas
    from tanoak.cli.app import run_cli

    exit_code = run_cli(sys.argv[1:], before_command=import_without_pandas)
    try:
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    # The collection at interpreter shutdown skips frozen objects.
    gc.freeze()
    sys.exit(exit_code)
