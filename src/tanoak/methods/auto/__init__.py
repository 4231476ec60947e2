"""AutoForest: a blend of forests on several views of a table, weighted by their out-of-fold predictions."""
