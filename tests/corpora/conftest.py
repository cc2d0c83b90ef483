import pytest
from requests.adapters import HTTPAdapter

from fairseq_ot.corpora import DataConfig, prepare_corpus
from fairseq_ot.corpora.sources import download


@pytest.fixture
def prepare(tmp_path):
    """Prepare German to English from files in tmp_path, as given and in whole words by default."""

    def run(data_dir=tmp_path, **settings):
        defaults = {"source": "de", "target": "en", "subwords": "none", "drop_leaks": False}
        config = DataConfig(**defaults | settings)
        return prepare_corpus(config, tmp_path / "out", data_dir)

    return run


@pytest.fixture
def lines():
    return lambda path: path.read_text(encoding="utf-8").split("\n")[:-1]


@pytest.fixture(autouse=True)
def no_real_downloads(monkeypatch, tmp_path):
    """Whatever goes wrong, these tests fetch from loopback only, and into their own cache."""
    send = HTTPAdapter.send

    def send_to_loopback(adapter, request, **options):
        assert request.url.startswith("http://127.0.0.1:"), f"tried to download {request.url}"
        return send(adapter, request, **options | {"proxies": {}})

    monkeypatch.setattr(HTTPAdapter, "send", send_to_loopback)
    monkeypatch.setattr(download, "_PAUSES", (0, 0, 0))
    monkeypatch.setenv("FAIRSEQ_OT_CACHE", str(tmp_path / ".cache"))
