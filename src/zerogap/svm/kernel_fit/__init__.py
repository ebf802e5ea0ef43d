"""Fitting a kernel model in memory: each sub-problem gets a solver, and their answers a model."""
