import hashlib
import http.server
import threading
from pathlib import Path

import pytest

from tfverify.inputs import cache, download

CONTENT = bytes(range(256)) * 4096


@pytest.fixture
def server(monkeypatch):
    """Answers each request in the next of `server.ways`, and rightly once they are used up."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            httpd.seen.append(self.path)
            way = httpd.ways.pop(0) if httpd.ways else "whole"
            self.send_response(404 if way == "absent" else 200)
            self.send_header("Content-Length", "0" if way == "absent" else str(len(CONTENT)))
            self.end_headers()
            self.wfile.write(
                {"cut": CONTENT[:999], "other": CONTENT[::-1], "absent": b""}.get(way, CONTENT)
            )

        def log_message(self, *_):
            pass

    httpd = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    httpd.ways, httpd.seen, httpd.url = [], [], f"http://127.0.0.1:{httpd.server_port}"
    checksum = f"md5:{hashlib.md5(CONTENT).hexdigest()}"
    monkeypatch.setitem(
        cache.ASSETS, "mnist", cache.Asset("mnist", "m.npz", f"{httpd.url}/m", checksum)
    )
    monkeypatch.setattr("pooch.core.time.sleep", lambda seconds: None)
    for name in ("http_proxy", "HTTP_PROXY", "no_proxy", "NO_PROXY", "all_proxy", "ALL_PROXY"):
        monkeypatch.delenv(name, raising=False)
    threading.Thread(target=httpd.serve_forever, args=(0.02,), daemon=True).start()
    yield httpd
    httpd.shutdown()
    httpd.server_close()


def test_a_download_is_retried_and_then_kept(server, command):
    server.ways = ["cut", "other"]

    done = command("fetch", "mnist")

    assert done.status == 0 and "100% of 1 MB" in done.err
    assert Path("cache/m.npz").read_bytes() == CONTENT
    Path("cache").rename("copied")
    assert command("fetch", "mnist", "--cache=copied").status == 0 and len(server.seen) == 3


@pytest.mark.parametrize(
    ("way", "cause"), [("cut", "broke off"), ("other", "checksum"), ("absent", "404")]
)
def test_a_failed_download_leaves_nothing(server, command, way, cause):
    server.ways = [way] * 3

    command("fetch", "mnist").assert_refused(cause, "save it as", "cache/m.npz")

    assert not list(Path("cache").iterdir())


def test_a_download_goes_through_the_proxy(server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)

    download.obtain(cache.ASSETS["mnist"], Path("cache"))

    assert server.seen == [f"{server.url}/m"], "a proxy is asked for the whole address"
