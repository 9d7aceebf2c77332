import socket

import pytest


@pytest.fixture(scope="session", autouse=True)
def scratch_home(tmp_path_factory):
    interfaces = [name for _, name in socket.if_nameindex()]
    assert interfaces == ["lo"], "the frameworks may run only where they cannot call out"
    with pytest.MonkeyPatch.context() as patch:
        for name in "HOME", "TOOLCELL_CACHE_DIR", "TOOLCELL_STATE_DIR":
            patch.setenv(name, str(tmp_path_factory.mktemp(name)))
        yield


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The current folder, with a secret that its rules hide."""
    (tmp_path / ".claude").mkdir()
    (tmp_path / ".claude/settings.json").write_text('{"permissions": {"deny": ["Read(.env)"]}}')
    (tmp_path / ".env").write_text("made-up-secret")
    monkeypatch.chdir(tmp_path)
    return tmp_path
