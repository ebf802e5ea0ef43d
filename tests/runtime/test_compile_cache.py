import importlib.util
import sys

import pytest

SOURCE = """
from zerogap.runtime.compiling import compiled

@compiled
def doubled(x):
    return 2 * x
"""
DAMAGES = {
    "empty": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "noise": lambda content: content[::-1],
}


@pytest.fixture
def hits(tmp_path, monkeypatch):
    """Imports a compiled function anew, calls it, and tells whether the cache served it."""
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    (path := tmp_path / "sample.py").write_text(SOURCE)

    def call():
        module = importlib.util.module_from_spec(
            importlib.util.spec_from_file_location("sample", path)
        )
        monkeypatch.setitem(sys.modules, "sample", module)
        module.__loader__.exec_module(module)
        assert (module.doubled(21), module.doubled(0.25)) == (42, 0.5)
        return len(module.doubled.stats.cache_hits) == 2

    assert not call() and call()
    return call


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_file_is_compiled_again_and_replaced(hits, tmp_path, suffix, damage):
    for path in tmp_path.rglob(f"*.{suffix}"):
        path.write_bytes(DAMAGES[damage](path.read_bytes()))
    assert not hits() and hits()


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_file_that_cannot_be_written_is_done_without(hits, tmp_path, suffix):
    for path in list(tmp_path.rglob(f"*.{suffix}")):
        path.unlink()
        path.mkdir()  # Permissions would not stop root.
    assert not hits() and not hits()
    assert not list(tmp_path.rglob("*.tmp.*"))
