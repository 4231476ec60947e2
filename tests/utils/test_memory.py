"""Memory limits follow the cgroup of the process, here a mock in a temporary directory."""

import os

import pytest

from tanoak._utils import memory
from tanoak.tables._limits import check_memory_size
from tanoak.tables.options import TableError

pytestmark = pytest.mark.skipif(not hasattr(os, "sysconf"), reason="cgroups need a POSIX system")


@pytest.fixture
def create_cgroup(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_MEMBERSHIP_FILE", tmp_path / "membership")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)

    def write_files(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return write_files


@pytest.mark.parametrize(
    "files",
    [
        {"membership": "0::/", "memory.max": 4096, "memory.high": "max"},
        {"membership": "0::/", "memory.max": 8192, "memory.high": 4096, "memory.low": 1},
        {"membership": "0::/job/step", "job/step/memory.max": "max", "job/memory.max": 4096},
        {"membership": "0::/job:1", "job:1/memory.max": 4096, "other/memory.max": 1},
        {"membership": "5:cpu:/\n4:memory:/job\n0::/", "memory/job/memory.limit_in_bytes": 4096},
        {"membership": "4:memory:/docker/unmounted", "memory/memory.limit_in_bytes": 4096},
    ],
)
def test_total_memory_is_the_lowest_cgroup_limit(create_cgroup, files):
    create_cgroup(files)
    assert memory.get_total_memory() == 4096


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"membership": "0::/", "memory.max": "max"},
        {"membership": "4:memory:/", "memory/memory.limit_in_bytes": 2**63 - 4096},
    ],
)
def test_total_memory_is_physical_without_a_limit(create_cgroup, files):
    create_cgroup(files)
    assert memory.get_total_memory() == os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def test_table_may_take_half_of_the_cgroup_limit(create_cgroup):
    create_cgroup({"membership": "0::/", "memory.max": 2**30})
    check_memory_size("table.csv", 2**29)
    with pytest.raises(TableError, match=r"table.csv needs more than the memory limit of 0.5 GB"):
        check_memory_size("table.csv", 2**29 + 1)
