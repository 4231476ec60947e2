"""Searches for the best split of a node."""
