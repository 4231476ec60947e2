"""Run the command line as `python -m tanoak`."""

from tanoak.cli import main

main()
