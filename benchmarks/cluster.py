"""A Dask cluster of worker processes that listens on the loopback interface only."""

import os
from contextlib import contextmanager
from unittest import mock


@contextmanager
def local_client(n_workers=2):
    from distributed import Client, LocalCluster

    # Starting workers sets OMP_NUM_THREADS=1 in this process too, so its environment is restored.
    with mock.patch.dict(os.environ):
        cluster = LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs=100,
        )
    with mock.patch.dict(os.environ), cluster, Client(cluster) as client:
        yield client
