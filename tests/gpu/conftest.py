"""Most tests here run twice: on tiny inputs in the simulator, and on larger ones on a GPU if there is one."""

import sys

import pytest

from tanoak._gpu import device, forest_builder, launch_config, predict  # noqa: F401
from tanoak._gpu.launch_config import Tier
from tests.gpu.simulator import WARP_SIZE, SimulatedDevice

#: Small blocks and thresholds, so that a few dozen rows reach every path.
_TINY_TIERS = (Tier(6, WARP_SIZE, 0, 2), Tier(16, WARP_SIZE, 1, 2), Tier(2**30, 2 * WARP_SIZE, 64, 0))
_TINY_CONSTANTS = {
    "WARP_SIZE": WARP_SIZE,
    "DEFAULT_BLOCK_SIZE": WARP_SIZE,
    "MAX_COMPARISONS_PER_THREAD": 4,
    "TIERS": _TINY_TIERS,
    "_MAX_TILE_ROWS": 2,
    "_MIN_TRAVERSALS_TO_SORT": 150,
    "_NODES_PER_GROUP": 1,
    "_RESIDENT_THREADS_PER_MULTIPROCESSOR": 4 * WARP_SIZE,
    "_STAGING_BYTES": 1000,
}


@pytest.fixture
def simulate_device(monkeypatch):
    """Return a function that installs a new simulated GPU."""
    modules = [module for name, module in sys.modules.items() if name.startswith("tanoak._gpu.")]
    for name, value in _TINY_CONSTANTS.items():
        owners = [module for module in modules if name in vars(module)]
        assert owners, f"{name} no longer exists"
        for module in owners:
            # The compiler's constants describe real hardware.
            if not module.__name__.endswith(("compiler", "intrinsics")):
                monkeypatch.setattr(module, name, value)

    def install_device(**options):
        simulated = SimulatedDevice(**options)
        monkeypatch.setattr(device, "get_current_device", lambda: simulated)
        return simulated

    return install_device


@pytest.fixture
def gpu():
    try:
        return device.get_current_device()
    except device.NoGPUError as error:
        pytest.skip(str(error))


@pytest.fixture(params=["simulated", "real"])
def scale(request):
    """Select a device, and return the factor by which to multiply the number of rows."""
    if request.param == "real":
        request.getfixturevalue("gpu")
        return 12
    request.getfixturevalue("simulate_device")()
    return 1
