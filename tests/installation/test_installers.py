"""Downloads go through the user's own index: here, one on the loopback interface."""

import functools
import hashlib
import io
import os
import sys
import sysconfig
import tarfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from fairseq_ot.errors import UserError
from fairseq_ot.installation import installers

pytestmark = pytest.mark.slow

UV = str(Path(sysconfig.get_path("scripts"), "uv"))
METADATA = "Metadata-Version: 2.2\nName: toy\nVersion: 1.0\n"
# A project that is its own build backend, so that nothing else need be on the index.
PROJECT = {
    "PKG-INFO": METADATA,
    "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "own"\nbackend-path = ["."]',
    "own.py": f"""
import pathlib
def prepare_metadata_for_build_wheel(folder, config_settings=None):
    info = pathlib.Path(folder, "toy-1.0.dist-info")
    info.mkdir()
    (info / "METADATA").write_text({METADATA!r})
    return info.name
""",
}


@pytest.fixture
def archive(tmp_path, monkeypatch):
    path = tmp_path / "index" / "toy" / "toy-1.0.tar.gz"
    path.parent.mkdir(parents=True)
    with tarfile.open(path, "w:gz") as tar:
        for name, text in PROJECT.items():
            member = tarfile.TarInfo(f"toy-1.0/{name}")
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path / "index")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for name in list(os.environ):
            if name.startswith(("PIP_", "UV_")):
                monkeypatch.delenv(name)
        url = f"http://127.0.0.1:{server.server_port}"
        settings = {"PIP_INDEX_URL": url, "PIP_CONFIG_FILE": os.devnull, "PIP_NO_CACHE_DIR": "1"}
        settings |= {"UV_DEFAULT_INDEX": url, "UV_NO_CONFIG": "1", "UV_NO_CACHE": "1"}
        for name, value in (settings | {"PIP_DISABLE_PIP_VERSION_CHECK": "1"}).items():
            monkeypatch.setenv(name, value)
        yield path
        server.shutdown()


@pytest.fixture(params=["pip", "uv"])
def installer(request, tmp_path):
    if request.param == "uv":
        return installers.Uv([UV], tmp_path / "log")
    return installers.Pip([sys.executable, "-m", "pip"], tmp_path / "log")


def test_the_source_comes_from_the_configured_index(installer, archive, tmp_path):
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
    installer.download_source("toy", "1.0", digest, tmp_path / archive.name)
    assert (tmp_path / archive.name).read_bytes() == archive.read_bytes()


def test_a_failed_download_names_the_cure_and_the_log(installer, archive, tmp_path):
    with pytest.raises(UserError, match=r"--archive \(details in .*log\)"):
        installer.download_source("toy", "2.0", "0" * 64, tmp_path / archive.name)
    assert "toy" in installer.log.read_text()


def test_without_pip_uv_is_used(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "pip", None)
    assert isinstance(installers.find_installer(tmp_path / "log"), installers.Uv)
