"""Gradient boosting, whose trees become an ordinary `Forest`."""
