"""Exact Shapley values and interactions of a forest's mean leaf value."""

from tanoak.analysis._tree_shap.compute import compute_tree_shap

__all__ = ["compute_tree_shap"]
