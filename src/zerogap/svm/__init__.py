"""Support vector machines: their problems, solvers and fitted models."""
