"""Handing the rows to the chosen model's family: here, or on the cluster of `--scheduler`."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from zerogap.cli import inputs
from zerogap.cli.fit.options import Errors, Request
from zerogap.cli.output import showing_progress
from zerogap.data.dataset import Block, Dataset, Summary, as_dataset
from zerogap.errors import InputError, NotSeparableError
from zerogap.fitted import as_fitted
from zerogap.model import CoreModel
from zerogap.registry import LEAST_SQUARES, QUANTILE, AlphaChooser, ModelSpec
from zerogap.runtime.threads import shares
from zerogap.tables.batch import listing
from zerogap.tables.dataset import TableDataset
from zerogap.tables.recipe import Encoded

if TYPE_CHECKING:
    from zerogap.inference.estimates import Estimates
    from zerogap.inference.result import Inference
    from zerogap.least_squares.model import LeastSquaresModel

# A covariance grows with the square of the features, so past this it is kept only on request.
_MOST_FEATURES_INFERRED = 1000
_SECONDS_TO_WAIT = 10  # For the scheduler to answer, and then for its first worker.


class Headings(NamedTuple):
    """What a table of standard errors says besides the figures."""

    features: Sequence[str]
    target: str
    n_dropped: int


def solve(
    spec: ModelSpec,
    settings: Any,
    examples: Encoded | TableDataset,
    request: Request,
    headings: Headings | None = None,
) -> "CoreModel | Estimates":
    """The core model; with `headings`, its standard errors too wherever they hold."""
    rows: Block | Dataset
    if request.running.scheduler:
        if spec.module == QUANTILE:
            raise InputError(
                f"--scheduler does not apply to {spec.name}, which holds all the rows."
            )
        rows = _ClusterRows(examples)
    else:
        rows = examples.as_block() if isinstance(examples, Encoded) else examples
    n_features = rows.X.shape[1] if isinstance(rows, Block) else rows.n_features
    is_narrow = n_features <= _MOST_FEATURES_INFERRED
    settings = with_best_alpha(spec, settings, rows, request)
    if spec.standard_errors and headings is not None and spec.module == QUANTILE:
        if is_narrow or request.errors != Errors():
            return _inferred_quantile(examples.whole().as_block(), settings, request, headings)
    elif spec.standard_errors and headings is not None:
        is_usual = is_narrow and request.parameters.is_direct and not settings.positive
        if is_usual or request.errors != Errors():
            return _inferred(rows, settings, request, headings)
    try:
        model = _fit(spec, settings, rows, request)
    except NotSeparableError as error:
        raise _not_separable(settings, examples.whole().lines[list(error.rows)].tolist()) from None
    if spec.module == LEAST_SQUARES and not is_narrow:
        return replace(cast("LeastSquaresModel", model), factor=None)
    return model


def with_best_alpha(spec: ModelSpec, settings: Any, rows: Block | Dataset, request: Request) -> Any:
    """The settings as they are, unless the model chooses its own penalty."""
    if "alphas" not in spec.parameters:
        return settings
    chooser = cast(AlphaChooser, spec.family)
    return chooser.with_best_alpha(settings, rows, request.parameters.alphas)


def _fit(spec: ModelSpec, settings: Any, rows: Block | Dataset, request: Request) -> CoreModel:
    family, start = spec.family, _warm_start(spec, request)
    with showing_progress(request.running.verbose) as report:
        if not isinstance(rows, Block):
            return family.fit_dataset(rows, settings, warm_start=start, on_progress=report)
        y = rows.y if spec.needs_targets else None
        return family.fit(rows.X, y, rows.weights, settings, warm_start=start, on_progress=report)


def _warm_start(spec: ModelSpec, request: Request) -> CoreModel | None:
    if (path := request.running.warm_start) is None:
        return None
    earlier = as_fitted(inputs.load_model(path))
    if earlier.spec.module != spec.module:
        raise InputError(
            f"--warm-start needs a model like {spec.name}, but {path} holds {earlier.spec.name}."
        )
    return earlier.core


def _not_separable(settings: Any, lines: list[int]) -> InputError:
    remedy = "Give a finite -C, or another --kernel."
    if settings.has_hard_tube:
        return InputError(
            "No hard tube exists: no function of this kernel comes within "
            f"{settings.hard_tube_width:g} of all the rows on lines {listing(lines)}. {remedy}"
        )
    return InputError(
        "No hard margin exists: the classes' convex hulls overlap, as the rows on lines "
        f"{listing(lines)} show. {remedy}"
    )


def _inferred(
    rows: Block | Dataset, settings: Any, request: Request, headings: Headings
) -> "Inference":
    from zerogap.inference.covariance import covariance_options, infer_dataset

    asked = request.errors
    errors = covariance_options(asked.cov_type, bool(asked.cluster), asked.maxlags, None)
    if errors.cov_type in ("NW", "DK"):
        raise InputError(f"--cov-type {errors.cov_type} needs --formula and --time.")
    errors = replace(
        errors, clusters=tuple(",".join(asked.cluster).split(",")) if asked.cluster else ()
    )
    if errors.cov_type == "HAC" and request.columns.freq_weights:
        raise InputError("--cov-type HAC needs one row for each time, so no --freq-weights.")
    dataset = as_dataset(rows, settings.n_jobs)
    inference = infer_dataset(dataset, settings, errors, headings.features, headings.target)
    return replace(inference, n_dropped=headings.n_dropped)


def _inferred_quantile(
    rows: Block, settings: Any, request: Request, headings: Headings
) -> "Estimates":
    from zerogap.inference.quantile_errors import infer_quantile

    found = infer_quantile(
        rows, settings, request.errors.cov_type, headings.features, headings.target
    )
    return replace(found, n_dropped=headings.n_dropped)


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


class _ClusterRows:
    """A `Dataset` of rows that are read here and scattered, so workers need not see the files.

    Dask cannot recompute scattered rows that a worker lost, so this scatters them again.
    """

    def __init__(self, examples: Encoded | TableDataset) -> None:
        self._examples = examples
        self.n_features = (
            examples.X.shape[1] if isinstance(examples, Encoded) else examples.n_features
        )
        self._scattered = self._scatter()

    def _scatter(self) -> Dataset:
        from zerogap.data.dask.cluster import Partitioned, active_client

        client, futures, examples = active_client(), [], self._examples
        for block in [examples.as_block()] if isinstance(examples, Encoded) else examples.blocks():
            parts = shares(len(block.y), min(len(block.y), sum(client.nthreads().values()) or 1))
            futures += client.scatter([block.rows(at.start, at.stop) for at in parts], hash=False)
        return Partitioned(futures, self.n_features)

    def reduce(
        self, summarise: Callable[[Block], Summary], merge: Callable[[Summary, Summary], Summary]
    ) -> Summary:
        try:
            return self._scattered.reduce(summarise, merge)
        except CancelledError:  # A worker was lost, and its rows with it.
            self._scattered = self._scatter()
            return self._scattered.reduce(summarise, merge)
