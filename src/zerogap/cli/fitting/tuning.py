"""`zerogap fit --tune` and `--cv`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from zerogap.arrays import Array, Floats
from zerogap.cli.fitting.catalogue import Model, flag
from zerogap.cli.fitting.options import Request
from zerogap.cli.progress import showing_progress
from zerogap.errors import InputError
from zerogap.io.tables.recipe import Encoded
from zerogap.matrix.checks import is_sparse
from zerogap.matrix.dataset import Block
from zerogap.matrix.elsewhere import cluster_map
from zerogap.matrix.products import dense
from zerogap.tuning import scores
from zerogap.tuning.folds import Splits, shuffled_splits
from zerogap.tuning.grid import KERNELS_WITH_GAMMA, Axes, default_values
from zerogap.tuning.paths import Fits, Fold, fit_path
from zerogap.tuning.search import Search, search
from zerogap.tuning.validation import Validation

_FOLDS = 5


def cross_validate(
    kind: Model, settings: Any, examples: Encoded, request: Request, encoding: Any
) -> Search:
    _require_suitable(kind, request, encoding)
    rows = examples.as_block()
    axes, tuned = _axes(kind, settings, rows, request)
    splits = _splits(kind, rows, request)
    if kind.classifies:
        score = scores.accuracy_for(rows, splits, settings)
        measure = scores.CLASS_WEIGHTED if settings.class_weight else "accuracy"
    else:
        score, measure = scores.negated_squared_error, "RMSE"
    validation = Validation(
        rows,
        splits,
        score,
        _FoldEncoding.of(encoding),
        partial(_with_best_alpha, request) if kind.name == "ridge-cv" else fit_path,
    )
    growing = set(tuned) - {"nu"}  # Its values already span what is feasible.
    with showing_progress(request.running.verbose, "Tuning" if tuned else "Validating") as report:
        found = search(validation, settings, axes, growing, report, cluster_map())
    return replace(found, measure=measure)


def _require_suitable(kind: Model, request: Request, encoding: Any) -> None:
    option = "--tune" if request.tuning.tune else "--cv"
    if kind.name == "one-class":
        raise InputError(f"{option} needs a target to score against, and one-class has none.")
    if request.running.memory is not None:
        raise InputError(f"--memory does not go with {option}, which holds all the rows.")
    if hasattr(encoding, "design") and encoding.design.state:
        raise InputError(
            f"{option} would be dishonest with {', '.join(encoding.design.state)}, which the "
            "formula learns from all the rows. Write such terms out, as in x + I(x**2)."
        )


def _axes(kind: Model, settings: Any, rows: Block, request: Request) -> tuple[Axes, list[str]]:
    """The grid, and the parameters in it that are tuned."""
    names = [name for name in ("C", "nu") if kind.takes(name)][:1] or ["alpha"]
    names += ["gamma"] * (kind.takes("gamma") and settings.kernel in KERNELS_WITH_GAMMA)
    tuned = [name for name in names if getattr(request.parameters, name) is None]
    tuned *= request.tuning.tune
    if request.tuning.tune and not kind.takes(names[0]):
        raise InputError(f"--tune has nothing to choose in {kind.name}. Try --model ridge or svr.")
    if request.tuning.tune and not tuned:
        raise InputError(
            f"--tune has nothing to choose: leave out {' or '.join(map(flag, names))}."
        )
    fixed = {name: [getattr(settings, name)] for name in names}
    return fixed | {name: default_values(name, rows, settings) for name in tuned}, tuned


def _splits(kind: Model, rows: Block, request: Request) -> Splits:
    """Each class is spread over the folds, and each cluster is kept within one."""
    strata, units = rows.y if kind.classifies else np.zeros(len(rows.y)), None
    if rows.groups is not None:
        strata, units = np.unique(rows.groups.reshape(len(strata), -1)[:, 0], return_inverse=True)
        strata = np.zeros(len(strata))
    count = min(_FOLDS, len(strata)) if request.tuning.cv is None else request.tuning.cv
    if not 2 <= count <= len(strata):
        what = "rows" if units is None else "clusters"
        raise InputError(
            f"--cv must be from 2 to the number of {what}, {len(strata):,}; got {count}."
        )
    return shuffled_splits(strata, count, request.parameters.random_state or 0, units)


def _with_best_alpha(request: Request, fold: Fold, path: Sequence[Any]) -> Fits:
    from zerogap.cli.fitting.regression import with_best_alpha

    examples = replace(Encoded.all_of(fold.rows.X, fold.rows.y), weights=fold.rows.weights)
    return fit_path(fold, [with_best_alpha(path[0], examples, request)])


@dataclass(frozen=True, eq=False)
class _FoldEncoding:
    """Encodes a fold as its training rows alone would: with their means, deviations and levels."""

    is_number: Array  # For each feature; the others indicate levels.
    scales: Floats | None  # Those of all the rows, if numbers are standardised.

    @classmethod
    def of(cls, encoding: Any) -> "_FoldEncoding | None":
        if encoding is None or hasattr(encoding, "design"):
            return None
        is_number = np.array([not c.levels for c in encoding.columns for _ in c.feature_names])
        is_scaled = encoding.centres.any() or (encoding.scales != 1).any()
        return cls(is_number, encoding.scales[is_number] if is_scaled else None)

    def __call__(self, training: Block, held_out: Block) -> tuple[Block, Block]:
        levels = np.flatnonzero(~self.is_number & (training.X.sum(0) > 0))
        if self.scales is None and len(levels) == np.count_nonzero(~self.is_number):
            return training, held_out
        numbers = [
            dense(part.X[:, np.flatnonzero(self.is_number)]) for part in (training, held_out)
        ]
        if self.scales is not None:
            origin = numbers[0][0]  # So that a constant column has a deviation of exactly zero.
            centres = origin + np.average(numbers[0] - origin, 0, training.weights)
            spreads = np.sqrt(np.average((numbers[0] - centres) ** 2, 0, training.weights))
            spreads = np.where(spreads > 0, spreads, 1 / self.scales)
            numbers = [(values - centres) / spreads for values in numbers]
        return _beside(numbers[0], training, levels), _beside(numbers[1], held_out, levels)


def _beside(numbers: Floats, rows: Block, levels: Array) -> Block:
    if not is_sparse(rows.X):
        return replace(rows, X=np.hstack([numbers, rows.X[:, levels]]))
    from scipy import sparse

    return replace(rows, X=sparse.hstack([sparse.csr_array(numbers), rows.X[:, levels]], "csr"))
