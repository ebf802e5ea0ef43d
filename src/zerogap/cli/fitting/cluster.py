"""`--scheduler`: the rows are read here and dealt out once, so workers need not see the files."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

from zerogap.errors import InputError
from zerogap.io.tables.dataset import TableDataset
from zerogap.io.tables.recipe import Encoded
from zerogap.matrix.dataset import Block, Summary
from zerogap.runtime.threads import shares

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
        from zerogap.matrix.pairing import active_client

        client, futures, examples = active_client(), [], self._examples
        for block in [examples.as_block()] if isinstance(examples, Encoded) else examples.blocks():
            hands = shares(len(block.y), min(len(block.y), sum(client.nthreads().values()) or 1))
            futures += client.scatter([block.rows(at.start, at.stop) for at in hands], hash=False)
        return futures

    def reduce(
        self, summarise: Callable[[Block], Summary], merge: Callable[[Summary, Summary], Summary]
    ) -> Summary:
        from zerogap.matrix.partitioned import Partitioned

        try:
            return Partitioned(self._futures, self.n_features).reduce(summarise, merge)
        except CancelledError:  # A worker was lost, and its rows with it.
            self._futures = self._deal()
            return Partitioned(self._futures, self.n_features).reduce(summarise, merge)
