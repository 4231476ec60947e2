"""Conversion to and from scikit-learn."""
