"""A model's sub-problems as `smo.batch` takes them, with its threads and its precisions."""

import numpy as np

from zerogap.arrays import Array, Floats, Indices
from zerogap.kernels.packing import NARROW
from zerogap.kernels.panels import panels_size
from zerogap.kernels.tiles import NO_TERMS, Selection, workspace
from zerogap.runtime.simd import scratch, whole_strips
from zerogap.runtime.threads import parallel_map, thread_count
from zerogap.svm.dual_qp import Assessment, DualProblem
from zerogap.svm.multiclass import pair_table
from zerogap.svm.routes import BATCHED, SharedKernel
from zerogap.svm.smo.batch import rounds
from zerogap.svm.smo.batch.state import NO_FOLD, Problems, Solutions, Stages, ThreadState, Values
from zerogap.svm.smo.rounding import UNIT_ROUNDOFF, Precision
from zerogap.svm.solution import WIDEST_GAP
from zerogap.svm.subproblems import Subproblems

_NOTHING, _NO_FOLDS = np.empty(0), np.empty(0, np.int8)
_NO_DISTANCES = np.empty((0, 0), np.float32), np.empty(0, np.intp)
# float32 serves within these units of rounding, and bounds and targets that SMO can square.
_LEAST_ROUNDING, _MOST_ROUNDING, _LARGEST_IN_FLOAT32 = 1e-20, 1e5, 1e15
# With a proof to follow, it does not pay on fewer rows or at a finer tolerance.
_FEWEST_IN_FLOAT32, _FINEST_IN_FLOAT32 = 64, 1e-6
_COSTLIEST_FULL_PROOF = 3e8  # The cost of a whole kernel matrix, in multiplications.
_REFINEMENT = 100  # Of the tolerance, for a problem whose gap is too wide.
_SHORT_OF_LARGEST_NU = 1 - 1e-9  # At its largest ν, a pair's intercept needs a rule of its own.
_LARGEST_PANELS = 1 << 22  # Entries, of a problem's rows packed once for all its rounds.
_ROWS_PER_THREAD = 500  # Of all the problems together; fewer do not repay waking one.


class Batch:
    """Solves sub-problems at rising values of C: in float32 where that serves, and then in float64.

    `dual_coefs` has a table for each C. The first holds the start, and all take the answers.
    """

    def __init__(
        self, shared: SharedKernel, parts: Subproblems, dual_coefs: Floats, Cs: Floats
    ) -> None:
        self._shared, self._parts, self.route = shared, parts, {BATCHED}
        self._stages = Stages(Cs, np.empty(len(Cs)), np.full(len(Cs), NO_FOLD))
        fields = np.zeros((len(Cs), len(parts), len(Assessment._fields)))
        counts = np.zeros((3, len(parts)), np.intp)
        self.solutions = Solutions(dual_coefs, np.empty((0, 0)), fields, *counts)
        self.distances: tuple[Array, Indices] = _NO_DISTANCES  # And places, as in `Values`.
        self.used_float64 = False

        settings, costs = shared.settings, parts.costs[parts.rows]
        linear, totals = np.zeros((2, len(costs))), _NOTHING
        self._largest = Cs[-1] * costs.max()
        if settings.formulation == "nu_svc":
            self._class_costs = np.add.reduceat(costs, parts.starts[:-1])
            totals = settings.nu * self._class_costs[pair_table(len(parts.labels))].sum(1) / 2
        elif settings.classifies:
            linear[0], linear[1] = -1, 1
        else:
            targets = parts[0].y
            linear[0], linear[1] = settings.epsilon - targets, -settings.epsilon - targets
            self._largest = max(self._largest, np.abs(linear).max())
        tol = float(settings.tol)
        self._problems = Problems(
            parts.rows, costs, linear, parts.sides, _NO_FOLDS, totals, tol, most_cached=parts.sizes
        )

    def hold_out(self, folds: Array, n_folds: int, tol: float) -> None:
        """After the one C, solve without each fold. A row of a negative fold is always kept."""
        self._problems = self._problems._replace(folds=folds[self._parts.rows])
        Cs, held_out = self._stages.Cs.repeat(1 + n_folds), np.r_[NO_FOLD, :n_folds]
        self._stages = Stages(Cs, np.full(len(Cs), float(tol)), held_out)
        fields = self.solutions.fields.repeat(len(Cs), axis=0)
        decisions = self._parts.blank_table()
        self.solutions = self.solutions._replace(fields=fields, decisions=decisions)

    def proved(self, numbers: Indices, tol: float) -> tuple[Indices, Assessment]:
        """Those of these problems that reach `tol` at the one C, and their assessment as arrays."""
        reached, found = self.solutions.reached, Assessment(*self.solutions.fields[0].T)
        sizes = self._parts.sizes
        is_cheap = sizes.max() ** 2 * self._shared.matrix.entry_cost <= _COSTLIEST_FULL_PROOF
        proof = rounds.FULL_PROOF if is_cheap else rounds.PROOF_OF_VIOLATION
        self._problems = self._problems._replace(most_cached=self._shared.most_cached(sizes))
        if len(totals := self._problems.totals):
            lighter = self._class_costs[pair_table(len(self._class_costs))].min(1)
            numbers = numbers[(totals < _SHORT_OF_LARGEST_NU * lighter)[numbers]]
            proof = rounds.FULL_PROOF  # The other knows of one group only.
        for finer in (1, _REFINEMENT):
            if len(numbers):
                self._stages.tolerances[0] = tol / finer
                self._solve(numbers, proof)
                is_narrow = found.gap <= WIDEST_GAP * self._shared.settings.tol * abs(found.dual)
                holds = is_narrow & np.isfinite(found.dual)
                if len(totals):
                    holds &= found.violation < self._problems.margin_tolerance * found.rho
                numbers = ((reached > 0) & ~holds).nonzero()[0]
                reached[numbers] = 0
        solved = reached.nonzero()[0]
        return solved, Assessment(*self.solutions.fields[0, solved].T)

    def intercepts(self, numbers: Indices, tol: float) -> Floats:
        """Solve at every C, with no proof. By C and problem, as far as `solutions.reached` says."""
        self._stages.tolerances[:] = tol
        if len(numbers):
            self._solve(numbers, rounds.NO_PROOF)
        return np.array(Assessment(*self.solutions.fields.T).intercept).T

    def _solve(self, numbers: Indices, proof: int) -> None:
        sizes, stages = self._parts.sizes, self._stages
        numbers = numbers[(-sizes[numbers]).argsort()]  # The threads should end on small ones.
        if self._suits_float32(sizes[numbers[0]], proof):
            self._run(numbers, np.float32, proof)
            is_unsolved = self.solutions.reached < len(stages.Cs)
            is_too_large = self.solutions.cached > self._problems.most_cached
            numbers = numbers[(is_unsolved & ~is_too_large)[numbers]]
        if len(numbers):
            numbers = numbers[self._shared.has_room(sizes[numbers], np.float64)]
        if len(numbers):
            self.used_float64 = True
            self._run(numbers, np.float64, proof)

    def _suits_float32(self, n_rows: int, proof: int) -> bool:
        if self._stages.tolerances[0] < _FINEST_IN_FLOAT32:
            return False
        if proof != rounds.NO_PROOF and n_rows <= _FEWEST_IN_FLOAT32:
            return False
        is_in_range = _LEAST_ROUNDING < self._shared.matrix.worst_rounding < _MOST_ROUNDING
        return bool(is_in_range and self._largest < _LARGEST_IN_FLOAT32)

    def _run(self, numbers: Indices, dtype: Precision, proof: int) -> None:
        shared, sizes, tickets = self._shared, self._parts.sizes[numbers], np.zeros(1, np.intp)
        threads = min(len(numbers), 1 + int(sizes.sum()) // _ROWS_PER_THREAD)
        threads = min(threads, thread_count(shared.settings.n_jobs)) if threads > 1 else 1
        for precision in {dtype} if proof == rounds.NO_PROOF else {dtype, np.float64}:
            shared.matrix.data.points(precision)  # Before the threads could each make their own.

        def work(_: int) -> None:
            values = exact = self._values(dtype, int(sizes[0]))
            if dtype is np.float32:
                exact = _unused(values) if proof == rounds.NO_PROOF else self._values(np.float64)
            state = ThreadState.blank(int(sizes[0]), 1 if shared.settings.classifies else 2, dtype)
            job = self._problems, self._stages, self.solutions, values, exact, proof, numbers
            while not shared.control.out_of_time():
                status = rounds.advance(*job, tickets, state, NO_TERMS)
                if status == rounds.DONE:
                    break
                if status == rounds.NEEDS_DENSE_QP:
                    self._dense_round(state)
                if shared.control.wants_report():
                    shared.control.report(int(np.count_nonzero(self.solutions.reached)))

        parallel_map(work, range(threads), threads)

    def _values(self, dtype: Precision, n_packed: int = 0) -> Values:
        matrix, unit = self._shared.matrix, UNIT_ROUNDOFF[dtype]
        points = matrix.data.points(dtype)
        distances = self.distances if dtype is np.float32 else _NO_DISTANCES
        space = workspace(Selection(points, self._parts.rows))
        can_pack = len(points.starts) == 0 or points.width <= NARROW
        size = panels_size(n_packed, points.width, dtype)
        if can_pack and 0 < size <= _LARGEST_PANELS and len(distances[0]) == 0:
            space = space._replace(panel=scratch("packed", size, dtype), is_packed=True)
        rounding = unit * matrix.rounding, unit * matrix.typical_rounding
        return Values(matrix.compiled, points, space, *rounding, matrix.entry_cost, *distances)

    def _dense_round(self, state: ThreadState) -> None:
        """Solve the working set exactly, or abandon the problem if that cannot be done."""
        now = state.progress[0]
        if state.cache.dtype == np.float32 or self._shared.kernel.may_be_indefinite:
            now["is_abandoned"] = True
            return
        from zerogap.svm.dense_qp import solve_working_set

        self.route.add("dense_qp")
        count, n_rows = int(now["chosen"]), int(now["n_rows"])
        chosen, padded = state.chosen[:count], whole_strips(n_rows, np.float64)
        rows, start = state.row_of[chosen], state.own_beta[:count].copy()
        cache = state.cache[: n_rows * padded].reshape(n_rows, padded)
        matrix = cache[state.slots[rows, None], rows]
        box = state.own_lower[:count], state.own_upper[:count]
        part = DualProblem(rows, -state.own_scores[:count], *box, int(now["split"]), start)
        state.beta[chosen] = solve_working_set(matrix, part, self._shared.control)
        now["steps"] += count**2 // 16 + 1  # As many as would cost the same.
        now["is_abandoned"] = np.array_equal(state.beta[chosen], start)


def _unused(values: Values) -> Values:
    """Of the type of float64 values, for a solve that proves nothing."""
    return values._replace(
        points=values.points._replace(values=_NOTHING, norms=_NOTHING, offsets=_NOTHING),
        space=values.space._replace(panel=_NOTHING, tile=_NOTHING, source_offsets=_NOTHING),
    )
