"""What a batch is given, what it gives back, and what each thread holds meanwhile."""

from typing import NamedTuple

import numpy as np

from zerogap.arrays import Array, Floats, Indices
from zerogap.kernels.microkernels import CompiledKernel
from zerogap.kernels.packing import Points
from zerogap.kernels.panels import Workspace
from zerogap.runtime.jit import inlined
from zerogap.runtime.simd import band_length, lanes, scratch, whole_strips
from zerogap.svm.dual_qp import DualProblem
from zerogap.svm.smo.block import WORK_ROWS
from zerogap.svm.smo.rounding import Precision

NO_FOLD = -2
LARGEST_WORKING_SET = 4096

_PROGRESS = np.dtype(
    [
        ("number", np.intp),  # Of the problem in hand, or -1.
        ("stage", np.intp),
        ("n_rows", np.intp),
        ("size", np.intp),  # Its variables.
        ("stored", np.intp),  # Rows in the cache.
        ("chosen", np.intp),  # Variables in the working set,
        ("split", np.intp),  # and those of them in the first group.
        ("n_in_block", np.intp),
        ("block_width", np.intp),
        ("rounds", np.intp),  # Of this stage, or -1 before it begins.
        ("steps", np.intp),
        ("effort", np.float64),
        ("is_dense", np.intp),  # Whether the problem has needed a dense solve.
        ("is_abandoned", np.intp),
        ("squared_norm", np.float64),  # Of the coefficients. These two set the rounding error.
        ("squared_changes", np.float64),
    ]
)


class Problems(NamedTuple):
    """Each has two sides, which are spans of `rows`: β is positive on one, negative on the other.

    They are a pair's two classes. In a regression both are all the rows.
    """

    rows: Indices  # Of the training data, by class.
    costs: Floats
    linear: Floats  # p, for each side and row.
    sides: Indices  # For each problem and side: its start, its stop and its line of `dual_coef`.
    folds: Array  # Of each row, if any stage holds one out.
    # For ν-SVC, or else empty: by problem, the sum of |β| on each side, which is then a group.
    totals: Floats
    margin_tolerance: float  # The violation that it allows, once its margin is scaled to 1.
    most_cached: Indices  # By problem: with more kernel rows, it is left to another solver.


class Stages(NamedTuple):
    Cs: Floats
    tolerances: Floats
    held_out: Indices  # A fold, or NO_FOLD. Stages with one start from the first's solution.


class Solutions(NamedTuple):
    """Rows are in the order of `Problems.rows`, and lines are those of LIBSVM's `dual_coef`."""

    dual_coefs: Floats  # By stage that holds nothing out, line and row. The first holds the start.
    decisions: Floats  # By line and row, from the stage that held the row out.
    fields: Floats  # Of an `Assessment`, by stage and problem.
    steps: Indices  # By problem.
    reached: Indices  # How many stages each problem has finished.
    cached: Indices  # By problem: the kernel rows that its first stage needed.


class Values(NamedTuple):
    """Where kernel values of one precision come from."""

    kernel: CompiledKernel
    points: Points
    space: Workspace
    rounding: Floats  # For each training row, the error that a kernel value may carry.
    typical_rounding: float
    entry_cost: float
    distances: Array  # If it has rows: squared distances, which spare the products.
    places: Indices  # Of the training rows, in `distances`.


class ThreadState(NamedTuple):
    """One thread's memory. Its arrays are long enough for any of the problems."""

    # By variable.
    linear: Floats
    lower: Floats
    upper: Floats
    beta: Floats
    gradient: Floats
    up_scores: Floats  # -∞ outside I_up.
    low_scores: Floats  # +∞ outside I_low.
    # By row.
    coefficients: Floats  # Those that `products` reflect.
    products: Floats
    # By variable of the working set, or as scratch.
    own_lower: Floats
    own_upper: Floats
    own_beta: Floats
    own_scores: Floats
    # Whole numbers.
    row_of: Indices  # By variable.
    members: Indices  # By row, in the training data.
    slots: Indices  # By row: where its kernel values are in `cache`, or -1.
    chosen: Indices  # The working set.
    in_block: Indices  # The last working set, whose kernel matrix `block` holds.
    block_places: Indices  # By variable: its place there, if it has one.
    listed: Indices
    columns: Indices
    queues: Indices  # Four of them.
    cache: Array  # Kernel rows.
    block: Array  # The working set's kernel matrix.
    work: Array
    ticket: Indices
    progress: Array  # One record of `_PROGRESS`.

    @classmethod
    def blank(cls, n_rows: int, variables_per_row: int, dtype: Precision) -> "ThreadState":
        length = whole_strips(variables_per_row * n_rows + 1, np.float32) + band_length(np.float64)
        widest = whole_strips(min(variables_per_row * n_rows, LARGEST_WORKING_SET), dtype)
        whole_numbers, progress = np.zeros((12, length), np.intp), np.zeros(1, _PROGRESS)
        progress["number"] = -1
        return cls._make(
            (
                *np.zeros((13, length)),
                *whole_numbers[:8],
                whole_numbers[8:],
                scratch("cache", n_rows * whole_strips(n_rows, dtype), dtype),
                scratch("gathered", widest * widest, dtype),
                scratch("smo", WORK_ROWS * widest, dtype),
                np.empty(1, np.intp),
                progress,
            )
        )


@inlined
def in_strips(count: int, like: Array) -> int:
    return int(count + -count % lanes(like))


@inlined
def dual_of(problems: Problems, state: ThreadState) -> DualProblem:
    """The problem in hand, with the present β for its start."""
    now = state.progress[0]
    size, first = now.size, problems.sides[now.number, 0]
    split = first[1] - first[0] if len(problems.totals) else size
    lower, upper, beta = state.lower[:size], state.upper[:size], state.beta[:size]
    return DualProblem(state.row_of[:size], state.linear[:size], lower, upper, split, beta)
