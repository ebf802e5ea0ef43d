"""Kernel SVMs: fits, predictions, probabilities and memory."""

import pickle
import signal
import time
import timeit
import warnings
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from benchmarks.libraries import INTEL, OURS, SKLEARN, each, estimator
from benchmarks.tables import Listing, Table, Trial, scratch

_WARM_UP_ROWS = 3_000
_COMPARED_ROWS = 2_000
# A fit may need twice the data, its cache and this much.
_ALLOWANCE_MEGABYTES = 300
_CACHE_MEGABYTES = 200


@dataclass(frozen=True)
class Task:
    data: str
    model: str = "SVC"
    parameters: dict = field(default_factory=dict)
    rows: int | None = None
    without: tuple[str, ...] = ()  # Peers that would take minutes, and not be the faster.

    def given(self, **parameters):
        return replace(self, parameters=self.parameters | parameters)

    def load(self, library):
        from benchmarks import data

        X, y, held_out = data.load(self.data, self.rows)
        if library == INTEL and hasattr(X, "toarray"):  # Its dense solver is the faster one.
            return X.toarray(), y, held_out.toarray()
        return X, y, held_out

    def model_file(self, library):
        return scratch() / f"{library} {self}"


def _fit(library, task):
    model = estimator(library, task.model, **task.parameters)
    if model is None or library in task.without:
        return None
    X, y, held_out = task.load(library)
    every = len(y) // _WARM_UP_ROWS or 1

    def judge(fitted):
        from benchmarks.kkt import kkt_violation

        task.model_file(library).write_bytes(pickle.dumps(fitted))  # Spares `_predict` a fit.
        return {"KKT violation": f"{kkt_violation(fitted, X, y):.2e}"}

    def warm_up():
        estimator(library, task.model).fit(X[::every], y[::every])

    return Trial(
        lambda: model.fit(X, y),
        judge,
        answer=lambda fitted: _by_votes_and_by_default(fitted, held_out[:_COMPARED_ROWS]),
        warm_up=warm_up,
    )


def _by_votes_and_by_default(model, X, default=None):
    """Predictions under the peers' rule for tied votes, and under the model's own."""
    default = model.predict(X) if default is None else default
    if not getattr(model, "break_ties", False):
        return default, default
    return model.set_params(break_ties=False).predict(X), default


def _predict(library, task):
    if library in task.without:
        return None
    X, y, held_out = task.load(library)
    if task.model_file(library).exists():
        model = pickle.loads(task.model_file(library).read_bytes())
    else:
        model = estimator(library, task.model, **task.parameters).fit(X, y)
    return Trial(
        lambda: model.predict(held_out),
        answer=lambda predictions: _by_votes_and_by_default(model, held_out, predictions),
        warm_up=lambda: model.predict(held_out[:200]),
    )


def _agreement(task, results):
    peer = SKLEARN if SKLEARN in results else INTEL
    if peer not in results:
        return {}
    (ours, by_default), (theirs, _) = results[OURS].answer, results[peer].answer
    if task.model.endswith("SVR"):
        return {"Agreement": f"within {abs(ours - theirs).max():.1e}"}
    with_ties = "" if (ours == by_default).all() else f" ({(by_default == theirs).mean():.2%})"
    return {"Agreement": f"{(ours == theirs).mean():.2%}{with_ties}"}


def _fit_alone(library, task, **parameters):
    trial = _fit(library, task.given(**parameters))
    return Trial(trial.run, warm_up=trial.warm_up)


def _cost_of_probabilities(task, results):
    ratio = results["zerogap, probability=True"].seconds / results["zerogap, plain"].seconds
    return {"Cost": f"{ratio:.2f} plain fits"}


def _fit_with_small_cache(task):
    X, y, _ = task.load(OURS)
    model = estimator(OURS, task.model, cache_size=_CACHE_MEGABYTES, **task.parameters)
    return Trial(lambda: model.fit(X, y), answer=lambda fitted: X.nbytes / 2**20)


def _memory_rule(task, results):
    data, added = results[OURS].answer, results[OURS].megabytes
    allowed = 2 * data + _CACHE_MEGABYTES + _ALLOWANCE_MEGABYTES
    return {
        "Data and fit": f"{data + added:,.0f} MB",
        "Allowed": f"{allowed:,.0f} MB",
        "Within it": "yes" if data + added <= allowed else "**no**",
    }


def _delay(model, X, y, interrupt):
    """The seconds by which a fit outlasts a limit, or a Ctrl-C, of one second."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(int(interrupt))
    started = time.perf_counter()
    with suppress(KeyboardInterrupt), warnings.catch_warnings(action="ignore"):
        model.set_params(max_time=None if interrupt else 1).fit(X, y)
    signal.alarm(0)
    late = time.perf_counter() - started - 1
    return f"{late:.3f} s" if late > 0 else "finished first"


def _stopping_delays():
    tasks = {
        "fashion-whole": DENSE["fashion-whole"],
        "flights-whole": Task("flights-whole"),
        "flights, C = 1e6": Task("flights", parameters={"C": 1e6}),
    }
    for name, task in tasks.items():
        X, y, _ = task.load(OURS)
        model = estimator(OURS, task.model, **task.parameters).fit(X[:1000], y[:1000])
        interrupted, timed_out = (_delay(model, X, y, interrupt) for interrupt in (True, False))
        yield {"Task": name, "After Ctrl-C": interrupted, "After max_time": timed_out}


def _best_seconds(run):
    return min(timeit.repeat(run, number=1, repeat=4))


def _shares_of_peak():
    import numpy as np

    square = np.ones((3000, 3000), np.float32)
    peak = 2 * 3000**3 / _best_seconds(partial(np.matmul, square, square)) / 1e9
    time.sleep(1)  # BLAS's threads spin for a while.
    for name in ("fashion-binary", "flights", "diamonds", "letter-binary"):
        task = DENSE[name]
        (X, y, _), model = task.load(OURS), estimator(OURS, task.model, **task.parameters)
        seconds = _best_seconds(partial(model.fit, X, y))
        rate = 2 * X.size * len(model.support_) / seconds / 1e9
        rates = {"GEMM, GFLOP/s": f"{peak:.0f}", "Fit, GFLOP/s": f"{rate:.0f}"}
        yield {"Task": name, **rates, "Share": f"{rate / peak:.0%}"}


_TEN = {"C": 10}
DENSE = {
    "fashion": Task("fashion", parameters=_TEN),
    "fashion-binary": Task("fashion-binary", parameters=_TEN),
    "fashion-whole": Task("fashion-whole", parameters=_TEN, without=(SKLEARN,)),
    "letter": Task("letter", parameters=_TEN),
    "letter-binary": Task("letter-binary", parameters=_TEN),
    "shuttle": Task("shuttle", parameters=_TEN),
    "flights": Task("flights"),
    "diamonds": Task("diamonds", "SVR"),
    "a9a-dense": Task("a9a-dense", without=(SKLEARN,)),
    "flights-destinations": Task("flights-destinations", without=(SKLEARN,)),
    "flights, C = 100": Task("flights", parameters={"C": 100}, without=(SKLEARN,)),
    "ames": Task("ames", "SVR"),
    "vehicle": Task("vehicle", parameters=_TEN),
    "vowel": Task("vowel", parameters=_TEN),
    "dna-whole": Task("dna-whole", parameters=_TEN),
}


def _some(*names):
    return {name: DENSE[name] for name in names}


TABLES = [
    Table(
        "kernel-fit",
        "Kernel SVM fits",
        """
RBF kernel, `gamma="scale"`, `tol=1e-3`, and `cache_size=2000` for the peers. The KKT violation is
recomputed in float64 by benchmarks/kkt.py, and is infinite if the dual is not feasible. Agreement
is with scikit-learn's predictions on the source's last 2,000 rows, or with intelex's where
scikit-learn would take minutes, under their rule for tied votes; in brackets, under our default
`break_ties=True`, where that differs.

- fashion: 10,000 × 784, 10 classes; -binary: 15,000 rows; -whole: 60,000 rows; C = 10
- letter: 15,000 × 16, 26 classes; -binary: A–M against the rest; C = 10
- shuttle: 50,000 × 9, 7 classes, C = 10
- flights: 30,000 × 25, late arrival; -destinations: × 129; C = 1
- diamonds, 30,000 × 26, and ames, 2,930 × 312: SVR of the log price, C = 1
- a9a-dense: 32,561 × 123, C = 1
- vehicle, 846 × 18, 4 classes; vowel, 990 × 24, 11 classes; C = 10
- dna-whole: 3,186 × 360, 3 classes, C = 10
- satellite, 6,435 × 36, 6 classes; jobs, 4,331 × 26, 4 classes; C = 1
- churn, 5,000 × 73; caravan, 5,822 × 85; wages, 28,155 × 12, SVR of the log wage; C = 1

Text columns are one-hot, and all columns but fashion's are standardised.
""",
        DENSE
        | {name: Task(name) for name in ("satellite", "jobs", "churn", "caravan")}
        | {"wages": Task("wages", "SVR", without=(SKLEARN,))},
        each(_fit),
        compare=_agreement,
    ),
    Table(
        "kernel-untuned",
        "Kernel SVM fits to other tables",
        """
The same race at default parameters, on five tables that were chosen before they were timed and have
had no part in tuning zerogap. Four are modeldata's longest under 20,000 rows: two with a numeric
outcome (hotel_rates and check_times, SVR of its logarithm) and two with two classes (taxi and
lending_club). The fifth, dplyr's storms, has nine classes. Each is cut to 8,000 random rows, and
loses the columns that have gaps or over 100 levels of text.
""",
        {name: Task(name, "SVR") for name in ("hotels", "checks")}
        | {name: Task(name) for name in ("taxi", "loans", "storms")},
        each(_fit),
        compare=_agreement,
    ),
    Table(
        "kernel-predict",
        "Kernel SVM predictions",
        "The models above, on the last 5,000 rows of each source, or all of a smaller one.",
        {
            name: task
            for name, task in DENSE.items()
            if name not in ("fashion-whole", "flights, C = 100")
        },
        each(_predict),
        compare=_agreement,
    ),
    Table(
        "kernel-sparse",
        "Kernel SVM fits on sparse data",
        """
a9a is 32,561 × 123 and w8a 49,749 × 300; C = 1. zerogap and scikit-learn are given the sparse
matrix, and intelex a dense copy, on which it is faster. Agreement is on 2,000 training rows.
""",
        {"a9a": Task("a9a"), "w8a": Task("w8a")},
        each(_fit),
        compare=_agreement,
    ),
    Table(
        "kernel-formulations",
        "NuSVC, NuSVR and OneClassSVM",
        "15,000 rows and default parameters, but for nu. intelex has no OneClassSVM of its own.",
        {
            "NuSVC(nu=0.2), letter-binary": Task("letter-binary", "NuSVC", {"nu": 0.2}),
            "NuSVR(nu=0.5), diamonds": Task("diamonds", "NuSVR", rows=15_000),
            "OneClassSVM(nu=0.1), letter": Task("letter", "OneClassSVM", {"nu": 0.1}),
        },
        each(_fit),
        compare=_agreement,
    ),
    Table(
        "kernel-large-c",
        "A very large C",
        "svmguide1, 3,089 × 4, scaled to [−1, 1]; C = 1e6, gamma = 0.1, `tol=1e-3`.",
        {"svmguide1": Task("svmguide1", parameters={"C": 1e6, "gamma": 0.1})},
        each(_fit),
        against=[INTEL],
    ),
    Table(
        "kernel-probability",
        "The cost of probabilities",
        "`probability=True` calibrates by three-fold cross-validation.",
        _some("fashion", "letter", "letter-binary", "flights"),
        {
            "zerogap, probability=True": partial(_fit_alone, OURS, probability=True),
            "zerogap, plain": partial(_fit_alone, OURS),
        },
        compare=_cost_of_probabilities,
    ),
    Table(
        "kernel-memory",
        "The memory of a kernel fit",
        f"""
With `cache_size={_CACHE_MEGABYTES}`, in a process that has not fitted before. A fit is allowed
twice the data, the cache and {_ALLOWANCE_MEGABYTES} MB.
""",
        _some("fashion", "fashion-binary", "letter", "shuttle", "flights"),
        {OURS: _fit_with_small_cache},
        compare=_memory_rule,
    ),
    Listing(
        "kernel-peak",
        "A kernel fit beside the processor's peak",
        """
The peak is NumPy's float32 product of two 3,000 × 3,000 matrices. A fit is credited only with the
products that any proof of its answer needs, 2 × rows × support vectors × features, over its whole
time: not with exponentials, nor with values that it computes twice. fashion's pixels are multiplied
as integers, whose own peak is higher.
""",
        _shares_of_peak,
    ),
    Listing(
        "kernel-stopping",
        "Stopping a long fit",
        "How long `SVC.fit` takes to return once it is stopped, a second after it began.",
        _stopping_delays,
    ),
]
