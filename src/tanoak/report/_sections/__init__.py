"""One module for each section of a model report."""
