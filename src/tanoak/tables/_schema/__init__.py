"""Infer features for a new model, and align a table with the schema of a fitted one."""
