"""The representation of a fitted model: a schema and node arrays."""
