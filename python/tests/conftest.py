import subprocess

import pytest

import toolcell
from support import children, wait_until


@pytest.fixture(autouse=True)
def scratch_home(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TOOLCELL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TOOLCELL_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.delenv("CLAUDE_CONFIG_DIR", raising=False)


@pytest.fixture(autouse=True)
def no_process_is_left():
    before = children()
    yield
    assert children() <= before


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def workdir(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def project(workdir):
    """A working directory with a bug, and a test that shows it."""
    (workdir / "stats.py").write_text(
        "def mean(values):\n    return sum(values) / (len(values) - 1)\n"
    )
    (workdir / "test_stats.py").write_text(
        "import unittest\nfrom stats import mean\n\n"
        "class Mean(unittest.TestCase):\n"
        "    def test_mean(self):\n        self.assertEqual(mean([2, 4]), 3)\n"
    )
    return workdir


@pytest.fixture
def cell(workdir):
    with toolcell.Cell(workdir, mode="acceptEdits") as cell:
        yield cell


@pytest.fixture
def socket_path(tmp_path_factory, scratch_home):
    """Where a server of this test's own listens."""
    path = tmp_path_factory.mktemp("s") / "socket"
    with subprocess.Popen([toolcell.find_binary(), "serve", "--socket", path]) as server:
        try:
            wait_until(lambda: path.exists() or server.poll() is not None)
            yield path
        finally:
            server.terminate()
