"""Prediction: from encoded rows to leaves and leaf values."""
