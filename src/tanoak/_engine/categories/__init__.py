"""Per-tree ordinal encoding of categorical features."""
