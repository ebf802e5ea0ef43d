"""A kernel model on rows in memory: its sub-problems shared among the threads, then assembled."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.certificate import SvmCertificate
from zerogap.errors import InputError
from zerogap.kernels.functions import Kernel, is_exact
from zerogap.routes import SMALL_DUAL_ROWS, SMALL_DUAL_VIOLATION
from zerogap.runtime.progress import Control
from zerogap.runtime.threads import parallel_map, taking_turns, thread_count
from zerogap.svm.calibration import Calibration, fit_sigmoid
from zerogap.svm.certify import verify_expansion
from zerogap.svm.dual_qp import Assessment
from zerogap.svm.formulations import CSvc, formulation_of, soft_margin
from zerogap.svm.hard_margin import solve_hard_margin, solve_hard_tube, sufficient_c
from zerogap.svm.models import KernelModel
from zerogap.svm.multiclass import folded_lines, pair_sums
from zerogap.svm.routes import BATCHED, PrimalSolver, SharedKernel, Solver, solver_name
from zerogap.svm.settings import SvmSettings
from zerogap.svm.smo.block import solve_batch
from zerogap.svm.solution import WIDEST_GAP, solve
from zerogap.svm.subproblems import Subproblem, Subproblems, Training

_WORTH_ALL_THREADS = 3000  # Rows of one sub-problem.
_WORTH_A_THREAD = 300  # Rows; smaller sub-problems spend their time waiting for the interpreter.
_ROWS_PER_BATCH = 30_000  # Of small pairs: between batches, threads balance and Ctrl-C is heard.
_SAFETY = 100  # Estimates of rounding error hold for a typical row, and the worst one decides.

_FOLDS = 3  # For the sigmoids, as in Platt's paper.
_NEVER_HELD_OUT = -1
# Errors this small in f are lost beside the sampling error of the sigmoid's two parameters. Whoever
# tightens `tol` wants digits that repeat, though, and the folds then follow it.
_FOLD_TOLERANCE = 0.05
# A fold finds its support vectors among this many rows nearest the whole pair's margin.
_LEAST_CANDIDATES, _CANDIDATES_PER_SUPPORT_VECTOR = 2000, 8


class SubproblemFit(NamedTuple):
    """What is kept of one solved sub-problem."""

    rows: Indices  # Its support vectors.
    coefficients: Floats
    intercept: float  # About the shared kernel's origin.
    margin: float
    iterations: int
    certificate: SvmCertificate
    stages: tuple[str, ...] = (BATCHED,)
    plane: Floats | None = None  # Where the solver knows w better than the coefficients tell it.
    sigmoid: tuple[float, float] | None = None
    rounding: float = 0.0  # Of the certificate's violation.
    error_gain: float = 1.0  # The violation that a unit of error in f makes.


class KernelFit:
    """`nus` are each sub-problem's own ν, where the rows are only a chunk of the data."""

    def __init__(
        self,
        training: Training,
        settings: SvmSettings,
        control: Control,
        earlier: KernelModel | None,
        nus: Sequence[float] = (),
    ) -> None:
        self._training, self._settings, self._control, self._nus = training, settings, control, nus
        self._parts = Subproblems(training, settings)
        self._calibrator = None
        if settings.probability:
            self._calibrator = _Calibrator(training, self._parts, settings)
        kernel = Kernel.of(settings, training.X, training.weights)
        self._shared = SharedKernel(training.X, kernel, settings, control)
        self._formulation, self._convex = formulation_of(settings), not kernel.may_be_indefinite
        self._aim = SMALL_DUAL_VIOLATION if training.X.shape[0] <= SMALL_DUAL_ROWS else math.inf
        is_usable = earlier is not None and len(earlier.intercept) == len(self._parts)
        self._earlier = earlier if is_usable else None

    def model(self) -> KernelModel:
        numbers = range(len(self._parts))
        self._control.expect(len(numbers))
        batched = self._in_batches()
        fits = batched | self._one_by_one([n for n in numbers if n not in batched], self._fit)
        if self._calibrator and batched:
            fits |= self._one_by_one(list(batched), partial(self._calibrated, batched))
        in_order = [fits[number] for number in numbers]
        model = self._assembled(in_order)
        return model if self._nus else self._certified_as_stored(model, in_order)

    def _in_batches(self) -> dict[int, SubproblemFit]:
        """The small pairs of a C-SVC, solved many in one compiled call."""
        settings, sizes = self._settings, self._parts.sizes
        is_plain = isinstance(self._formulation, CSvc) and settings.max_iter < 0
        if not is_plain or self._earlier or len(sizes) == 1:
            return {}
        suited = {size for size in set(sizes) if self._shared.is_batched(size, len(sizes))}
        small = np.array([number for number, size in enumerate(sizes) if size in suited], np.intp)
        count = math.ceil(np.take(sizes, small).sum() / _ROWS_PER_BATCH)
        batches = [small[first::count] for first in range(count)]
        threads = thread_count(settings.n_jobs) if count > 1 else 1
        fits: dict[int, SubproblemFit] = {}
        for solved in parallel_map(self._fit_batch, batches, threads):
            fits |= solved
        return fits

    def _fit_batch(self, numbers: Indices) -> dict[int, SubproblemFit]:
        """Those of these pairs that reach the tolerance."""
        if self._control.out_of_time():
            return {}
        matrix, tol = self._shared.matrix, self._settings.tol
        joined, edges = self._parts.joined(numbers)
        problem, aim = soft_margin(joined.y, self._settings.C * joined.costs), min(tol, self._aim)
        fields, steps = solve_batch(matrix, joined.members, problem, edges, 0.99 * aim)

        found, beta = Assessment(*fields.T), problem.start
        rounding = 1e-15 * np.add.reduceat(np.abs(beta), edges[:-1]) * matrix.typical_rounding
        is_solved = (found.violation <= aim) & (found.violation + rounding <= tol)
        is_solved &= found.gap <= WIDEST_GAP * tol * found.dual
        used = beta.nonzero()[0]
        rows, coefficients = joined.members[used], beta[used]
        cuts, fits = used.searchsorted(edges).tolist(), {}
        pairs = zip(numbers.tolist(), fields.tolist(), steps.tolist(), strict=True)
        for at, (number, own_fields, own_steps) in enumerate(pairs):
            if is_solved[at]:
                own, span = Assessment._make(own_fields), slice(cuts[at], cuts[at + 1])
                proof = self._formulation.certify(self._parts.name(number), own, self._convex)
                fits[number] = SubproblemFit(
                    rows[span], coefficients[span], own.intercept, own.margin, own_steps, proof
                )
        if not self._calibrator:
            self._control.finish_part(len(fits))
        return fits

    def _one_by_one(
        self, numbers: list[int], fit: Callable[[int, int, float], SubproblemFit]
    ) -> dict[int, SubproblemFit]:
        """Those that outweigh the rest take all threads in turn; the others take one each."""
        sizes = self._parts.sizes
        threads = thread_count(self._settings.n_jobs) if max(sizes) > _WORTH_A_THREAD else 1
        if len(numbers) == 1:
            return {numbers[0]: fit(numbers[0], threads, 1.0)}
        waiting, left = sorted(numbers, key=sizes.__getitem__), sum(sizes[n] for n in numbers)
        fits = {}
        while waiting and (
            len(waiting) == 1 or sizes[waiting[-1]] > max(_WORTH_ALL_THREADS, left / (2 * threads))
        ):
            number = waiting.pop()
            left -= sizes[number]
            fits[number] = fit(number, threads, 1.0)
        waiting.reverse()
        alone: Callable[[int], SubproblemFit] = taking_turns(lambda n: fit(n, 1, 1 / threads))
        return fits | dict(zip(waiting, parallel_map(alone, waiting, threads), strict=True))

    def _fit(self, number: int, threads: int, cache_share: float) -> SubproblemFit:
        settings, formulation, part = self._settings, self._formulation, self._parts[number]
        if self._nus:
            settings = replace(settings, nu=self._nus[number])
            formulation = formulation_of(settings)
        if settings.has_hard_margin and self._shared.kernel.is_linear:
            C = sufficient_c(self._shared, part, settings)
            # The two classes' violations add up once rows are held to the margin itself.
            formulation = CSvc(replace(settings, C=C, tol=settings.tol / 2))
            part = part._replace(costs=np.ones(len(part.y)))
        solver = self._shared.solver(part.members, threads, cache_share)
        guess = self._guess(number, part.members)
        if not formulation.settings.is_hard:
            solved = solve(formulation, part, solver, guess, self._aim)
        elif settings.classifies:
            solved = solve_hard_margin(formulation, part, solver, guess, self._aim)
        else:
            solved = solve_hard_tube(formulation, part, solver, guess, self._aim, self._shared)
        stages = solver.stages
        if settings.is_hard:
            stages += ("hard_margin" if settings.classifies else "hard_tube",)
        used, scale = solved.coefficients.nonzero()[0], solved.scale
        fit = SubproblemFit(
            rows=part.members[used],
            coefficients=solved.coefficients[used] * scale,
            intercept=solved.found.intercept * scale,
            margin=solved.found.margin / scale,
            iterations=solved.iterations,
            certificate=solved.certificate(self._formulation, part, solver, self._convex),
            stages=stages,
            plane=solver.plane * scale if isinstance(solver, PrimalSolver) else None,
            rounding=solved.rounding_error(solver),
            error_gain=formulation.error_gain(scale),
        )
        if self._calibrator:
            fit = fit._replace(sigmoid=self._calibrator.sigmoid(part, solver, solved.coefficients))
        self._control.finish_part()
        return fit

    def _guess(self, number: int, members: Indices) -> Floats | None:
        if self._earlier is None:
            return None
        by_row = np.zeros(max(self._training.X.shape[0], self._earlier.support.max(initial=0) + 1))
        by_row[self._earlier.support] = self._earlier.coefficients_of(number)
        return by_row[members]

    def _calibrated(
        self, fits: dict[int, SubproblemFit], number: int, threads: int, cache_share: float
    ) -> SubproblemFit:
        """A batched pair's fit as it is, with a sigmoid from folds that start at its solution."""
        assert self._calibrator is not None
        fit, part = fits[number], self._parts[number]
        order, start = part.members.argsort(), np.zeros(len(part.y))
        start[order[part.members.searchsorted(fit.rows, sorter=order)]] = fit.coefficients
        solver = self._shared.solver(part.members, threads, cache_share)
        sigmoid = self._calibrator.sigmoid(part, solver, start)
        self._control.finish_part()
        return fit._replace(sigmoid=sigmoid)

    def _assembled(self, fits: list[SubproblemFit]) -> KernelModel:
        training, shared, kernel = self._training, self._shared, self._shared.kernel
        support, n_support, dual_coef = _libsvm_layout(fits, self._parts, training.X.shape[0])
        intercept, planes, calibration = np.array([fit.intercept for fit in fits]), None, None
        if kernel.is_linear:
            planes = np.array(pair_sums(shared.X[support].T, dual_coef, n_support).T, order="C")
            for number, fit in enumerate(fits):
                if fit.plane is not None:
                    planes[number] = fit.plane
            if shared.origin is not None:
                intercept -= planes @ shared.origin
        if self._calibrator:
            calibration = Calibration(*np.array([fit.sigmoid for fit in fits]).T.copy())
        vectors = np.empty((len(support), 0)) if kernel.is_precomputed else training.X[support]
        if not is_exact(vectors):
            vectors = vectors.astype(np.float64, copy=False)
        return KernelModel(
            settings=self._settings,
            n_features=training.X.shape[1],
            classes=training.classes,
            class_weights=training.class_weights,
            kernel=kernel,
            support=support,
            support_vectors=vectors,
            n_support=n_support,
            dual_coef=dual_coef,
            intercept=intercept,
            margins=np.array([fit.margin for fit in fits]),
            iterations=np.array([fit.iterations for fit in fits]),
            certificate=SvmCertificate.worst_of([fit.certificate for fit in fits]),
            solver=solver_name(stage for fit in fits for stage in fit.stages),
            planes=planes,
            calibration=calibration,
        )

    def _certified_as_stored(self, model: KernelModel, fits: list[SubproblemFit]) -> KernelModel:
        """Where rounding could overturn the solvers' verdict, either way, `verify` gives it."""
        doubt = self._shared.discrepancy(model) * max([fit.error_gain for fit in fits])
        doubt = _SAFETY * (doubt + max([fit.rounding for fit in fits]))
        own, tol = [fit.certificate for fit in fits], self._settings.tol
        if all(part.status != "stalled" and abs(tol - part.kkt_violation) > doubt for part in own):
            return model
        parts = []
        for old, new in zip(own, verify_expansion(model, self._training), strict=True):
            if new.ok or old.ok:
                parts.append(new)
            else:  # Only the solver knows why it stopped short.
                parts.append(replace(new, status=old.status, reason=old.reason or new.reason))
        return replace(model, certificate=SvmCertificate.worst_of(parts))


def _libsvm_layout(
    fits: list[SubproblemFit], parts: Subproblems, n_rows: int
) -> tuple[Indices, Indices, Floats]:
    """The support vectors by class, their counts, and `dual_coef`."""
    if len(fits) == 1:  # Its rows are in that order already, the positive ones first.
        rows, values = fits[0].rows, fits[0].coefficients
        n_support = [len(rows)]
        if len(parts.rows_by_class) == 2:
            n_positive = int(np.count_nonzero(values > 0))
            n_support = [n_positive, len(rows) - n_positive]
        return rows, np.array(n_support), values[None]
    rows = np.concatenate([fit.rows for fit in fits])
    values = np.concatenate([fit.coefficients for fit in fits])
    used = np.zeros(n_rows, bool)
    used[rows] = True
    by_class = [members[used[members]] for members in parts.rows_by_class]
    support = np.concatenate(by_class)
    columns = np.empty(n_rows, np.intp)
    columns[support] = np.arange(len(support))
    earlier, later = parts.pair_table.repeat([len(fit.rows) for fit in fits], axis=0).T
    dual_coef = np.zeros((len(by_class) - 1, len(support)))
    dual_coef[np.where(values > 0, *folded_lines(earlier, later)), columns[rows]] = values
    return support, np.array([len(members) for members in by_class]), dual_coef


class _Calibrator:
    """Fits each pair's sigmoid to the decision values that cross-validation holds out.

    A fold starts from the whole pair's solution and kernel values, with its own rows' bounds closed
    to zero. The solver keeps those rows' products up to date, and they are the held-out decisions.
    """

    def __init__(self, training: Training, parts: Subproblems, settings: SvmSettings) -> None:
        if training.classes is None:
            raise InputError("probability=True needs a classifier.")
        is_tight = settings.tol < SvmSettings.tol
        tol = settings.tol if is_tight else max(settings.tol, _FOLD_TOLERANCE)
        self._formulation = formulation_of(replace(settings, tol=tol))
        self._solve = solve_hard_margin if settings.is_hard else solve
        self._weights, self._folds = training.weights, np.zeros(len(training.y), np.int8)
        random = np.random.default_rng(settings.random_state)
        for rows in parts.rows_by_class:
            if len(rows) == 1:  # Without its only row a class would vanish from the fold.
                self._folds[rows] = _NEVER_HELD_OUT
            else:
                self._folds[rows] = random.permutation(len(rows)) % _FOLDS

    def sigmoid(self, part: Subproblem, solver: Solver, whole: Floats) -> tuple[float, float]:
        """`whole` are the coefficients that solve the pair with all its rows."""
        folds, decisions = self._folds[part.members], np.empty(len(part.y))
        costs = _costs_near_margin(part, whole, solver)
        for fold in range(_FOLDS):
            kept, branch = folds != fold, solver.branch()
            without = part._replace(costs=costs * kept)
            solved = self._solve(self._formulation, without, branch, whole)
            predicted = ~kept | (folds == _NEVER_HELD_OUT)
            decisions = np.where(predicted, solved.decisions(branch.products), decisions)
        return fit_sigmoid(decisions, part.y > 0, self._weights[part.members])


def _costs_near_margin(part: Subproblem, whole: Floats, solver: Solver) -> Floats:
    """The rows' costs, with zero for those too deep on their own side to matter to any fold."""
    most = _LEAST_CANDIDATES + _CANDIDATES_PER_SUPPORT_VECTOR * np.count_nonzero(whole)
    if len(part.y) <= 2 * most:
        return part.costs
    costs, depths = part.costs.copy(), part.y * solver.products
    for side in np.flatnonzero(part.y > 0), np.flatnonzero(part.y < 0):
        if len(side) > most:
            costs[side[depths[side].argpartition(most)[most:]]] = 0
    return costs
