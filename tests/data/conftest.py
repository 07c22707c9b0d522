import socket

import pytest

from cnnlab.data import remotes


@pytest.fixture
def closed_port():
    """A loopback address that refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}/"


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("CNNLAB_DATA_DIR", str(tmp_path_factory.mktemp("data_dir")))


@pytest.fixture(autouse=True)
def offline(monkeypatch, closed_port):
    """No test can reach the real download hosts, a proxy or a cloud's metadata service."""
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    for name, files in remotes.REMOTES.items():
        monkeypatch.setitem(remotes.REMOTES, name, [f._replace(url=closed_port + f.name) for f in files])
