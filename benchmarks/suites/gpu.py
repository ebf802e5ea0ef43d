"""Kernel fits on a GPU, beside the same fits on this machine's processor. `make gpu` runs it."""

from functools import partial

from benchmarks.tables import Table, Trial


def _has_gpu():
    from zerogap.errors import InputError
    from zerogap.runtime.device import open_device

    try:
        return open_device("cuda") is not None
    except InputError:
        return False


def _million_rows():
    import numpy as np

    X = np.random.default_rng(0).normal(size=(1_000_000, 50))
    return X, X[:, 0] + X[:, 1] * X[:, 2] > 0


def _fit(device, task):
    import zerogap as zg
    from benchmarks import data

    if not _has_gpu():
        return None
    X, y = data.load(task)[:2] if task == "fashion-whole" else _million_rows()
    model = zg.SVC(C=10 if task == "fashion-whole" else 1, device=device)
    return Trial(
        lambda: model.fit(X, y),
        lambda fitted: {"KKT violation": f"{fitted.certificate_.kkt_violation:.2e}"},
        warm_up=lambda: model.fit(X[:20_000], y[:20_000]),
    )


TABLES = [
    Table(
        "gpu",
        "Kernel SVM fits on a GPU",
        "RBF kernel. The rows are empty where this machine has no GPU; `make gpu` fills them.",
        ["fashion-whole", "1,000,000 × 50, two classes"],
        {f"zerogap, {device}": partial(_fit, device) for device in ("cuda", "cpu")},
        limit=3600,
    )
]
