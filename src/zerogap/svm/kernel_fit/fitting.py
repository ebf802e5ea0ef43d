"""A kernel model's fit: its sub-problems, shared out among the threads."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.certificate import SvmCertificate
from zerogap.runtime.control import Control
from zerogap.runtime.threads import parallel_map, taking_turns, thread_count
from zerogap.svm.certifying import Judge
from zerogap.svm.kernel_fit import hard_margin, hard_tube, small_pairs, solving
from zerogap.svm.kernel_fit.calibrating import Calibrator
from zerogap.svm.kernel_fit.engines import Engine, InFeatureSpace
from zerogap.svm.kernel_fit.machines import Machine, assemble
from zerogap.svm.kernels.functions import Kernel
from zerogap.svm.models import KernelModel, SvmModel
from zerogap.svm.settings import SvmSettings
from zerogap.svm.subproblems import Subproblems
from zerogap.svm.training import Training
from zerogap.svm.verification import verify_expansion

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
                solved = small_pairs.solve_pairs(numbers, self._parts, engine, self._judge, tol)
                machines.update(solved)
                self._control.finish_part(0 if self._calibrator else len(solved))

        batches = small_pairs.batches(self._parts, engine)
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
            solved = solving.solve(settings, part, solver, guess, self._aim)
        used, scale = solved.coefficients.nonzero()[0], solved.scale
        machine = Machine(
            part.members[used],
            solved.coefficients[used] * scale,
            solved.found.intercept * scale,
            solved.found.margin / scale,
            solved.iterations,
            solving.certify(self._judge, part, solved, solver),
            solver.plane * scale if isinstance(solver, InFeatureSpace) else None,
            self._calibrator.sigmoid(part, solver, solved.coefficients)
            if self._calibrator
            else None,
            solving.rounding_error(solved, solver),
            max(1.0, 1 / scale) if settings.formulation == "nu_svc" else 1.0,
        )
        self._control.finish_part()
        return machine
