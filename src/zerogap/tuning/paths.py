"""The models along a path: settings in which one parameter rises, each begun from the last."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from zerogap.arrays import Matrix
from zerogap.data.dataset import Block
from zerogap.runtime.progress import Control

if TYPE_CHECKING:
    from zerogap.svm.kernel_path import Distances

Fits = Iterator[tuple[Any, bool]]  # Each model, and whether it reached its tolerance.


class Fold(NamedTuple):
    rows: Block  # To fit.
    held_out: Matrix  # What the models will be asked to predict.
    control: Control
    distances: "Distances | None"


def fit_path(fold: Fold, path: Sequence[Any]) -> Fits:
    return _svms(fold, path) if hasattr(path[0], "formulation") else _ridges(fold.rows, path)


def _svms(fold: Fold, path: Sequence[Any]) -> Fits:
    from zerogap.kernels.functions import is_indefinite
    from zerogap.svm import kernel_path
    from zerogap.svm.fit import fit_prepared
    from zerogap.svm.subproblems import prepare

    training = prepare(fold.rows.X, fold.rows.y, fold.rows.weights, path[0])
    # Where the start decides the answer, a cell must begin as the final fit will: from nothing.
    is_warm = not is_indefinite(path[0].kernel, path[0].coef0)
    if is_warm and all(map(kernel_path.suits, path)):
        yield from kernel_path.KernelPath(training, path, fold).models()
        return
    model: Any = None
    for settings in path:
        control = fold.control if settings.max_time is None else Control(settings.max_time)
        model = fit_prepared(training, settings, control, model if is_warm else None)
        yield model, model.certificate.ok


def _ridges(rows: Block, path: Sequence[Any]) -> Fits:
    """A factor that served one penalty serves any larger one, with no new pass over the rows."""
    from zerogap.least_squares import direct, routes

    block, factor = routes.checked_block(rows.X, rows.y, rows.weights), None
    for settings in path:
        if factor is None or settings.solver in ("gd", "newton", "cg"):
            model = routes.fit_block(block, settings)
            factor, proved = model.factor, model.certificate.ok
        else:
            model = direct.solve(None, direct.factorisation_of(factor, settings), settings)
        yield model, proved
