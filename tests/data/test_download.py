import hashlib
import http.server
import socket
import threading

import numpy as np
import pytest

from cnnlab.data import download, load_dataset, remotes
from cnnlab.errors import UsageError
from tests.data.files import mnist_files, write

OFFICIAL = [file for files in remotes.REMOTES.values() for file in files]
FILES, IMAGES = mnist_files()


@pytest.fixture
def server(monkeypatch):
    """Serves MNIST on loopback. A test may change the `files`, or have the server `stall` halfway."""
    finished = threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            content = host.files[self.path[1:]]
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[: len(content) // 2] if host.stall else content)
            if host.stall:
                finished.wait()

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as host:
        host.files, host.stall = dict(FILES), False
        listed = [
            download.Remote(f"http://127.0.0.1:{host.server_port}/{name}", hashlib.sha256(c).hexdigest())
            for name, c in FILES.items()
        ]
        monkeypatch.setitem(remotes.REMOTES, "mnist", listed)
        threading.Thread(target=host.serve_forever, args=[0.01], daemon=True).start()
        yield host
        finished.set()
        host.shutdown()


def test_only_missing_files_are_downloaded(tmp_path, server):
    present = "t10k-labels-idx1-ubyte.gz"
    write(tmp_path / "mnist", {present: server.files.pop(present)})
    np.testing.assert_array_equal(load_dataset("mnist", tmp_path).train.images, IMAGES)
    assert {path.name for path in tmp_path.rglob("*")} == {"mnist", *FILES}


def test_a_file_with_the_wrong_checksum_is_not_kept(tmp_path, server):
    server.files["train-labels-idx1-ubyte.gz"] = FILES["train-labels-idx1-ubyte.gz"][::-1]
    with pytest.raises(UsageError, match=r"train-labels-idx1-ubyte\.gz has the wrong checksum"):
        load_dataset("mnist", tmp_path)
    assert {path.name for path in tmp_path.glob("mnist/*")} == {"train-images-idx3-ubyte.gz"}


def test_stalled_download_is_ended_and_leaves_nothing(tmp_path, server, monkeypatch):
    server.stall = True
    monkeypatch.setattr(download, "STALL_SECONDS", 0.2)
    with pytest.raises(UsageError, match="timed out"):
        load_dataset("mnist", tmp_path)
    assert not list(tmp_path.glob("*/*"))


def test_offline_message_says_which_files_go_where(tmp_path):
    with pytest.raises(UsageError) as raised:
        load_dataset("cifar100_coarse", tmp_path)
    assert "Put cifar-100-binary.tar.gz from http" in str(raised.value)
    assert f"in {tmp_path / 'cifar100'}" in str(raised.value)
    assert not list(tmp_path.glob("*/*"))


def test_silent_host_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(download, "STALL_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(UsageError, match="timed out"):
        download.download(
            [download.Remote(f"http://127.0.0.1:{silent.getsockname()[1]}/a", "0" * 64)], tmp_path
        )


def test_checksums_are_those_that_tfds_registers():
    import tensorflow_datasets as tfds

    registered = tfds.download.checksums.get_all_url_infos()
    for file in OFFICIAL:
        assert registered[file.url].checksum == file.sha256
