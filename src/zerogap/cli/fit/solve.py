"""`--scheduler`: the rows are read here and dealt out once, so workers need not see the files.

Least squares for `zerogap fit`: with standard errors wherever they hold.

Handing the examples to the solver of the chosen model.

`zerogap fit --tune` and `--cv`.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from zerogap.arrays import Array, Floats
from zerogap.cli import inputs
from zerogap.cli.fit.options import Errors, Model, Request, flag
from zerogap.cli.output import showing_progress
from zerogap.data.dataset import Block, Dataset, InMemory, Summary
from zerogap.data.distributed import cluster_map
from zerogap.data.products import dense
from zerogap.data.validation import is_sparse
from zerogap.errors import InputError, NotSeparableError
from zerogap.least_squares import routes
from zerogap.least_squares.settings import LeastSquaresSettings
from zerogap.runtime.progress import OnProgress
from zerogap.runtime.threads import shares
from zerogap.tables.batch import listing
from zerogap.tables.model import Encoded, TableDataset
from zerogap.tuning import folds
from zerogap.tuning.folds import Splits, shuffled_splits
from zerogap.tuning.grid import KERNELS_WITH_GAMMA, Axes, default_values
from zerogap.tuning.paths import Fits, Fold, fit_path
from zerogap.tuning.search import Search, Validation, search

_SECONDS_TO_WAIT = 10  # For the scheduler to answer, and then for its first worker.


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Make that cluster the one that Dask computes on."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask: pip install 'zerogap[dask]'.") from None
    try:
        client = Client(address, timeout=_SECONDS_TO_WAIT)
    except (OSError, ValueError) as error:
        raise InputError(f"There is no Dask scheduler at {address}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, _SECONDS_TO_WAIT)
        except TimeoutError:
            raise InputError(f"The scheduler at {address} has no workers.") from None
        yield


class Dealt:
    """A `Dataset` on the cluster. Dask cannot remake rows that it was handed, so this does."""

    def __init__(self, examples: Encoded | TableDataset) -> None:
        self._examples = examples
        self.n_features = (
            examples.X.shape[1] if isinstance(examples, Encoded) else examples.n_features
        )
        self._futures = self._deal()

    def _deal(self) -> list[Any]:
        from zerogap.data.dask import active_client

        client, futures, examples = active_client(), [], self._examples
        for block in [examples.as_block()] if isinstance(examples, Encoded) else examples.blocks():
            hands = shares(len(block.y), min(len(block.y), sum(client.nthreads().values()) or 1))
            futures += client.scatter([block.rows(at.start, at.stop) for at in hands], hash=False)
        return futures

    def reduce(
        self, summarise: Callable[[Block], Summary], merge: Callable[[Summary, Summary], Summary]
    ) -> Summary:
        from zerogap.data.dask import Partitioned

        try:
            return Partitioned(self._futures, self.n_features).reduce(summarise, merge)
        except CancelledError:  # A worker was lost, and its rows with it.
            self._futures = self._deal()
            return Partitioned(self._futures, self.n_features).reduce(summarise, merge)


_RIDGE_CV_ALPHAS = (0.1, 1.0, 10.0)  # scikit-learn's.
# A covariance grows with the square of the features, so past this it is kept only on request.
_MOST_FEATURES_INFERRED = 1000


def solve_least_squares(
    kind: Model,
    settings: LeastSquaresSettings,
    examples: Encoded | Dataset,
    request: Request,
    labels: tuple[list[str], str, int] | None,
) -> Any:
    """An `Inference` or a model. `labels` are the features, the target and the rows dropped."""
    dataset = (
        InMemory(examples.as_block(), settings.n_jobs)
        if isinstance(examples, Encoded)
        else examples
    )
    if kind.name == "ridge-cv":
        settings = with_best_alpha(settings, examples, request)
    is_usual = request.parameters.factors and not settings.positive
    is_narrow = dataset.n_features <= _MOST_FEATURES_INFERRED
    if labels and (
        request.errors != Errors() or (kind.name == "least-squares" and is_usual and is_narrow)
    ):
        return replace(_infer(dataset, settings, request, *labels[:2]), n_dropped=labels[2])
    if isinstance(examples, Encoded):
        model = routes.fit(examples.X, examples.y, examples.weights, settings)
    else:
        model = routes.fit_dataset(examples, settings)
    return model if is_narrow else replace(model, factor=None)


def with_best_alpha(
    settings: LeastSquaresSettings, examples: Encoded | Dataset, request: Request
) -> LeastSquaresSettings:
    from zerogap.least_squares.ridge_path import leave_one_out, leave_one_out_of

    alphas = request.parameters.alphas or _RIDGE_CV_ALPHAS
    if not all(0 < alpha < np.inf for alpha in alphas):
        raise InputError(f"--alphas must be positive and finite; got {alphas}.")
    if isinstance(examples, Encoded):
        left_out = leave_one_out(examples.as_block(), np.array(alphas), settings)
    else:
        left_out = leave_one_out_of(examples, np.array(alphas), settings)
    return replace(settings, alpha=alphas[int(left_out.squares[0].argmin())])


def _infer(
    dataset: Dataset,
    settings: LeastSquaresSettings,
    request: Request,
    names: list[str],
    target: str,
) -> Any:
    from zerogap.inference import covariance
    from zerogap.inference import covariance as sampling

    asked = request.errors
    errors = sampling.errors_of(asked.cov_type, bool(asked.cluster), asked.maxlags, None)
    if errors.cov_type == "HAC" and request.columns.freq_weights:
        raise InputError("--cov-type HAC needs one row for each time, so no --freq-weights.")
    return covariance.infer_dataset(dataset, settings, errors, names, target)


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
    from zerogap.svm.fit import fit, fit_dataset

    if not isinstance(rows, Encoded):
        return fit_dataset(rows, settings, earlier, on_progress)
    return fit(rows.X, rows.y, rows.weights, settings, warm_start=earlier, on_progress=on_progress)


_FOLDS = 5


def cross_validate(
    kind: Model, settings: Any, examples: Encoded, request: Request, encoding: Any
) -> Search:
    _require_suitable(kind, request, encoding)
    rows = examples.as_block()
    axes, tuned = _axes(kind, settings, rows, request)
    splits = _splits(kind, rows, request)
    if kind.classifies:
        score = folds.accuracy_for(rows, splits, settings)
        measure = folds.CLASS_WEIGHTED if settings.class_weight else "accuracy"
    else:
        score, measure = folds.negated_squared_error, "RMSE"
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
