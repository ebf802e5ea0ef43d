"""Solved sub-problems, and the kernel model that they make together.

Calibration of each pair of classes, on decision values that cross-validation holds out.

Each fold starts from the whole pair's solution and kernel values, with its own rows' bounds closed
to zero. The solver keeps those rows' products up to date, and they are the held-out decisions.

Many small pairs of classes in one compiled call, which spares each the interpreter's time.

Their soft-margin problems stand one after another in the same arrays. A pair that SMO does not
settle at once is left to the general solver.

A kernel model's fit: its sub-problems, shared out among the threads.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Array, Floats, Indices
from zerogap.certificate import SvmCertificate
from zerogap.errors import InputError
from zerogap.kernels.functions import Kernel, is_exact
from zerogap.kernels.packing import Points
from zerogap.kernels.tiles import (
    NO_TERMS,
    CompiledKernel,
    Selection,
    Terms,
    Workspace,
    scratch,
    sweep,
    whole_strips,
    workspace,
)
from zerogap.runtime.jit import compiled
from zerogap.runtime.progress import Control
from zerogap.runtime.simd import lanes
from zerogap.runtime.threads import parallel_map, taking_turns, thread_count
from zerogap.svm import formulations, hard_margin, solution
from zerogap.svm import hard_margin as hard_tube
from zerogap.svm.calibration import Calibration, fit_sigmoid
from zerogap.svm.certify import Judge, verify_expansion
from zerogap.svm.dual_qp import Assessment, DualProblem, assessed
from zerogap.svm.models import KernelModel, SvmModel
from zerogap.svm.multiclass import folded_lines, pair_sums
from zerogap.svm.routes import Engine, InFeatureSpace, Solver
from zerogap.svm.settings import SvmSettings
from zerogap.svm.smo.block import optimise_block
from zerogap.svm.solution import WIDEST_GAP, solve
from zerogap.svm.subproblems import Subproblem, Subproblems, Training


class Machine(NamedTuple):
    """What is kept of one solved sub-problem."""

    rows: Indices
    coefficients: Floats
    intercept: float  # About the engine's origin.
    margin: float
    iterations: int
    certificate: SvmCertificate
    plane: Floats | None = None  # Where the solver knows w better than the coefficients tell it.
    sigmoid: tuple[float, float] | None = None
    rounding: float = 0.0  # Of the certificate's violation.
    level: float = 1.0  # The violation that a unit of error in f makes: NuSVC's ρ, if above 1.


def assemble(
    machines: Sequence[Machine],
    training: Training,
    parts: Subproblems,
    engine: Engine,
    settings: SvmSettings,
) -> KernelModel:
    rows, coefficients, intercepts, margins, iterations, certificates, known, sigmoids, *_ = zip(
        *machines, strict=True
    )
    kernel, intercept, planes = engine.kernel, np.array(intercepts), None
    support, n_support, dual_coef = _folded(rows, coefficients, parts, training.X.shape[0])
    if kernel.name == "linear":
        planes = pair_sums(engine.X[support].T, dual_coef, n_support).T
        planes = np.array([a if b is None else b for a, b in zip(planes, known, strict=True)])
        intercept -= 0 if engine.origin is None else planes @ engine.origin
    vectors = np.empty((len(support), 0)) if kernel.name == "precomputed" else training.X[support]
    return KernelModel(
        settings=settings,
        n_features=training.X.shape[1],
        classes=training.classes,
        class_weights=training.class_weights,
        kernel=kernel,
        support=support,
        support_vectors=vectors if is_exact(vectors) else vectors.astype(np.float64, copy=False),
        n_support=n_support,
        dual_coef=dual_coef,
        intercept=intercept,
        margins=np.array(margins),
        iterations=np.array(iterations),
        certificate=SvmCertificate.worst_of(certificates),
        planes=planes,
        calibration=Calibration(*np.array(sigmoids).T.copy()) if settings.probability else None,
    )


def _folded(
    rows_of: Sequence[Indices], values_of: Sequence[Floats], parts: Subproblems, n_rows: int
) -> tuple[Indices, Indices, Floats]:
    """The support vectors by class, their counts, and their coefficients in LIBSVM's layout."""
    rows, values = np.concatenate(rows_of), np.concatenate(values_of)
    used = np.zeros(n_rows, bool)
    used[rows] = True
    by_class = [members[used[members]] for members in parts.rows_by_class]
    support = np.concatenate(by_class)
    columns = np.empty(n_rows, np.intp)
    columns[support] = np.arange(len(support))
    earlier, later = parts.pair_table.repeat(list(map(len, rows_of)), axis=0).T
    lines = np.where(values > 0, *folded_lines(earlier, later))
    dual_coef = np.zeros((max(len(by_class) - 1, 1), len(support)))
    dual_coef[lines, columns[rows]] = values
    return support, np.array([len(members) for members in by_class]), dual_coef


_FOLDS = 3  # As in Platt's paper.
_NEVER_HELD_OUT = -1
# Errors this small in f are lost beside the sampling error of the sigmoid's two parameters. Whoever
# tightens `tol` wants digits that repeat, though, and the folds then follow it.
_FOLD_TOLERANCE = 0.05
# A fold finds its support vectors among this many rows nearest the whole pair's margin.
_LEAST_CANDIDATES, _CANDIDATES_PER_SUPPORT_VECTOR = 2000, 8


class Calibrator:
    def __init__(self, training: Training, parts: Subproblems, settings: SvmSettings) -> None:
        if training.classes is None:
            raise InputError("probability=True needs a classifier.")
        is_tight = settings.tol < SvmSettings.tol
        tol = settings.tol if is_tight else max(settings.tol, _FOLD_TOLERANCE)
        self._settings = replace(settings, tol=tol)
        self._weights, self._folds = training.weights, np.zeros(len(training.y), np.int8)
        random = np.random.default_rng(settings.random_state)
        for rows in parts.rows_by_class:
            # Without its only row a class would vanish from the fold.
            is_alone = len(rows) == 1
            folds = _NEVER_HELD_OUT if is_alone else random.permutation(len(rows)) % _FOLDS
            self._folds[rows] = folds

    def sigmoid(self, part: Subproblem, solver: Solver, whole: Floats) -> tuple[float, float]:
        """`whole` are the coefficients that solve the pair with all its rows."""
        folds, decisions = self._folds[part.members], np.empty(len(part.y))
        costs = _near_the_margin(part, whole, solver)
        for fold in range(_FOLDS):
            kept, branch = folds != fold, solver.branch()
            solved = solve(self._settings, part._replace(costs=costs * kept), branch, whole)
            judged = ~kept | (folds == _NEVER_HELD_OUT)
            decisions = np.where(judged, solved.decisions(branch.products), decisions)
        return fit_sigmoid(decisions, part.y > 0, self._weights[part.members])


def _near_the_margin(part: Subproblem, whole: Floats, solver: Solver) -> Floats:
    """The rows' costs, with zero for those too deep on their own side to matter to any fold."""
    most = _LEAST_CANDIDATES + _CANDIDATES_PER_SUPPORT_VECTOR * np.count_nonzero(whole)
    if len(part.y) <= 2 * most:
        return part.costs
    costs, depths = part.costs.copy(), part.y * solver.products
    for side in np.flatnonzero(part.y > 0), np.flatnonzero(part.y < 0):
        if len(side) > most:
            costs[side[depths[side].argpartition(most)[most:]]] = 0
    return costs


_LEAST_PAIRS = 10  # Fewer would not repay the compiling.
_DEAREST_PAIR = 6e6  # The cost of its whole kernel matrix.
_ROWS_PER_BATCH = 30_000
_STEPS_PER_VARIABLE = 40


def pair_batches(parts: Subproblems, engine: Engine) -> list[Indices]:
    """The numbers of the pairs that are small enough, in batches."""
    if len(parts) < _LEAST_PAIRS:
        return []
    sizes = np.array(parts.sizes)
    small = np.flatnonzero(sizes**2.0 * engine.kernel_matrix.entry_cost <= _DEAREST_PAIR)
    count = math.ceil(sizes[small].sum() / _ROWS_PER_BATCH)
    return [small[first::count] for first in range(count)]


def solve_pairs(
    numbers: Indices, parts: Subproblems, engine: Engine, judge: Judge, tol: float
) -> dict[int, Machine]:
    """The machines of those pairs that reach `tol`."""
    joined, edges = parts.joined(numbers)
    problem = formulations.soft_margin(joined.y, judge.settings.C * joined.costs)
    points, widest = (
        engine.kernel_matrix.data.points(np.float64),
        whole_strips(np.diff(edges).max(), float),
    )
    memory = scratch("pairs", (widest + 7) * widest, np.float64)
    figures = np.empty((len(numbers), len(Assessment._fields) + 1))
    kernel = (
        engine.kernel_matrix.compiled,
        points,
        joined.members,
        workspace(Selection(points, joined.members)),
    )
    _solve_each(
        *kernel, NO_TERMS, problem, edges, 0.99 * tol, memory, np.empty(1, np.intp), figures
    )

    found, beta = Assessment(*figures.T[:-1]), problem.start
    rounding = (
        1e-15 * np.add.reduceat(np.abs(beta), edges[:-1]) * engine.kernel_matrix.typical_rounding
    )
    settled = found.violation + rounding <= judge.settings.tol
    settled &= (found.violation <= tol) & (
        found.gap <= WIDEST_GAP * judge.settings.tol * found.dual
    )
    used = beta.nonzero()[0]
    rows, coefficients, cuts = joined.members[used], beta[used], used.searchsorted(edges).tolist()
    machines = {}
    for at, number, (*fields, steps) in zip(
        range(len(numbers)), numbers.tolist(), figures.tolist(), strict=True
    ):
        if settled[at]:
            own, span = Assessment._make(fields), slice(cuts[at], cuts[at + 1])
            certificate = judge.certify(parts.name(number), own)
            machines[number] = Machine(
                rows[span], coefficients[span], own.intercept, own.margin, int(steps), certificate
            )
    return machines


@compiled
def _solve_each(
    form: CompiledKernel,
    points: Points,
    members: Indices,
    space: Workspace,
    no_terms: Terms,
    joined: DualProblem,
    edges: Indices,
    target: float,
    memory: Array,
    tickets: Indices,
    figures: Floats,
) -> None:
    """Solve in `joined.start`, and put each pair's assessment and steps in a row of `figures`."""
    nothing = memory[:0]
    for pair in range(len(edges) - 1):
        span = slice(edges[pair], edges[pair + 1])
        rows, linear, beta = members[span], joined.linear[span], joined.start[span]
        size = len(rows)
        padded = size + -size % lanes(memory)
        table = memory[: (size + 7) * padded].reshape(size + 7, padded)
        values, work, scores = table[:size], table[size : size + 6], table[size + 6, :size]
        tickets[0] = 0
        sweep(
            form,
            points,
            rows,
            points,
            rows,
            no_terms,
            figures[:0, :0].copy(),
            values,
            space,
            nothing,
            tickets,
        )
        for k in range(size):
            scores[k] = -linear[k]
        lower, upper, limit = joined.lower[span], joined.upper[span], _STEPS_PER_VARIABLE * size
        steps, _ = optimise_block(
            values, None, lower, upper, size, beta, scores, nothing, target, limit, work
        )
        for k in range(size):
            scores[k] = -scores[k]
        found = assessed(
            DualProblem(rows, linear, lower, upper, size, beta), beta, scores, np.nan, np.nan
        )
        for k in range(len(found)):
            figures[pair, k] = found[k]
        figures[pair, -1] = steps


# So few rows are solved to the last digits for next to nothing, and weights then equal repeats.
_TINY, _LAST_DIGITS = 200, 1e-11
_SAFETY = 100  # Estimates of rounding error hold for a typical row, and the worst one decides.
_WORTH_ALL_THREADS = 3000  # Rows of one sub-problem.
_WORTH_A_THREAD = 300  # Rows; smaller sub-problems spend their time waiting for the interpreter.


class KernelFit:
    def __init__(
        self,
        training: Training,
        settings: SvmSettings,
        control: Control,
        earlier: SvmModel | None,
        nus: Sequence[float] = (),
    ) -> None:
        self._nus = nus  # Each sub-problem's own, where the rows are only a working set.
        self._training, self._settings, self._control = training, settings, control
        self._parts = Subproblems(training, settings)
        self._calibrator = (
            Calibrator(training, self._parts, settings) if settings.probability else None
        )
        kernel = Kernel.of(settings, training.X, training.weights)
        self._engine = Engine(training.X, kernel, settings, control)
        self._judge = Judge(settings, not kernel.may_be_indefinite)
        self._aim = _LAST_DIGITS if training.X.shape[0] <= _TINY else np.inf
        usable = isinstance(earlier, KernelModel) and len(earlier.intercept) == len(self._parts)
        self._earlier = earlier if isinstance(earlier, KernelModel) and usable else None

    def _guess(self, number: int, members: Indices) -> Floats | None:
        if self._earlier is None:
            return None
        by_row = np.zeros(max(self._training.X.shape[0], self._earlier.support.max(initial=0) + 1))
        by_row[self._earlier.support] = self._earlier.coefficients_of(number)
        return by_row[members]

    def model(self) -> KernelModel:
        count = len(self._parts)
        self._control.expect(count)
        small = self._small_pairs()
        left = [number for number in range(count) if number not in small]
        machines = small | self._one_by_one(left, self._machine)
        if self._calibrator:
            machines |= self._one_by_one(list(small), partial(self._calibrated, small))
        in_order = [machines[number] for number in range(count)]
        model = assemble(in_order, self._training, self._parts, self._engine, self._settings)
        return self._judged_as_stored(model, in_order)

    def _judged_as_stored(self, model: KernelModel, machines: list[Machine]) -> KernelModel:
        """Where rounding could overturn the solvers' verdict, either way, `verify` gives it."""
        own = model.certificate
        assert own is not None
        if self._nus:
            return model
        doubt = self._engine.discrepancy(model) * max(machine.level for machine in machines)
        doubt += max(machine.rounding for machine in machines)
        tol, doubt = self._settings.tol, _SAFETY * doubt
        if all(part.status != "stalled" and abs(tol - part.kkt_violation) > doubt for part in own):
            return model
        checked = verify_expansion(model, self._training)
        # Only the solver knows why it stopped short.
        parts = [
            new
            if new.ok or old.ok
            else replace(new, status=old.status, reason=old.reason or new.reason)
            for old, new in zip(own, checked, strict=True)
        ]
        return replace(model, certificate=SvmCertificate.worst_of(parts))

    def _small_pairs(self) -> dict[int, Machine]:
        settings, engine = self._settings, self._engine
        soft_margin = settings.formulation == "svc" and not settings.has_hard_margin
        more_asked = self._earlier or settings.max_iter >= 0
        if not soft_margin or more_asked or engine.kernel.is_given:
            return {}
        machines: dict[int, Machine] = {}

        def solve(numbers: Indices) -> None:
            if not self._control.out_of_time():
                tol = min(settings.tol, self._aim)
                solved = solve_pairs(numbers, self._parts, engine, self._judge, tol)
                machines.update(solved)
                self._control.finish_part(0 if self._calibrator else len(solved))

        batches = pair_batches(self._parts, engine)
        parallel_map(solve, batches, thread_count(settings.n_jobs) if len(batches) > 1 else 1)
        return machines

    def _one_by_one(
        self, numbers: list[int], machine: Callable[[int, int, float], Machine]
    ) -> dict[int, Machine]:
        """Those that outweigh the rest take all threads in turn; the others take one each."""
        sizes = self._parts.sizes
        threads = thread_count(self._settings.n_jobs) if max(sizes) > _WORTH_A_THREAD else 1
        waiting, left = sorted(numbers, key=sizes.__getitem__), sum(sizes[n] for n in numbers)
        machines = {}
        while waiting and (
            len(waiting) == 1 or sizes[waiting[-1]] > max(_WORTH_ALL_THREADS, left / (2 * threads))
        ):
            left -= sizes[number := waiting.pop()]
            machines[number] = machine(number, threads, 1.0)
        waiting.reverse()
        alone: Callable[[int], Machine] = taking_turns(
            lambda number: machine(number, 1, 1 / threads)
        )
        return machines | dict(zip(waiting, parallel_map(alone, waiting, threads), strict=True))

    def _calibrated(
        self, machines: dict[int, Machine], number: int, threads: int, cache_share: float
    ) -> Machine:
        """A small pair's machine as it is, with a sigmoid from folds that start at its solution."""
        assert self._calibrator is not None
        machine, part = machines[number], self._parts[number]
        order, start = part.members.argsort(), np.zeros(len(part.y))
        start[order[part.members.searchsorted(machine.rows, sorter=order)]] = machine.coefficients
        solver = self._engine.solver(part.members, threads, cache_share)
        sigmoid = self._calibrator.sigmoid(part, solver, start)
        self._control.finish_part()
        return machine._replace(sigmoid=sigmoid)

    def _machine(self, number: int, threads: int, cache_share: float) -> Machine:
        settings, part = self._settings, self._parts[number]
        settings = replace(settings, nu=self._nus[number]) if self._nus else settings
        if settings.has_hard_margin and settings.kernel == "linear":
            cost = hard_margin.sufficient_cost(self._engine, part, settings, self._control)
            # The two classes' violations add up once rows are held to the margin itself.
            settings = replace(settings, C=cost, tol=settings.tol / 2)
            part = part._replace(costs=np.ones(len(part.y)))
        solver = self._engine.solver(part.members, threads, cache_share)
        guess = self._guess(number, part.members)
        if settings.has_hard_tube:
            solved = hard_tube.solve(
                self._engine, part, settings, self._control, solver, guess, self._aim
            )
        else:
            solved = solution.solve(settings, part, solver, guess, self._aim)
        used, scale = solved.coefficients.nonzero()[0], solved.scale
        machine = Machine(
            part.members[used],
            solved.coefficients[used] * scale,
            solved.found.intercept * scale,
            solved.found.margin / scale,
            solved.iterations,
            solution.certify(self._judge, part, solved, solver),
            solver.plane * scale if isinstance(solver, InFeatureSpace) else None,
            self._calibrator.sigmoid(part, solver, solved.coefficients)
            if self._calibrator
            else None,
            solution.rounding_error(solved, solver),
            max(1.0, 1 / scale) if settings.formulation == "nu_svc" else 1.0,
        )
        self._control.finish_part()
        return machine
