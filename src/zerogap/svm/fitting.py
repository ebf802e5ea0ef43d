"""Fitting a support vector machine of any formulation."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from zerogap.arrays import Floats, Indices
from zerogap.certificate import SvmCertificate
from zerogap.errors import warn_unproved
from zerogap.matrix.dataset import Dataset
from zerogap.runtime.control import Control, OnProgress
from zerogap.runtime.threads import parallel_map, taking_turns, thread_count
from zerogap.svm import solving
from zerogap.svm.calibrating import Calibrator
from zerogap.svm.certifying import Judge
from zerogap.svm.engines import Engine
from zerogap.svm.kernels.functions import Kernel
from zerogap.svm.models import KernelModel, LinearModel, SvmModel
from zerogap.svm.probability import Calibration
from zerogap.svm.settings import SvmSettings
from zerogap.svm.subproblems import Subproblems
from zerogap.svm.training import Training, elsewhere, prepare

# So few rows are solved to the last digits for next to nothing, and weights then equal repeats.
_TINY, _LAST_DIGITS = 200, 1e-11
_WORTH_ALL_THREADS = 3000  # Rows of one sub-problem.
_WORTH_A_THREAD = 300  # Rows; smaller sub-problems spend their time waiting for the interpreter.
_REMEDIES = {
    "time_limit": "Raise max_time, or go on from here with warm_start=True.",
    "iteration_limit": "Raise max_iter, or set it to -1.",
    "stalled": "Rounding error forbids more: scale the features, lower C or raise tol.",
}


def fit(
    X: Any,
    y: Any,
    weights: Any = None,
    settings: SvmSettings = SvmSettings(),  # noqa: B008  It is frozen.
    *,
    warm_start: SvmModel | None = None,
    on_progress: OnProgress | None = None,
) -> SvmModel:
    if (dataset := elsewhere(X, y, weights, settings)) is not None:
        return fit_dataset(dataset, settings, warm_start, on_progress)
    control = Control(settings.max_time, on_progress)
    training = prepare(X, y, weights, settings)
    with control.running():
        model = fit_prepared(training, settings, control, warm_start)
    warn_unless_proved(model)
    return model


def fit_prepared(
    training: Training, settings: SvmSettings, control: Control, earlier: SvmModel | None
) -> SvmModel:
    if not settings.is_primal:
        return KernelFit(training, settings, control, earlier).model()
    from zerogap.svm.linear.fitting import fit_linear

    start = earlier if isinstance(earlier, LinearModel) else None
    return fit_linear(training, settings, control, start)


def fit_dataset(
    dataset: Dataset,
    settings: SvmSettings,
    warm_start: SvmModel | None = None,
    on_progress: OnProgress | None = None,
) -> SvmModel:
    """The same fit, by passes over rows that lie anywhere."""
    from zerogap.svm.linear.fitting import fit_linear_dataset
    from zerogap.svm.working_set.fitting import fit_by_rounds

    control = Control(settings.max_time, on_progress)
    solve: Any = fit_linear_dataset if settings.is_primal else fit_by_rounds
    usable = isinstance(warm_start, LinearModel if settings.is_primal else KernelModel)
    with control.running():
        model: SvmModel = solve(dataset, settings, control, warm_start if usable else None)
    warn_unless_proved(model)
    return model


def warn_unless_proved(model: SvmModel) -> None:
    certificate = model.certificate
    if certificate is not None and not certificate.ok:
        remedy = "" if certificate.reason else _REMEDIES[certificate.status]
        warn_unproved(f"{certificate} {remedy}".strip())


class _Machine(NamedTuple):
    """What is kept of one solved sub-problem."""

    rows: Indices
    coefficients: Floats
    intercept: float
    margin: float
    iterations: int
    certificate: SvmCertificate
    plane: Floats | None
    sigmoid: tuple[float, float] | None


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
        by_row[self._earlier.support] = self._earlier.coefficients[:, number]
        return by_row[members]

    def _machine(self, number: int, threads: int, cache_share: float) -> _Machine:
        settings, engine, part = self._settings, self._engine, self._parts[number]
        settings = replace(settings, nu=self._nus[number]) if self._nus else settings
        solver = engine.solver(part.members, threads, cache_share)
        solved = solving.solve(settings, part, solver, self._guess(number, part.members), self._aim)
        certificate = solving.certify(self._judge, part, solved, solver)
        intercept, plane, sigmoid = solved.found.intercept * solved.scale, None, None
        if engine.kernel.name == "linear":
            plane = engine.plane(solver, part.members, solved.coefficients) * solved.scale
            intercept -= 0 if engine.origin is None else plane @ engine.origin
        if self._calibrator:
            sigmoid = self._calibrator.sigmoid(part, solver, solved)
        self._control.finish_part()
        used = solved.coefficients.nonzero()[0]
        kept = part.members[used], solved.coefficients[used] * solved.scale
        return _Machine(
            *kept, intercept, solved.margin, solved.iterations, certificate, plane, sigmoid
        )

    def _machines(self) -> list[_Machine]:
        """Sub-problems that outweigh the rest take all threads in turn; the others take one each."""
        sizes = self._parts.sizes
        threads = thread_count(self._settings.n_jobs) if max(sizes) > _WORTH_A_THREAD else 1
        self._control.expect(len(sizes))
        waiting, left = sorted(range(len(sizes)), key=sizes.__getitem__), sum(sizes)
        machines = {}
        while waiting and (
            len(waiting) == 1 or sizes[waiting[-1]] > max(_WORTH_ALL_THREADS, left / (2 * threads))
        ):
            left -= sizes[number := waiting.pop()]
            machines[number] = self._machine(number, threads, 1.0)
        waiting.reverse()
        rest = parallel_map(
            taking_turns(lambda n: self._machine(n, 1, 1 / threads)), waiting, threads
        )
        machines.update(zip(waiting, rest, strict=True))
        return [machines[number] for number in range(len(sizes))]

    def model(self) -> KernelModel:
        training, kernel, machines = self._training, self._engine.kernel, self._machines()
        support, n_support, dual_coef = self._folded(machines)
        vectors = (
            np.empty((len(support), 0)) if kernel.name == "precomputed" else training.X[support]
        )
        sigmoids = np.array([machine.sigmoid for machine in machines]).T
        return KernelModel(
            settings=self._settings,
            n_features=training.X.shape[1],
            classes=training.classes,
            class_weights=training.class_weights,
            kernel=kernel,
            support=support,
            support_vectors=vectors.astype(np.float64, copy=False),
            n_support=n_support,
            dual_coef=dual_coef,
            intercept=np.array([machine.intercept for machine in machines]),
            margins=np.array([machine.margin for machine in machines]),
            iterations=np.array([machine.iterations for machine in machines]),
            certificate=SvmCertificate.worst_of([machine.certificate for machine in machines]),
            planes=np.array([m.plane for m in machines]) if kernel.name == "linear" else None,
            calibration=Calibration(*sigmoids.copy()) if self._settings.probability else None,
        )

    def _folded(self, machines: list[_Machine]) -> tuple[Indices, Indices, Floats]:
        """The support vectors by class, their counts, and their coefficients in LIBSVM's layout."""
        rows = np.concatenate([machine.rows for machine in machines])
        values = np.concatenate([machine.coefficients for machine in machines])
        used = np.zeros(self._training.X.shape[0], bool)
        used[rows] = True
        by_class = [members[used[members]] for members in self._parts.rows_by_class]
        support = np.concatenate(by_class)
        columns = np.empty(len(used), np.intp)
        columns[support] = np.arange(len(support))
        pairs = np.repeat(self._parts.pairs, [len(machine.rows) for machine in machines], axis=0)
        # A row's coefficient stands in the line of the other class, its own class being left out.
        lines = np.where(values > 0, np.maximum(pairs[:, 1] - 1, 0), pairs[:, 0])
        dual_coef = np.zeros((max(len(by_class) - 1, 1), len(support)))
        dual_coef[lines, columns[rows]] = values
        return support, np.array([len(members) for members in by_class]), dual_coef
