"""Linear SVMs against scikit-learn's, Snap ML and multi-core LIBLINEAR."""

import os
from dataclasses import dataclass
from functools import partial

from benchmarks.libraries import OURS, SKLEARN, estimator
from benchmarks.tables import Table, Trial, scratch

_ROWS = {"fashion-binary": 20_000}
_DATA = ["spam", "shuttle-binary", "flights-whole", "fashion-binary", "r8"]
_BOUND_TOLERANCE = 1e-6
_TEXT_BOUND_TOLERANCE = 1e-5
_TEXT_TASKS = [
    ("r8-few", "squared_hinge", "l2", 1),
    ("r8-short", "squared_hinge", "l2", 1),
    ("r8-short-binary", "hinge", "l2", 1),
    ("tweets", "squared_hinge", "l2", 1),
    ("titles", "squared_hinge", "l2", 1),
    ("films", "squared_hinge", "l2", 1),
    ("retweets", "epsilon_insensitive", "l2", 1),
    ("r8-binary", "squared_hinge", "l1", 1),
    ("r8-binary", "squared_hinge", "l1", 100),
    ("tweets", "squared_hinge", "l1", 1),
    ("tweets-few", "squared_hinge", "l1", 100),
    ("titles", "squared_hinge", "l1", 1),
    ("titles", "squared_hinge", "l1", 10),
    ("r8-few", "squared_hinge", "l1", 1),
]
_LIBLINEAR_SOLVERS = {"hinge": 3, "squared_hinge": 2}  # 2 is primal, and 1 its dual.


@dataclass(frozen=True)
class Task:
    data: str
    loss: str
    penalty: str = "l2"
    C: float = 1.0
    bound_tolerance: float = _BOUND_TOLERANCE

    def model(self, library, **chosen):
        if "hinge" in self.loss:
            chosen["penalty"] = self.penalty
        name = "LinearSVC" if "hinge" in self.loss else "LinearSVR"
        return estimator(library, name, loss=self.loss, C=self.C, **chosen)

    def load(self):
        from benchmarks import data

        return data.load(self.data, _ROWS.get(self.data))[:2]

    def objectives(self, X, y, planes, intercepts, penalised):
        """Of each class against the rest, or of the later class if there are two."""
        import numpy as np

        scores = X @ planes.T + intercepts
        if "hinge" in self.loss:
            signs = np.where(y[:, None] == np.unique(y)[-len(planes) :], 1.0, -1.0)
            misses = (1 - signs * scores).clip(0)
        else:
            misses = np.abs(y[:, None] - scores)
        losses = misses**2 if self.loss.startswith("squared") else misses
        weights = np.column_stack([planes, penalised * intercepts])
        penalties = np.abs(weights) if self.penalty == "l1" else weights**2 / 2
        return self.C * losses.sum(0) + penalties.sum(1)

    def lower_bounds(self, X, y, penalised):
        """Dual objectives, which no model can go below."""
        import numpy as np

        kept = scratch() / f"{self} {penalised}.npy"
        if not kept.exists():
            chosen = {"intercept_scaling": 1 if penalised else None, "tol": self.bound_tolerance}
            model = self.model(OURS, max_iter=-1, **chosen).fit(X, y)
            np.save(kept, [part.dual for part in model.certificate_])
        return np.load(kept)

    def judge(self, X, y, planes, intercepts, penalised=True):
        reached = self.objectives(X, y, planes.reshape(-1, X.shape[1]), intercepts, penalised)
        excess = (reached / self.lower_bounds(X, y, penalised) - 1).max()
        return {"Above the optimum": f"{max(excess, 0):.1e}"}


def _threads():
    return len(os.sched_getaffinity(0))


def _estimator(library, task):
    X, y = task.load()
    model = task.model(library)
    return Trial(
        lambda: model.fit(X, y),
        lambda fitted: task.judge(X, y, fitted.coef_, fitted.intercept_, library != OURS),
    )


def _snap(task):
    import numpy as np
    from scipy.sparse import csr_matrix, issparse
    from snapml import SupportVectorMachine

    X, y = task.load()
    given = csr_matrix(X, dtype=np.float32) if issparse(X) else X.astype(np.float32)
    classes, codes = np.unique(y, return_inverse=True)
    model = SupportVectorMachine(loss=task.loss, fit_intercept=True, n_jobs=_threads())

    def judge(fitted):
        planes = np.asarray(fitted.coef_, float)
        planes = planes.reshape(1, -1) if len(classes) == 2 else planes
        planes = planes if planes.shape[1] == X.shape[1] else planes.T
        return task.judge(X, y, planes, np.ravel(fitted.intercept_).astype(float))

    return Trial(lambda: model.fit(given, codes), judge)


def _liblinear(task):
    import numpy as np
    from liblinear import liblinearutil
    from scipy.sparse import csr_matrix

    X, y = task.load()
    classes, codes = np.unique(y, return_inverse=True)
    problem = liblinearutil.problem(codes, csr_matrix(X))
    wide = task.loss == "squared_hinge" and X.shape[1] > X.shape[0]
    options = f"-q -B 1 -s {1 if wide else _LIBLINEAR_SOLVERS[task.loss]} -m {_threads()}"

    def judge(fitted):
        positives = [1] if len(classes) == 2 else range(len(classes))
        functions = [fitted.get_decfun(fitted.get_labels().index(code)) for code in positives]
        planes, intercepts = map(np.array, zip(*functions, strict=True))
        return task.judge(X, y, planes, intercepts)

    return Trial(lambda: liblinearutil.train(problem, options), judge)


TABLES = [
    Table(
        "linear-fit",
        "LinearSVC",
        f"""
C = 1 and each library's default tolerance; the speed-up is over scikit-learn. The peers penalise
the intercept, so each library is judged on its own objective, recomputed here: the figure is its
relative excess over a dual bound that zerogap finds with `tol={_BOUND_TOLERANCE:g}`, at worst over
the classes. Snap ML's float32 copy of the data and LIBLINEAR's sparse one are made before the
clock starts.

- spam: 4,601 × 57, unscaled
- shuttle-binary: 58,000 × 9, the first class against the rest
- flights-whole: 327,346 × 25
- fashion-binary: 20,000 × 784
- r8: 5,485 × 200,932, sparse tf-idf of words and pairs, 8 classes
""",
        {f"{data}, {loss}": Task(data, loss) for loss in _LIBLINEAR_SOLVERS for data in _DATA},
        {
            OURS: partial(_estimator, OURS),
            SKLEARN: partial(_estimator, SKLEARN),
            "Snap ML": _snap,
            "multi-core LIBLINEAR": _liblinear,
        },
        against=[SKLEARN],
        limit=400,
    ),
    Table(
        "linear-text",
        "Linear SVMs on text",
        f"""
`LinearSVC`, and `LinearSVR` for the retweets, on tf-idf at each library's default tolerance. Each
is judged on its own objective as above, over a bound found with `tol={_TEXT_BOUND_TOLERANCE:g}`.

- r8-binary: 5,485 × 200,932, words and pairs, the largest class against the rest
- r8-few: 100 × 2,019, the first texts of R8, 8 classes
- r8-short: 21,936 × 19,956, R8 cut into texts of 30 words, 8 classes or likewise two
- tweets: 20,761 × 25,111, by whether they came from Android; tweets-few has 2,000 of them
- retweets: the same texts, and the logarithm of their retweets
- titles: 58,788 × 38,352, the titles of films, by whether they are comedies
- films: the same, beside four standardised numbers such as the year
""",
        {
            f"{data}, {loss}, {penalty}, C = {C}": Task(
                data, loss, penalty, C, _TEXT_BOUND_TOLERANCE
            )
            for data, loss, penalty, C in _TEXT_TASKS
        },
        {OURS: partial(_estimator, OURS), SKLEARN: partial(_estimator, SKLEARN)},
    ),
]
