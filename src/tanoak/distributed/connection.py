"""Connect to a Dask cluster, and verify that its workers have the same version of tanoak."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING

from tanoak._utils.dask_tasks import wait_for_workers
from tanoak._version import __version__

if TYPE_CHECKING:
    from distributed import Client


@contextmanager
def connect(address: str | None, timeout: float = 5) -> Iterator["Client | None"]:
    """Open a client of a Dask scheduler as a context manager.

    Parameters
    ----------
    address : str or None
        The scheduler's address, such as ``tcp://10.0.0.5:8786``. None is for code in which a cluster
        is optional.
    timeout : float, default=5
        The connection timeout in seconds.

    Yields
    ------
    client : dask.distributed.Client or None
        The client, which is closed on exit. None if `address` is None.

    Raises
    ------
    ConnectionError
        If the connection times out, or a worker has another version of tanoak.
    """
    if address is None:
        yield None
        return
    if not address.strip():
        raise ValueError(f"The scheduler address {address!r} is empty. Pass one such as tcp://HOST:8786.")
    try:
        client = _import_dask_distributed().Client(address, timeout=timeout, set_as_default=False)
    except OSError as error:
        raise ConnectionError(
            f"No Dask scheduler answered at {address} within the timeout of {timeout:g} s. "
            "Check the host and port, and that `dask scheduler` is running there."
        ) from error
    except ValueError as error:
        raise ValueError(
            f"The scheduler address {address!r} is not of the form tcp://HOST:8786: {error}"
        ) from error
    with client:
        yield resolve_client(client)


def resolve_client(client: "Client | None") -> "Client":
    """Return `client`, or Dask's current client if it is None, after verifying its workers."""
    if client is None:
        try:
            client = _import_dask_distributed().get_client()
        except ValueError:
            message = "client=None, but Dask has no current client. Pass client=dask.distributed.Client(...)."
            raise ValueError(message) from None
    wait_for_workers(client)

    # A nested function is pickled by value, so it also runs on a worker without tanoak.
    def get_worker_version() -> str:
        try:
            return str(import_module("tanoak").__version__)
        except ImportError:
            return "missing"

    # on_error="ignore" tolerates a worker that exits during the call.
    for worker, version in client.run(get_worker_version, on_error="ignore").items():
        if version != __version__:
            raise ConnectionError(
                f"The worker at {worker} has tanoak {version}. Install version {__version__} there."
            )
    return client


def _import_dask_distributed() -> ModuleType:
    if find_spec("distributed") is None:
        raise ModuleNotFoundError('Running on a cluster requires Dask: pip install "tanoak[dask]"')
    return import_module("distributed")
