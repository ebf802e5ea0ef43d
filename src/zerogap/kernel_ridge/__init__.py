"""Kernel ridge regression: least squares in a kernel's feature space."""
