"""A kernel model on rows in memory: its sub-problems shared among the threads, then assembled."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.certificate import SvmCertificate
from zerogap.errors import InputError
from zerogap.kernels.functions import Kernel
from zerogap.kernels.given import is_exact
from zerogap.routes import SMALL_DUAL_ROWS, SMALL_DUAL_VIOLATION
from zerogap.runtime.progress import Control
from zerogap.runtime.threads import parallel_map, taking_turns, thread_count
from zerogap.svm.calibration import Calibration, fit_sigmoid
from zerogap.svm.certify import verify_expansion
from zerogap.svm.dual_qp import Assessment
from zerogap.svm.formulations import CSvc, EpsilonSvr, Formulation, NuSvc, formulation_of
from zerogap.svm.hard_margin import solve_hard_margin, solve_hard_tube, sufficient_c
from zerogap.svm.models import KernelModel
from zerogap.svm.multiclass import pair_numbers, pair_sums
from zerogap.svm.routes import PrimalSolver, SharedKernel, Solver, solver_name
from zerogap.svm.settings import SvmSettings
from zerogap.svm.solution import solve
from zerogap.svm.subproblems import Subproblem, Subproblems, Training, pair_name

_WORTH_ALL_THREADS = 8000  # Rows of one sub-problem.
_WORTH_A_THREAD = 300  # Rows; smaller sub-problems spend their time waiting for the interpreter.
_SAFETY = 100  # Estimates of rounding error hold for a typical row, and the worst one decides.

_FOLDS = 3  # For the sigmoids, as in Platt's paper.
_NEVER_HELD_OUT = -1
# Errors this small in f are lost beside the sampling error of the sigmoid's two parameters. Whoever
# tightens `tol` wants digits that repeat, though, and the folds then follow it.
_FOLD_TOLERANCE = 0.05
# A fold finds its support vectors among this many rows nearest the whole pair's margin.
_LEAST_CANDIDATES, _CANDIDATES_PER_SUPPORT_VECTOR = 2000, 8

_Result = TypeVar("_Result")


class SubproblemFit(NamedTuple):
    """What is kept of a sub-problem that was solved alone, besides its coefficients."""

    intercept: float  # About the shared kernel's origin.
    margin: float
    iterations: int
    certificate: SvmCertificate
    stages: tuple[str, ...]
    plane: Floats | None  # Where the solver knows w better than the coefficients tell it.
    rounding: float  # Of the certificate's violation.
    error_gain: float  # The violation that a unit of error in f makes.


class _BatchedFits(NamedTuple):
    """The sub-problems that a batch has solved to the tolerance."""

    numbers: Indices
    found: Assessment  # Of arrays.
    formulation: Formulation
    convex: bool
    labels: list[Any]

    def part(self, at: int) -> SvmCertificate:
        found = Assessment._make(np.array(self.found)[:, at].tolist())
        return self.formulation.certify(
            pair_name(self.labels, self.numbers[at]), found, self.convex
        )

    def parts(self) -> tuple[SvmCertificate, ...]:
        names = (pair_name(self.labels, number) for number in self.numbers.tolist())
        each = map(Assessment._make, np.array(self.found).T.tolist())
        return tuple(map(partial(self.formulation.certify, convex=self.convex), names, each))

    def worst(self) -> SvmCertificate:
        """`SvmCertificate.worst_of` the parts, without making them all."""
        if len(self.numbers) == 1:
            return self.part(0)
        dual, gap, violation, *_, rho = self.found
        gaps = gap / np.maximum(np.maximum(abs(dual), abs(dual + gap)), np.finfo(float).tiny)
        violations = violation / np.minimum(rho, 1) if self.formulation.is_normalised else violation
        extremes = [self.part(int(np.argmax(figures))) for figures in (gaps, violations)]
        return SvmCertificate.worst_of(extremes).with_parts_from(self.parts)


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
        count = len(self._parts)
        self._table = self._parts.blank_table()  # Each coefficient: first a guess, then the answer.
        if earlier is not None and len(earlier.intercept) == count:
            places = np.full(max(training.X.shape[0], earlier.support.max(initial=0) + 1), -1)
            places[self._parts.rows] = np.arange(len(self._parts.rows))
            places = places[earlier.support]
            self._table[:, places[places >= 0]] = earlier.dual_coef[:, places >= 0]
        self._intercept, self._margins = np.empty(count), np.empty(count)
        self._iterations, self._sigmoids = np.zeros(count, np.intp), np.empty((2, count))
        self._stages: set[str] = set()
        self._batched: _BatchedFits | None = None

    def model(self) -> KernelModel:
        self._control.expect(len(self._parts))
        alone = self._one_by_one(self._in_a_batch(), self._fit)
        for number, fit in alone.items():
            self._intercept[number], self._margins[number] = fit.intercept, fit.margin
            self._iterations[number] += fit.iterations
            self._stages.update(fit.stages)
        model = self._assembled(alone)
        return model if self._nus else self._certified_as_stored(model, list(alone.values()))

    def _suits_batch(self) -> bool:
        if type(self._formulation) is NuSvc:  # A chunk's sums, and a guess's, are their own.
            is_plain = not (self._nus or self._table.any())
        else:
            is_plain = type(self._formulation) in (CSvc, EpsilonSvr)
        return is_plain and self._settings.max_iter < 0

    def _in_a_batch(self) -> list[int]:
        """Solve what suits that. Returns the other sub-problems, which may now have a guess."""
        settings, parts, formulation = self._settings, self._parts, self._formulation
        if not self._suits_batch() or len(numbers := self._shared.batched(parts.sizes)) == 0:
            return list(range(len(parts)))
        from zerogap.svm.batches import Batch

        C = 1.0 if formulation.is_normalised else float(settings.C)
        batch = Batch(self._shared, parts, self._table[None], np.array([C]))
        if self._calibrator and not formulation.is_normalised:
            batch.hold_out(self._calibrator.folds, _FOLDS, self._calibrator.tol)
        tol = min(self._aim, formulation.tolerance(self._training.y[parts.rows], parts.costs))
        solved, found = batch.proved(numbers, tol)
        self._iterations += batch.solutions.steps
        if len(solved) == 0:
            return list(range(len(parts)))

        self._stages |= batch.route
        self._intercept[solved] = found.intercept
        with np.errstate(divide="ignore"):
            self._margins[solved] = 2 / np.sqrt(np.maximum(found.squared_norm, 0))
        self._batched = _BatchedFits(solved, found, formulation, self._convex, parts.labels)
        if formulation.is_normalised:
            scales = np.ones(len(parts))
            scales[solved] = 1 / found.rho
            self._table *= (
                scales[pair_numbers(len(parts.labels))].repeat(np.diff(parts.starts), 0).T
            )
            self._intercept[solved] /= found.rho
            self._margins[solved] *= found.rho
        if self._calibrator:
            has_folds = batch.solutions.reached[solved] > _FOLDS
            for number in solved[has_folds].tolist():
                decisions = parts.read(batch.solutions.decisions, number)
                self._sigmoids[:, number] = self._calibrator.fitted(parts[number], decisions)
            self._one_by_one(solved[~has_folds].tolist(), self._calibrate)
        self._control.finish_part(len(solved))
        is_left = np.ones(len(parts), bool)
        is_left[solved] = False
        return list(is_left.nonzero()[0].tolist())

    def _calibrate(self, number: int, threads: int, cache_share: float) -> None:
        """The sigmoid of a pair that a batch has solved without its folds."""
        assert self._calibrator is not None
        part, whole = self._parts[number], self._parts.read(self._table, number)
        solver = self._shared.solver(part.members, threads, cache_share)
        solved = solve(self._formulation, part, solver, whole)  # For the solver's products.
        self._sigmoids[:, number] = self._calibrator.sigmoid(part, solver, solved.coefficients)

    def _one_by_one(
        self, numbers: list[int], fit: Callable[[int, int, float], _Result]
    ) -> dict[int, _Result]:
        """Those that outweigh the rest take all threads in turn; the others take one each."""
        if not numbers:
            return {}
        sizes = self._parts.sizes.tolist()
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
        alone: Callable[[int], _Result] = taking_turns(lambda n: fit(n, 1, 1 / threads))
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
        start = self._parts.read(self._table, number)
        guess = start if 0 < np.abs(start).sum() < math.inf else None
        if not formulation.settings.is_hard:
            solved = solve(formulation, part, solver, guess, self._aim)
        elif settings.classifies:
            solved = solve_hard_margin(formulation, part, solver, guess, self._aim)
        else:
            solved = solve_hard_tube(formulation, part, solver, guess, self._aim, self._shared)
        stages = solver.stages
        if settings.is_hard:
            stages += ("hard_margin" if settings.classifies else "hard_tube",)
        scale = solved.scale
        self._parts.write(self._table, number, solved.coefficients * scale)
        fit = SubproblemFit(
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
            self._sigmoids[:, number] = self._calibrator.sigmoid(part, solver, solved.coefficients)
        self._control.finish_part()
        return fit

    def _assembled(self, alone: dict[int, SubproblemFit]) -> KernelModel:
        training, shared, kernel = self._training, self._shared, self._shared.kernel
        support, n_support, dual_coef = self._parts.support_of(self._table)
        intercept, planes = self._intercept, None
        if kernel.is_linear:
            planes = np.array(pair_sums(shared.X[support].T, dual_coef, n_support).T, order="C")
            for number, fit in alone.items():
                if fit.plane is not None:
                    planes[number] = fit.plane
            if shared.origin is not None:
                intercept -= planes @ shared.origin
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
            margins=self._margins,
            iterations=self._iterations,
            certificate=self._certificate(alone),
            solver=solver_name(self._stages),
            planes=planes,
            calibration=Calibration(*self._sigmoids) if self._calibrator else None,
        )

    def _certificate(self, alone: dict[int, SubproblemFit]) -> SvmCertificate:
        parts = {number: fit.certificate for number, fit in alone.items()}
        if self._batched is not None:
            if not alone:
                return self._batched.worst()
            parts.update(zip(self._batched.numbers.tolist(), self._batched.parts(), strict=True))
        return SvmCertificate.worst_of([parts[number] for number in range(len(parts))])

    def _certified_as_stored(self, model: KernelModel, fits: list[SubproblemFit]) -> KernelModel:
        """Where rounding could overturn the solvers' verdict, either way, `verify` gives it."""
        gain = max([fit.error_gain for fit in fits], default=1.0)
        if self._batched is not None:
            gain = max(gain, float(np.max(self._batched.found.rho)))
        rounding = max([fit.rounding for fit in fits], default=0.0)
        doubt = _SAFETY * (self._shared.discrepancy(model) * gain + rounding)
        assert model.certificate is not None
        tol = self._settings.tol
        if model.certificate.ok and tol - model.certificate.kkt_violation > doubt:
            return model
        own = model.certificate.subproblems
        if all(part.status != "stalled" and abs(tol - part.kkt_violation) > doubt for part in own):
            return model
        parts = []
        for old, new in zip(own, verify_expansion(model, self._training), strict=True):
            if new.ok or old.ok:
                parts.append(new)
            else:  # Only the solver knows why it stopped short.
                parts.append(replace(new, status=old.status, reason=old.reason or new.reason))
        return replace(model, certificate=SvmCertificate.worst_of(parts))


class _Calibrator:
    """Fits each pair's sigmoid to the decision values that cross-validation holds out.

    A fold starts from the whole pair's solution and kernel values, with its own rows' bounds closed
    to zero. The solver keeps those rows' products up to date, and they are the held-out decisions.
    """

    def __init__(self, training: Training, parts: Subproblems, settings: SvmSettings) -> None:
        if training.classes is None:
            raise InputError("probability=True needs a classifier.")
        is_tight = settings.tol < SvmSettings.tol
        self.tol = settings.tol if is_tight else max(settings.tol, _FOLD_TOLERANCE)
        self._formulation = formulation_of(replace(settings, tol=self.tol))
        self._solve = solve_hard_margin if settings.is_hard else solve
        self._weights, self.folds = training.weights, np.zeros(len(training.y), np.int8)
        random = np.random.default_rng(settings.random_state)
        for rows in parts.rows_by_class:
            if len(rows) == 1:  # Without its only row a class would vanish from the fold.
                self.folds[rows] = _NEVER_HELD_OUT
            else:
                self.folds[rows] = random.permutation(len(rows)) % _FOLDS

    def sigmoid(self, part: Subproblem, solver: Solver, whole: Floats) -> tuple[float, float]:
        """`whole` are the coefficients that solve the pair with all its rows."""
        folds, decisions = self.folds[part.members], np.empty(len(part.y))
        costs = _costs_near_margin(part, whole, solver)
        for fold in range(_FOLDS):
            kept, branch = folds != fold, solver.branch()
            without = part._replace(costs=costs * kept)
            solved = self._solve(self._formulation, without, branch, whole)
            predicted = ~kept | (folds == _NEVER_HELD_OUT)
            decisions = np.where(predicted, solved.decisions(branch.products), decisions)
        return self.fitted(part, decisions)

    def fitted(self, part: Subproblem, decisions: Floats) -> tuple[float, float]:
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
