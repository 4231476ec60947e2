"""Model evaluation: metrics, out-of-bag scoring, task inference, splitters and the leakage tag."""
