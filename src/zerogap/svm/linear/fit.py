"""The way in: a linear model from its sub-problems, which threads share."""

import math
from dataclasses import replace

import numpy as np

from zerogap.certificate import SvmCertificate
from zerogap.data.dataset import Block, Dataset
from zerogap.data.validation import is_sparse
from zerogap.runtime.progress import Control
from zerogap.runtime.threads import parallel_map, taking_turns, thread_count
from zerogap.svm.linear.primal import (
    LARGE,
    solver_context,
)
from zerogap.svm.linear.problem import LinearProblem
from zerogap.svm.linear.routes import FACTORED_COORDINATES, ROUTES, WIDE_FEATURES
from zerogap.svm.linear.subproblem import Solution, Subproblem
from zerogap.svm.models import LinearModel, Witness
from zerogap.svm.settings import SvmSettings
from zerogap.svm.subproblems import Training

_ENTRIES_IN_TURNS = 30_000  # Over all classes. So many are worth sweeping on threads.
_FILLED, _MOST_DENSIFIED = 0.2, 1_000_000  # A small table this full is quicker as an array.
_COLUMNS_PER_ENTRY = 0.5  # With more, sparse rows are worth searching for empty columns.


def fit_linear(
    training: Training, settings: SvmSettings, control: Control, warm_start: LinearModel | None
) -> LinearModel:
    if is_sparse(X := training.X):
        size, n_features = math.prod(X.shape), X.shape[1]
        if n_features > _COLUMNS_PER_ENTRY * X.nnz + 2 * FACTORED_COORDINATES:
            return _fit_used_columns(training, settings, control, warm_start)
        if n_features < WIDE_FEATURES and size <= min(X.nnz / _FILLED, _MOST_DENSIFIED):
            training = replace(training, X=X.toarray())
    return _fit(LinearProblem.in_memory(training, settings), control, warm_start)


def _fit_used_columns(
    training: Training, settings: SvmSettings, control: Control, warm_start: LinearModel | None
) -> LinearModel:
    """An empty column's weight is zero. Hashed features, or a few rows' words, leave most empty."""
    X = training.X
    is_used = np.zeros(X.shape[1], bool)
    # Enough stay that a Hessian of words, which is slow to factor, still counts as too large.
    is_used[X.indices] = is_used[:FACTORED_COORDINATES] = True
    used = is_used.nonzero()[0]
    if warm_start is not None and warm_start.n_features == X.shape[1]:
        warm_start = replace(warm_start, n_features=len(used), planes=warm_start.planes[:, used])
    problem = LinearProblem.in_memory(replace(training, X=X[:, used]), settings)
    model = _fit(problem, control, warm_start)
    planes = np.zeros((len(model.planes), X.shape[1]))
    planes[:, used] = model.planes
    return replace(model, n_features=X.shape[1], planes=planes)


def fit_linear_dataset(
    dataset: Dataset, settings: SvmSettings, control: Control, warm_start: LinearModel | None = None
) -> LinearModel:
    """The same fit by passes over rows that lie anywhere, in memory that they do not enlarge."""
    return _fit(LinearProblem.streamed(dataset, settings), control, warm_start)


def _fit(problem: LinearProblem, control: Control, earlier: LinearModel | None) -> LinearModel:
    count, entries = len(problem.names), problem.totals.entries
    is_large = entries >= LARGE
    in_turns = not is_large and count * entries >= _ENTRIES_IN_TURNS and problem.has_sparse_rows
    threads = thread_count(problem.settings.n_jobs) if is_large or in_turns else 1
    at_once = min(threads, count) if isinstance(problem.source, Block) else 1
    control.expect(count)

    def solve(part: int) -> Solution:
        with solver_context(entries):
            solution = Subproblem(problem, part, threads // at_once, control, earlier).solve(ROUTES)
        control.finish_part()
        return solution

    candidates, certificates, routes, iterations = zip(
        *parallel_map(taking_turns(solve) if in_turns else solve, range(count), at_once),
        strict=True,
    )
    planes = np.array([candidate.at.theta[1:] for candidate in candidates])
    norms = np.sqrt(np.einsum("ij,ij->i", planes, planes)).tolist()
    return LinearModel(
        settings=problem.settings,
        n_features=planes.shape[1],
        classes=problem.classes,
        class_weights=problem.class_weights,
        planes=planes,
        intercept=np.array([problem.intercept(candidate.at.theta) for candidate in candidates]),
        witnesses=tuple(Witness(at.delta, rows, beta) for at, rows, beta in candidates),
        certificate=SvmCertificate.worst_of(list(certificates)),
        margins=np.array([2 / norm if norm else np.inf for norm in norms]),
        iterations=np.array(iterations),
        solver="+".join(sorted(set(routes))),
    )
