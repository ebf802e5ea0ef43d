"""Cross-validation for `zerogap fit --tune` and `--cv`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from zerogap.arrays import Array, Floats
from zerogap.cli.fit.options import Request, flag
from zerogap.cli.fit.solve import with_best_alpha
from zerogap.cli.inputs import design_of
from zerogap.cli.output import showing_progress
from zerogap.data.dataset import Block
from zerogap.data.distributed import cluster_map
from zerogap.data.products import dense
from zerogap.data.validation import is_sparse
from zerogap.errors import InputError
from zerogap.kernels.specs import parameters_of
from zerogap.registry import Fits, Fold, ModelSpec
from zerogap.tables.encoding import Encoding
from zerogap.tables.model import Encoded
from zerogap.tuning import folds
from zerogap.tuning.folds import Splits, shuffled_splits
from zerogap.tuning.grid import Axes, default_values
from zerogap.tuning.search import Search, Validation, search

_FOLDS = 5


def cross_validate(
    spec: ModelSpec, settings: Any, examples: Encoded, request: Request, encoding: Encoding | None
) -> Search:
    _require_suitable(spec, request, encoding)
    rows = examples.as_block()
    axes, tuned = _axes(spec, settings, rows, request)
    splits = _splits(spec, rows, request)
    if spec.classifies:
        score = folds.accuracy_for(rows, splits, settings)
        measure = folds.CLASS_WEIGHTED if settings.class_weight else "accuracy"
    else:
        score, measure = folds.negated_squared_error, "RMSE"
    validation = Validation(
        rows=rows,
        splits=splits,
        score=score,
        preprocess=_FoldEncoding.of(encoding),
        fit=partial(_fit_path, spec, request),
    )
    growing = set(tuned) - {"nu"}  # Its values already span what is feasible.
    with showing_progress(request.running.verbose, "Tuning" if tuned else "Validating") as report:
        found = search(validation, settings, axes, growing, report, cluster_map())
    return replace(found, measure=measure)


def _require_suitable(spec: ModelSpec, request: Request, encoding: Encoding | None) -> None:
    option = "--tune" if request.tuning.tune else "--cv"
    if not spec.needs_targets:
        raise InputError(f"{option} needs a target to score against, and {spec.name} has none.")
    if request.running.memory is not None:
        raise InputError(f"--memory does not go with {option}, which holds all the rows.")
    if (design := design_of(encoding)) is not None and design.state:
        raise InputError(
            f"{option} would be dishonest with {', '.join(design.state)}, which the "
            "formula learns from all the rows. Write such terms out, as in x + I(x**2)."
        )


def _axes(spec: ModelSpec, settings: Any, rows: Block, request: Request) -> tuple[Axes, list[str]]:
    """The grid, and the parameters in it that are tuned."""
    names = [n for n in spec.searched if n != "gamma" or n in parameters_of(settings.kernel)]
    axes = {name: [getattr(settings, name)] for name in names}
    if not request.tuning.tune:
        return axes, []
    free = [name for name in names if name in spec.parameters]
    if not free:
        raise InputError(f"--tune has nothing to choose in {spec.name}. Try --model ridge or svr.")
    tuned = [name for name in free if getattr(request.parameters, name) is None]
    if not tuned:
        raise InputError(f"--tune has nothing to choose: leave out {' or '.join(map(flag, free))}.")
    return axes | {name: default_values(name, rows, settings) for name in tuned}, tuned


def _splits(spec: ModelSpec, rows: Block, request: Request) -> Splits:
    """Each class is spread over the folds. A cluster, or a stretch of time, is kept within one."""
    strata, units = rows.y if spec.classifies else np.zeros(len(rows.y)), None
    if rows.groups is not None:
        strata, units = np.unique(rows.groups.reshape(len(strata), -1)[:, 0], return_inverse=True)
        strata = np.zeros(len(strata))
    count = min(_FOLDS, len(strata)) if request.tuning.cv is None else request.tuning.cv
    if not 2 <= count <= len(strata):
        what = "rows" if units is None else "clusters"
        raise InputError(
            f"--cv must be from 2 to the number of {what}, {len(strata):,}; got {count}."
        )
    if request.errors.cov_type == "HAC":  # A held-out row's neighbours would give its error away.
        every = np.arange(len(strata))
        return [(np.delete(every, block), block) for block in np.array_split(every, count)]
    return shuffled_splits(strata, count, request.parameters.random_state or 0, units)


def _fit_path(spec: ModelSpec, request: Request, fold: Fold, path: Sequence[Any]) -> Fits:
    """A model that chooses its own penalty does so within each fold."""
    path = [with_best_alpha(spec, settings, fold.rows, request) for settings in path]
    return spec.family.fit_path(fold, path)


@dataclass(frozen=True, eq=False)
class _FoldEncoding:
    """Encodes a fold as its training rows alone would: with their means, deviations and levels."""

    is_number: Array  # For each feature; the others indicate levels.
    scales: Floats | None  # Those of all the rows, if numbers are standardised.

    @classmethod
    def of(cls, encoding: Encoding | None) -> "_FoldEncoding | None":
        if encoding is None or design_of(encoding) is not None:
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
