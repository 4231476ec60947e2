import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tanoak
from tanoak._jit.cache import CacheEntry

CALLEE = "from tanoak._jit.decorators import jit_inline\n@jit_inline\ndef get_value():\n    return {}\n"
CALLER = (
    "from tanoak._callee import get_value\nfrom tanoak._jit.decorators import jit_kernel\n"
    "@jit_kernel\ndef call_callee():\n    return get_value()\n"
)
CALL_KERNEL = "from tanoak._caller import call_callee; print(call_callee())"
EDIT_CALLEE = f"open('tanoak/_callee.py', 'w').write({CALLEE.format(2)!r})"


@pytest.fixture
def package(tmp_path):
    copy, original = tmp_path / "tanoak", Path(tanoak.__file__).parent
    for name in "_jit", "_utils":
        shutil.copytree(original / name, copy / name)
    for name in "__init__.py", "_shap_hook.py", "_version.py":
        shutil.copy(original / name, copy)
    for name, source in {"_callee": CALLEE.format(1), "_caller": CALLER}.items():
        (copy / f"{name}.py").write_text(source)
    return copy


def run_python(package, script, cache_directory=None):
    environment = os.environ | {"TANOAK_CACHE_DIR": str(cache_directory or package.parent / "cache")}
    command = [sys.executable, "-B", "-c", script]
    process = subprocess.run(command, cwd=package.parent, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process


def run_kernel(package, script=CALL_KERNEL, cache_directory=None):
    """Return a new process's result, and whether it logged a compilation."""
    process = run_python(package, script, cache_directory)
    return int(process.stdout), "compiling" in process.stderr


def test_a_kernel_compiles_once(package):
    assert [run_kernel(package), run_kernel(package)] == [(1, True), (1, False)]


def test_a_changed_callee_invalidates_the_entry(package):
    run_kernel(package)
    (package / "_callee.py").write_text(CALLEE.format(2))
    assert run_kernel(package) == (2, True)


def test_a_corrupt_entry_is_recompiled_and_replaced(package, tmp_path):
    run_kernel(package)
    for file in (tmp_path / "cache").iterdir():
        content = file.read_bytes()
        file.write_bytes(content[:500] + bytes(500) + content[1000:])
    assert [run_kernel(package), run_kernel(package)] == [(1, True), (1, False)]


def test_kernels_run_without_a_writable_cache_directory(package):
    assert run_kernel(package, cache_directory=package / "_callee.py" / "cache") == (1, True)


def test_a_read_only_cache_serves_an_install_at_another_path(package, tmp_path):
    run_kernel(package)
    cache_directory = tmp_path / "cache"
    for path in *cache_directory.iterdir(), cache_directory:
        path.chmod(0o555)
    other_install = shutil.copytree(package, tmp_path / "other" / "tanoak")
    assert run_kernel(other_install, cache_directory=cache_directory) == (1, False)


@pytest.mark.parametrize("module", ["_callee", "_caller"])
def test_source_changed_after_import_does_not_store_the_old_code_under_the_new_key(package, module):
    assert run_kernel(package, f"import tanoak.{module}; {EDIT_CALLEE}; {CALL_KERNEL}") == (1, True)
    assert run_kernel(package) == (2, True)


def test_a_reloaded_module_does_not_get_the_old_code(package):
    script = (
        f"from importlib import reload; from tanoak import _callee, _caller;"
        f"_caller.call_callee(); {EDIT_CALLEE};"
        f"reload(_callee); reload(_caller); {CALL_KERNEL}"
    )
    assert run_kernel(package, script)[0] == 2


def test_every_form_of_import_is_a_dependency(package):
    statements = [
        "import tanoak._outer.callee",
        "import os, tanoak._outer.callee as alias",
        "from tanoak._outer import callee",
        "from tanoak._outer import (  # (a comment)\n    other,\n    callee as alias,\n)",
        "from tanoak._outer import other, \\\n    callee",
        "from tanoak._outer.callee import *",
        "from tanoak import _reexport",
        "def load():\n    from tanoak._outer.callee import get_value",
        "if True: x = 1; from .callee import get_value",
        "from . import callee",
        "from .._outer.callee import get_value",
        "from .. import _reexport",
        "importlib.import_module('tanoak._outer.callee')",
        "importlib.import_module('.callee', __package__)",
        "from tanoak._outer import other",
    ]
    (package / "_outer").mkdir()
    (package / "_reexport.py").write_text("from tanoak._outer.callee import get_value")
    for name, source in {"__init__": "", "other": "", **dict(enumerate(statements))}.items():
        (package / "_outer" / f"{name}.py").write_text(source)
    script = (
        "import os; from tanoak._jit.source_digest import compute_source_digest\n"
        f"for i in range({len(statements)}):\n"
        "    print(compute_source_digest(os.path.abspath(f'tanoak/_outer/{i}.py')))"
    )
    digests = []
    for value in 1, 2:
        (package / "_outer" / "callee.py").write_text(f"get_value = {value}")
        digests.append(run_python(package, script).stdout.splitlines())
    unchanged = [statement for statement, old, new in zip(statements, *digests, strict=True) if old == new]
    assert unchanged == ["from tanoak._outer import other"]


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("TANOAK_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_any_corruption_of_an_entry_is_a_cache_miss(cache_directory):
    entry, other_entry = (CacheEntry(name, ".bin", name, []) for name in ("first", "second"))
    entry.write(b"machine code")
    other_entry.write(b"other code")
    assert entry.read() == b"machine code"
    path, other_path = sorted(cache_directory.iterdir())
    content = path.read_bytes()
    truncated = [content[:i] for i in range(len(content))]
    flipped = [content[:i] + bytes([content[i] ^ 1]) + content[i + 1 :] for i in range(len(content))]
    for corrupted in *truncated, *flipped, content + b"\0", other_path.read_bytes():
        path.write_bytes(corrupted)
        assert entry.read() is None


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
@pytest.mark.parametrize("umask", [0o022, 0o002, 0o077])
def test_permissions_follow_the_umask(cache_directory, umask):
    original_umask = os.umask(umask)
    try:
        CacheEntry("name", ".bin", 0, []).write(b"code")
    finally:
        os.umask(original_umask)
    modes = [path.stat().st_mode & 0o777 for path in (cache_directory, *cache_directory.iterdir())]
    assert modes == [0o777 & ~umask, 0o666 & ~umask]
