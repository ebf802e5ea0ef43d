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
        is_long=task != "fashion-whole",
    )


def _gpu_name(task, results):
    import cupy

    return {"GPU": cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()}


TABLES = [
    Table(
        "gpu",
        "Kernel SVM fits on a GPU",
        "RBF kernel, beside the same fit on all the cores of the GPU's host. The Gaussian rows' "
        "class is the sign of x₁ + x₂x₃. Only a machine with a GPU rewrites this table.",
        ["fashion-whole", "1,000,000 × 50, two classes"],
        {f"zerogap, {device}": partial(_fit, device) for device in ("cuda", "cpu")},
        against=["zerogap, cpu"],
        compare=_gpu_name,
        limit=3600,
    )
]
