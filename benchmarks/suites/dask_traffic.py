"""What a fit on Dask sends, and how often."""

from benchmarks.tables import Listing

_FEATURES, _PARTITIONS = 20, 8
_FITS = [
    ("LinearRegression", {}, (200_000, 2_000_000)),
    ("LinearSVC", {}, (200_000, 2_000_000)),
    ("LinearSVC", {"loss": "hinge"}, (200_000, 2_000_000)),
    ("SVC", {"C": 10}, (50_000, 500_000)),
]


def _collections(n_rows):
    """Gaussian rows that the workers make themselves, with a target that is nearly linear."""
    import dask.array as da
    from distributed import wait

    random, rows = da.random.default_rng(0), n_rows // _PARTITIONS
    X = random.normal(size=(n_rows, _FEATURES), chunks=(rows, -1)).persist()
    target = (X[:, 0] + X[:, 1] + 0.02 * random.normal(size=n_rows, chunks=rows)).persist()
    wait(target)
    return X, target


def _traffic(client, name, parameters, n_rows):
    from time import perf_counter
    from unittest import mock

    import cloudpickle

    import zerogap as zg
    from zerogap.data.dask.cluster import Partitioned

    X, target = _collections(n_rows)
    y = target > 0 if name.endswith("SVC") else target
    estimator, passes, reduce = getattr(zg, name)(**parameters), [], Partitioned.reduce

    def counted(dataset, summarise, merge):
        started = perf_counter()
        summary = reduce(dataset, summarise, merge)
        sizes = [len(cloudpickle.dumps(sent)) for sent in (summarise, summary)]
        passes.append([*sizes, perf_counter() - started])
        return summary

    def between_workers():
        sent = client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
        return sum(sent.values())

    estimator.fit(X[:5000], y[:5000])  # Imports and compiling are not timed.
    before, started = between_workers(), perf_counter()
    with mock.patch.object(Partitioned, "reduce", counted):
        estimator.fit(X, y)
    seconds = perf_counter() - started
    out, back, in_rounds = (sum(sizes) for sizes in zip(*passes, strict=True))
    return {
        "Fit": repr(estimator),
        "Rows": f"{n_rows:,}",
        "Data (MB)": X.nbytes // 10**6,
        "Support vectors": f"{len(estimator.support_):,}" if name == "SVC" else "",
        "Rounds": len(passes),
        "To each worker (MB)": out / 1e6,
        "To the client (MB)": back / 1e6,
        "Between workers (MB)": (between_workers() - before) / 1e6,
        "Fit (s)": seconds,
        "Of which rounds (s)": in_rounds,
        "Proved": "yes" if estimator.certificate_.ok else "no",
    }


def _rows():
    from benchmarks.cluster import local_client

    with local_client() as client:
        return [_traffic(client, *fit, n_rows) for *fit, sizes in _FITS for n_rows in sizes]


TABLES = [
    Listing(
        "dask",
        "Rounds and bytes on Dask",
        f"Two worker processes hold {_PARTITIONS} partitions of {_FEATURES} Gaussian features. A "
        "round is one pass over all the rows. The bytes to and from the client are the pickled "
        "passes and their merged results; those between workers are Dask's own count.",
        _rows,
    )
]
