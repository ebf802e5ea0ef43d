"""Kernel functions, and the ways in which their values reach a solver."""
