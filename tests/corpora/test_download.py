"""One large file from a loopback server. test_releases.py downloads look-alikes of the corpora."""

import hashlib
import http.server
import random
import threading
from contextlib import nullcontext
from urllib.parse import parse_qs, urlsplit

import pytest
from requests.adapters import HTTPAdapter

from fairseq_ot.corpora.sources.catalog import CORPORA, Corpus, Part, Remote
from fairseq_ot.corpora.sources.download import corpus_cache, download_missing, missing_downloads
from fairseq_ot.errors import UserError

MIB = 1 << 20
CONTENT = random.Random(0).randbytes(5 * MIB)
DRIVE = CORPORA["gigaword"].splits["test"][0].mirrors[0][0].url
FORM = (
    '<!DOCTYPE html><form id="download-form" action="https://drive.usercontent.google.com/file">'
    '<input type="hidden" name="uuid" value="token"></form>'
)
QUOTA = '<!DOCTYPE html><p class="uc-error-subcaption">Too many users</p>'


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        if server.page and parse_qs(url.query).get("uuid") != ["token"]:
            return self.answer(200, server.page.encode(), {"Content-Type": "text/html"})
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.resumes else 0
        server.starts.append(start)
        headers = {"Content-Disposition": 'attachment; filename="other.bin"'}
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(CONTENT) - 1}/{len(CONTENT)}"
        return self.answer(206 if start else 200, server.content[start:], headers)

    def answer(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: self.server.cut])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    """It answers for every host. `cut` ends each answer after that many bytes."""
    httpd = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    httpd.handle_error = lambda *arguments: None  # a client that resumes hangs up once
    httpd.content, httpd.starts, httpd.page, httpd.cut, httpd.resumes = CONTENT, [], "", None, True
    send = HTTPAdapter.send

    def send_here(adapter, request, **options):
        request.url = f"http://127.0.0.1:{httpd.server_port}{request.path_url}"
        return send(adapter, request, **options)

    monkeypatch.setattr(HTTPAdapter, "send", send_here)
    threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
    yield httpd
    httpd.shutdown()
    httpd.server_close()


def corpus(url="http://127.0.0.1/big.bin"):
    remote = Remote(url, f"sha256:{hashlib.sha256(CONTENT).hexdigest()}", "big.bin")
    return Corpus("big", ("en",), {"train": (Part((), ((remote,),)),)}, {})


def fetch(corpus, update=lambda status, share: None):
    folder = download_missing(corpus, lambda name: nullcontext(update))
    assert [(path.name, path.read_bytes()) for path in folder.iterdir()] == [("big.bin", CONTENT)]


def interrupt():
    def update(status, share):
        if share >= 0.4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fetch(corpus(), update)


def test_progress_rises_to_the_whole(server):
    seen = []
    assert [remote.name for remote in missing_downloads(corpus())] == ["big.bin"]
    fetch(corpus(), lambda *report: seen.append(report))
    assert len(seen) > 4 and sorted(seen) == seen and seen[-1] == ("5 of 5 MB", 1)
    assert missing_downloads(corpus()) == []


def test_a_later_run_resumes(server):
    interrupt()
    fetch(corpus())
    assert server.starts[-1] == 2 * MIB


def test_attempts_go_on_while_they_get_further(server):
    server.cut = MIB
    fetch(corpus())
    assert [start for start in server.starts if start] == [MIB, 2 * MIB, 3 * MIB, 4 * MIB]


def test_an_attempt_that_gets_nothing_loses_nothing(server):
    interrupt()
    server.cut = 0
    with pytest.raises(UserError, match="broke off"):
        fetch(corpus())
    server.cut = None
    fetch(corpus())
    assert server.starts[-1] == 2 * MIB


def test_a_server_that_cannot_resume_sends_it_all_again(server):
    interrupt()
    server.resumes = False
    fetch(corpus())
    corpus_cache(corpus()).joinpath("big.bin").unlink()
    server.cut = MIB
    with pytest.raises(UserError, match="download failed"):
        fetch(corpus())


def test_a_damaged_start_is_not_kept(server):
    server.content = bytes(len(CONTENT))
    with pytest.raises(UserError, match="wrong checksum"):
        fetch(corpus())
    interrupt()
    server.content = CONTENT
    fetch(corpus())


def test_drives_form_for_large_files_is_followed(server):
    server.page = FORM
    fetch(corpus(DRIVE))


@pytest.mark.parametrize("url", [DRIVE, "http://127.0.0.1/big.bin"])
def test_a_web_page_is_named(server, url):
    server.page = QUOTA
    with pytest.raises(UserError, match="a web page, not the file") as error:
        fetch(corpus(url))
    assert "\n" not in str(error.value) and not list(corpus_cache(corpus()).iterdir())
