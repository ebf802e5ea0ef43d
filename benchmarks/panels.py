"""Simulated panels of workers and firms, whose connectedness can be chosen."""


def workers_and_firms(chance, reach, n_workers=200_000, n_years=10):
    """Firms lie on a ring. Each year a worker moves, with this chance, by up to `reach` firms."""
    import numpy as np
    import pandas as pd

    random, n_firms = np.random.default_rng(0), n_workers // 10
    shape = n_workers, n_years
    steps = random.integers(-reach, reach + 1, shape) * (random.random(shape) < chance)
    steps[:, 0] = random.integers(n_firms, size=n_workers)
    firm = (steps.cumsum(axis=1) % n_firms).ravel()
    worker, year = np.divmod(np.arange(len(firm)), n_years)
    effects = random.normal(size=n_workers)[worker] + random.normal(size=n_firms)[firm]
    x1, x2 = effects / 2 + random.normal(size=len(firm)), random.normal(size=len(firm))
    y = x1 - x2 / 2 + effects + year / 10 + random.normal(size=len(firm))
    return pd.DataFrame({"y": y, "x1": x1, "x2": x2, "worker": worker, "firm": firm, "year": year})
