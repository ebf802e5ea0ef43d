"""Quantile regression: a linear programme, solved to a vertex."""
