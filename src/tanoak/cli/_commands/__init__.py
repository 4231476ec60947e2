"""One module for each command: `run_NAME` calls a workflow and prints its result."""
