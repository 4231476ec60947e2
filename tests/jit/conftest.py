import pytest


@pytest.fixture(autouse=True)
def use_temporary_cache(monkeypatch, tmp_path):
    """Compile every kernel: a cache key does not cover the closure variables that these tests vary."""
    monkeypatch.setenv("TANOAK_CACHE_DIR", str(tmp_path / "cache"))
