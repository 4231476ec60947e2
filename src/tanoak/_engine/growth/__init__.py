"""The tree and forest builders, and their state."""
