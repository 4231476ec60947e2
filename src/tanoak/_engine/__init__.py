"""Rank, sample, split, grow and route. Everything here takes encoded numbers."""
