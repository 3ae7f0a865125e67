"""Downloads, from a loopback server only."""

import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from fedbeam.data import download
from fedbeam.data.sources import load
from fedbeam.errors import InputError
from tests.data import layouts


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        content = (self.server.folder / self.path.lstrip("/")).read_bytes()
        self.server.requests += 1
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(self.server.alter(content))


@pytest.fixture(autouse=True)
def server(rows, tmp_path, monkeypatch):
    parts = zip(download.GIT_HASHES, (rows[:70], rows[70:]), strict=True)
    hashes = {name: download.git_hash(layouts.write_bundle(tmp_path / name, part)) for name, part in parts}
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder, server.alter, server.requests = tmp_path, bytes, 0
        monkeypatch.setenv("FEDBEAM_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(download, "GIT_HASHES", hashes)
        monkeypatch.setattr(download, "ADDRESS", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_the_hash_is_gits(tmp_path):
    (tmp_path / "hello").write_bytes(b"hello\n")
    assert download.git_hash(tmp_path / "hello") == "ce013625030ba8dba906f756967f9e9ca394464a"


def test_s008_trains_and_s009_tests_after_one_download(server, rows, tmp_path):
    load("raymobtime")
    splits = load("raymobtime")
    assert server.requests == 2 and (splits.train.origin, len(splits.train)) == ("Raymobtime s008", 70)
    np.testing.assert_array_equal(splits.test.gains, rows.gains[70:].reshape(-1, 256))
    next((tmp_path / "cache").rglob("s009*.npz")).write_bytes(b"damaged")
    assert load("raymobtime").test.fingerprint() == splits.test.fingerprint() and server.requests == 3


@pytest.mark.parametrize("alter", [lambda content: content[:1000], lambda content: content[::-1]])
def test_a_broken_download_leaves_nothing(server, tmp_path, alter):
    server.alter = alter
    with pytest.raises(InputError, match="incomplete or altered"):
        load("raymobtime")
    assert not list((tmp_path / "cache").rglob("*npz*"))


def test_offline_the_message_says_what_to_put_where(tmp_path, monkeypatch):
    folder = tmp_path / "cache" / "raymobtime"
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setattr(download, "ADDRESS", f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(InputError, match=rf"/s008_\w+.npz and .*/s009_\w+.npz in {folder}$"):
            load("raymobtime")
        for name in download.GIT_HASHES:
            (tmp_path / name).rename(folder / name)
        assert len(load("raymobtime").test) == 50
