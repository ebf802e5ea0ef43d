"""Handing the examples to the solver of the chosen model."""

from typing import Any

from zerogap.cli import inputs
from zerogap.cli.fitting.catalogue import Model
from zerogap.cli.fitting.cluster import Dealt
from zerogap.cli.fitting.options import Request
from zerogap.cli.progress import showing_progress
from zerogap.errors import InputError, NotSeparableError
from zerogap.io.tables.batch import listing
from zerogap.io.tables.dataset import TableDataset
from zerogap.io.tables.recipe import Encoded
from zerogap.matrix.dataset import Dataset
from zerogap.runtime.control import OnProgress


def solve(
    kind: Model,
    settings: Any,
    examples: Encoded | TableDataset,
    request: Request,
    labels: Any = None,
) -> Any:
    """The core model, or for least squares perhaps its `Inference`."""
    rows: Encoded | Dataset = Dealt(examples) if request.running.scheduler else examples
    if not kind.is_svm:
        from zerogap.cli.fitting.regression import solve_least_squares

        return solve_least_squares(kind, settings, rows, request, labels)
    earlier = _earlier_model(request)
    try:
        with showing_progress(request.running.verbose) as on_progress:
            return _svm(settings, rows, earlier, on_progress)
    except NotSeparableError as error:
        lines = listing(examples.whole().lines[list(error.rows)].tolist())
        if settings.has_hard_tube:
            raise InputError(
                "No hard tube exists: no function of this kernel comes within "
                f"{settings.hard_tube_width:g} of all the rows on lines {lines}. "
                "Give a finite -C, or another --kernel."
            ) from None
        raise InputError(
            "No hard margin exists: the classes' convex hulls overlap, as the rows on lines "
            f"{lines} show. Give a finite -C, or another --kernel."
        ) from None


def _earlier_model(request: Request) -> Any:
    if (path := request.running.warm_start) is None:
        return None
    earlier = inputs.core_of(inputs.load_model(path))
    if not hasattr(earlier.settings, "formulation"):
        raise InputError(f"--warm-start needs an SVM, but {path} holds a least-squares model.")
    return earlier


def _svm(
    settings: Any, rows: Encoded | Dataset, earlier: Any, on_progress: OnProgress | None
) -> Any:
    from zerogap.svm.fitting import fit, fit_dataset

    if not isinstance(rows, Encoded):
        return fit_dataset(rows, settings, earlier, on_progress)
    return fit(rows.X, rows.y, rows.weights, settings, warm_start=earlier, on_progress=on_progress)
