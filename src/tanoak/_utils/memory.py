"""The memory that this process may use, including the limit of a container or a batch job.

psutil reports only the host's memory, and Dask reads only the root cgroup.
"""

import os
from contextlib import suppress
from pathlib import Path

_MEMBERSHIP_FILE, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
#: The assumed physical memory on a system without `os.sysconf`.
_DEFAULT_PHYSICAL_BYTES = 128 << 30


def get_total_memory() -> int:
    """Return the physical memory in bytes, or the lowest cgroup limit on this process if that is less."""
    if not hasattr(os, "sysconf"):
        return _DEFAULT_PHYSICAL_BYTES
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for path in _list_limit_files():
        # The file of an unlimited cgroup is absent, or contains "max".
        with suppress(OSError, ValueError):
            limits.append(int(path.read_bytes()))
    return min(limits)


def _list_limit_files() -> list[Path]:
    """List the limit files of this process's cgroup and of its ancestors, for cgroup v1 and v2.

    In a container, the mount's root can be the process's own cgroup, so that only the root's files exist.
    """
    try:
        lines = os.fsdecode(_MEMBERSHIP_FILE.read_bytes()).splitlines()
    except OSError:
        return []
    files = []
    for line in lines:
        controllers, _, name = line.partition(":")[2].partition(":")
        cgroup = Path(name.lstrip("/"))
        for directory in (cgroup, *cgroup.parents):
            if not controllers:
                files += [_CGROUP_ROOT / directory / "memory.max", _CGROUP_ROOT / directory / "memory.high"]
            elif "memory" in controllers.split(","):
                files.append(_CGROUP_ROOT / "memory" / directory / "memory.limit_in_bytes")
    return files
