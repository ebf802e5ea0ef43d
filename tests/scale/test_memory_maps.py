"""A memory map gives the answer of the same rows in memory, and is never copied whole."""

import tracemalloc

import numpy as np
import pytest
from sklearn.base import clone

import zerogap as zg
from zerogap.data import distributed


@pytest.mark.parametrize("dtype", ["float64", "float32", "uint8"])
@pytest.mark.parametrize("estimator", [zg.Ridge(), zg.LinearSVC()], ids=repr)
def test_a_map_is_read_in_place(estimator, dtype, tmp_path, monkeypatch):
    monkeypatch.setattr(distributed, "_CONVERTED_WHOLE", 1 << 20)  # Spares writing a large file.
    rows = np.random.default_rng(0).integers(0, 10, (60_000, 100)).astype(dtype)
    y = rows[:, :5].sum(1) + np.arange(len(rows)) % 3 > 23
    np.save(tmp_path / "X.npy", rows)
    mapped, held = np.load(tmp_path / "X.npy", mmap_mode="r"), clone(estimator).fit(rows, y)
    clone(estimator).fit(mapped, y).predict(mapped)  # Compiling takes memory too.
    tracemalloc.start()
    try:
        predicted = estimator.fit(mapped, y).predict(mapped)
        assert zg.verify(estimator, mapped, y).ok
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * rows.size
    assert np.abs(predicted * 1.0 - held.predict(rows)).mean() < 1e-3
