"""Storage, hidden behind a few operations so that solvers need no dense or sparse twins."""
