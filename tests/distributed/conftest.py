import dask
import pytest
from distributed import Client

from tests.distributed.helpers import create_cluster


@pytest.fixture(scope="package")
def client():
    """Two worker processes, which Dask's nannies restart if they are killed."""
    with (
        # By default, a cluster closes a nanny whose worker is absent 15 s after any of its exits.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        create_cluster(2, memory_limit="2GB") as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="package")
def local_client():
    """One worker with two threads in this process, where tests can patch its code."""
    with (
        create_cluster(1, threads_per_worker=2, processes=False) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client
