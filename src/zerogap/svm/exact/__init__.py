"""The exact finish: a dual problem whose kernel matrix fits in memory, to machine precision."""

from zerogap.svm.exact.dense import solve_dense

__all__ = ["solve_dense"]
