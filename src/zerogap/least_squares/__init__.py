"""Least squares: fitting, certifying and inference."""
