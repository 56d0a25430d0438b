import http.server
import os
import threading

import pytest
from hybrid.gluon.utils import check_sha1, download

import hybrid as mx

SHA1 = "a9993e364706816aba3e25717850c26c9cd0d89d"  # Of b"abc", from FIPS 180.
WHOLE, CUT, BUSY, GONE = (200, b"abc"), (200, b"a"), (503, b"no!"), (404, b"no!")


@pytest.fixture
def server(monkeypatch):
    """Its `replies` are used up one per request. Each claims three bytes."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = self.server.replies.pop(0)
            self.send_response(status)
            self.send_header("Content-Length", "3")
            self.end_headers()
            self.wfile.write(body)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as local:
        local.url = f"http://127.0.0.1:{local.server_port}/files/abc.txt?version=1"
        threading.Thread(target=local.serve_forever, args=(0.01,)).start()
        yield local
        local.shutdown()


def test_passing_failures_are_retried_and_a_good_file_is_kept(server, tmp_path):
    server.replies = [BUSY, CUT, WHOLE]
    for _ in range(2):
        assert download(server.url, tmp_path, sha1_hash=SHA1) == str(tmp_path / "abc.txt")
    assert check_sha1(tmp_path / "abc.txt", SHA1)


def test_a_file_with_the_wrong_hash_is_fetched_again(server, tmp_path):
    server.replies = [WHOLE]
    (tmp_path / "abc.txt").write_text("old")
    download(server.url, tmp_path, sha1_hash=SHA1)
    assert (tmp_path / "abc.txt").read_text() == "abc"


def test_missing_folders_are_made(server, tmp_path):
    server.replies = [WHOLE]
    mx.test_utils.download(server.url, dirname=str(tmp_path / "new" / "deep"))
    assert (tmp_path / "new" / "deep" / "abc.txt").read_text() == "abc"


@pytest.mark.parametrize(
    ("replies", "message"),
    [([CUT] * 2, "2 bytes short"), ([(200, b"xyz")] * 2, "SHA-1"), ([GONE], "404")],
)
def test_failure_leaves_the_old_file_and_nothing_else(server, tmp_path, replies, message):
    server.replies = list(replies)
    (tmp_path / "abc.txt").write_text("old")
    with pytest.raises(mx.MXNetError, match=f"abc.txt.*{message}"):
        download(server.url, tmp_path, overwrite=True, sha1_hash=SHA1, retries=1)
    assert (os.listdir(tmp_path), server.replies) == (["abc.txt"], [])
    assert (tmp_path / "abc.txt").read_text() == "old"


def test_refusals(server, tmp_path):
    with pytest.raises(ValueError, match="http or https"):
        download((tmp_path / "abc.txt").as_uri(), tmp_path)
    with pytest.raises(ValueError, match="file's name"):
        download(server.url.removesuffix("abc.txt?version=1"), tmp_path)
