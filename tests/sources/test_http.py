"""Sources on web servers, which may give no size or ignore Range."""

import gzip
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from harness import prep, run, sentences, texts, write_lines

from prep_cli.system import storage

pytestmark = pytest.mark.usefixtures("folder")


class Handler(BaseHTTPRequestHandler):
    """A server of the working folder. A URL's first part says how it replies."""

    protocol_version = "HTTP/1.1"

    def reply(self):
        _, kind, name = self.path.split("/")
        self.server.methods.add(self.command)
        if not Path(name).is_file():
            return self.send_error(404)
        data, status, headers = Path(name).read_bytes(), 200, {"Connection": "close"}
        if kind == "ranges" and "Range" in self.headers:
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            data, status = data[first : last + 1], 206
        if kind == "gzip":
            data, headers["Content-Encoding"] = gzip.compress(data), "gzip"
        if kind == "empty-head" and self.command == "HEAD":
            headers["Content-Length"] = "0"
        elif kind in ("chunked", "empty-head", "cut"):
            headers["Transfer-Encoding"] = "chunked"
            data = b"%x\r\n%b\r\n" % (len(data), data) + b"0\r\n\r\n" * (kind != "cut")
        elif kind != "unsized":
            headers["Content-Length"] = str(len(data))
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        return self.wfile.write(data * (self.command == "GET"))

    do_GET = do_HEAD = do_POST = do_PUT = reply  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(storage, "_PIECE_BYTES", 1000)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.methods = f"http://127.0.0.1:{server.server_port}", set()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        write_lines("c.txt", sentences(200))
        yield server
        server.shutdown()


@pytest.mark.parametrize("kind", ["ranges", "whole", "chunked", "unsized", "empty-head", "gzip"])
def test_any_reply_is_read_whole(kind, server):
    for count in 200, 201:
        write_lines("c.txt", sentences(count))
        run(f"{server.url}/{kind}/c.txt", "--cache-dir", "cache", "-o", "out.txt")
        assert Path("out.txt").read_text().splitlines() == texts("c.txt", "--no-cache")
        assert not run(f"{server.url}/{kind}/c.txt", "--cache-dir", "cache")["rebuilt"]


def test_a_reply_that_is_cut_short_is_an_error(server):
    job = "run", f"{server.url}/cut/c.txt", "--cache-dir", "cache", "-o", "out.txt"
    assert "c.txt: cannot read" in prep(*job, status=1).stderr
    assert not Path("out.txt").exists()


def test_a_side_file_on_a_server(server):
    expected = texts("c.txt")
    assert texts(f"{server.url}/whole/c.txt", "--cached") == expected
    said = prep("stream", f"{server.url}/chunked/c.txt", status=1).stderr
    assert "gives no size" in said
    assert "--cache-dir" in said


def test_nothing_is_posted_to_a_server(server):
    assert "--cache-dir" in prep("run", f"{server.url}/whole/c.txt", status=2).stderr
    assert server.methods <= {"GET", "HEAD"}


@pytest.mark.parametrize("scheme", ["ftp", "http"])
def test_a_refused_connection_is_named(scheme):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"{scheme}://127.0.0.1:{closed.getsockname()[1]}/c.txt"
        said = prep("run", url, status=1).stderr
    assert f"{url}: cannot read" in said
    assert "Check the network" in said
