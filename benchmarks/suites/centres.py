"""Kernel ridge regression, kernel models over centres, and the kernels of counts."""

from contextlib import ExitStack

from benchmarks.libraries import OURS, SKLEARN, each
from benchmarks.tables import Table, Trial

_CENTRES, _GAMMA, _FLIGHTS = 1000, 1 / 25, 300_000
_WARM_UP_ROWS = 1500
_ONE_WORKER, _TWO_WORKERS = "zerogap, one worker", "zerogap, two workers"
_clusters = ExitStack()  # They last as long as the contestant's process.


def _trial(model, X, y, **more):
    first = slice(_WARM_UP_ROWS)
    return Trial(lambda: model.fit(X, y), warm_up=lambda: model.fit(X[first], y[first]), **more)


def _ridge(library, task):
    from sklearn import kernel_ridge

    import zerogap
    from benchmarks import data

    name, rows, kernel, alpha = task
    is_large = rows > 20_000
    if is_large and library != OURS:  # Its matrices would not fit in memory.
        return None
    X, y, held_out = data.load(name, rows)
    model = (zerogap if library == OURS else kernel_ridge).KernelRidge(alpha, kernel=kernel)
    return _trial(
        model,
        X,
        y * 1.0,
        answer=lambda fit: fit.predict(held_out[:2000]) / y.std(),
        is_long=is_large,
    )


def _difference(task, results):
    if SKLEARN not in results:
        return {}
    return {
        "Largest difference": f"{abs(results[OURS].answer - results[SKLEARN].answer).max():.1e}"
    }


def _flights(rows):
    """The training rows, and others. Past the table's own, rows are repeated with some noise."""
    import numpy as np

    from benchmarks import data

    X, y, _ = data.load("flights-whole")
    held_out = X[_FLIGHTS:], y[_FLIGHTS:]
    if rows <= _FLIGHTS:
        return X[:rows], y[:rows], held_out
    rng, drawn = np.random.default_rng(0), np.arange(rows) % _FLIGHTS
    noisy = rng.standard_normal((rows, X.shape[1]), np.float32)
    noisy *= 0.01
    for start in range(0, rows, _FLIGHTS):
        noisy[start : start + _FLIGHTS] += X[: min(_FLIGHTS, rows - start)]
    return noisy, y[drawn], held_out


def _accuracy(held_out):
    return lambda fit: {"Accuracy": f"{(fit.predict(held_out[0]) == held_out[1]).mean():.2%}"}


def _over_centres(library, rows):
    from sklearn.kernel_approximation import Nystroem
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import LinearSVC

    if library != OURS and rows > _FLIGHTS:  # Its features would not fit in memory.
        return None
    X, y, held_out = _flights(rows)
    if library == OURS:
        return _trial_over_centres(X, y, held_out, is_long=rows > _FLIGHTS)
    features = Nystroem(gamma=_GAMMA, n_components=_CENTRES, random_state=0)
    model = make_pipeline(features, LinearSVC(loss="hinge", random_state=0))
    return _trial(model, X, y, judge=_accuracy(held_out))


def _trial_over_centres(X, y, held_out, is_long):
    import zerogap

    model, step = zerogap.SVC(gamma=_GAMMA, n_centers=_CENTRES), len(y) // 30_000

    def warm_up():  # Enough rows and centres for every path of the whole fit, on every worker.
        zerogap.SVC(gamma=_GAMMA, n_centers=300).fit(X[::step], y[::step])

    return Trial(lambda: model.fit(X, y), _accuracy(held_out), warm_up=warm_up, is_long=is_long)


def _on_workers(count):
    def contestant(rows):
        import dask.array as da
        import numpy as np

        from benchmarks.cluster import local_client

        client = _clusters.enter_context(local_client(count))

        def scattered(whole):
            parts = np.split(whole, 4)
            futures, shape = client.scatter(parts, hash=False), parts[0].shape
            return da.concatenate([da.from_delayed(one, shape, whole.dtype) for one in futures])

        X, y, held_out = _flights(rows)
        return _trial_over_centres(scattered(X), scattered(y), held_out, is_long=True)

    return contestant


def _gain_from_two(task, results):
    if len(results) < 2:
        return {}
    return {"Gain": f"{results[_ONE_WORKER].seconds / results[_TWO_WORKERS].seconds:.2f}×"}


def _of_counts(library, kernel):
    from sklearn import svm
    from sklearn.metrics.pairwise import chi2_kernel, cosine_similarity

    import zerogap
    from benchmarks import data

    def tanimoto(A, B):
        products = A @ B.T
        return products / ((A * A).sum(1)[:, None] + (B * B).sum(1) - products)

    X, y, held_out = data.load("letter-binary", 10_000)
    X, held_out = X - X.min(0), (held_out[:2000] - X.min(0)).clip(0)
    functions = {"chi2": chi2_kernel, "tanimoto": tanimoto, "cosine": cosine_similarity}
    if library == OURS:
        model = zerogap.SVC(kernel=kernel, gamma=1.0)
    else:
        model = svm.SVC(kernel=functions[kernel], cache_size=2000)
    return _trial(model, X, y, answer=lambda fit: fit.predict(held_out))


def _agreement(task, results):
    return {"Agreement": f"{(results[OURS].answer == results[SKLEARN].answer).mean():.2%}"}


TABLES = [
    Table(
        "kernel-ridge",
        "Kernel ridge regression",
        """
Gamma is the default. The difference is between the two libraries' predictions on 2,000 other rows,
as a share of the target's standard deviation. fashion has 784 features, and r8 is sparse text.
""",
        {
            f"{name}, {rows:,} rows, {kernel}, alpha {alpha:g}": (name, rows, kernel, alpha)
            for name, rows, kernel, alpha in [
                ("diamonds", 100, "rbf", 1),
                ("fashion", 300, "rbf", 1),
                ("r8", 200, "rbf", 1),
                ("r8", 1000, "linear", 1),
                ("diamonds", 5000, "rbf", 1e-4),
                ("diamonds", 15_000, "rbf", 1),
                ("flights", 100_000, "rbf", 1),
            ]
        },
        each(_ridge, (OURS, SKLEARN)),
        compare=_difference,
    ),
    Table(
        "centres",
        "An SVC over 1,000 centres",
        """
Flights, gamma = 1/25 and C = 1, against scikit-learn's `Nystroem` and `LinearSVC(loss="hinge")`.
Accuracy is on 27,346 other flights. The ten million rows are the 300,000, repeated with noise, and
are fitted once.
""",
        {"300,000 rows": _FLIGHTS, "10,000,000 rows": 10_000_000},
        each(_over_centres, (OURS, SKLEARN)),
        limit=900,
    ),
    Table(
        "centres-dask",
        "Centres on Dask",
        """
The same fit in four partitions, on workers of one thread each, run once. The client takes the
Newton steps between the passes, and in both columns it has all the cores for them. The memory
is the client's.
""",
        {"300,000 rows": _FLIGHTS, "3,000,000 rows": 10 * _FLIGHTS},
        {_TWO_WORKERS: _on_workers(2), _ONE_WORKER: _on_workers(1)},
        compare=_gain_from_two,
    ),
    Table(
        "kernel-counts",
        "The chi2, Tanimoto and cosine kernels",
        """
`SVC` on 10,000 rows of letter-binary, shifted to start at zero. scikit-learn is given the kernel as
a function. Agreement is on 2,000 other rows.
""",
        ["chi2", "tanimoto", "cosine"],
        each(_of_counts, (OURS, SKLEARN)),
        compare=_agreement,
    ),
]
