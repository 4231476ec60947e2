"""The ranked training data."""
