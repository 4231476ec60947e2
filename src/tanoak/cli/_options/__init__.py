"""Command-line options, and their conversion to estimators and workflow arguments."""
