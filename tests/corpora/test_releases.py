"""The named corpora, from look-alikes of their releases: in a folder, and served on loopback."""

import dataclasses
import gzip
import hashlib
import http.server
import io
import tarfile
import threading
import zipfile
from pathlib import Path

import pytest

from fairseq_ot.corpora import DataConfig, Inputs
from fairseq_ot.corpora.sources.catalog import CORPORA
from fairseq_ot.corpora.sources.download import matches
from fairseq_ot.errors import UserError


def plain(word, count=2):
    return "".join(f"{word} {number}\n" for number in range(count))


def segments(word):
    body = f'<seg id="1"> {word} 0 </seg>\n<seg id="2">{word} 1</seg>\n'
    return f"<doc>\n<title>no</title>\n{body}</doc>\n"


def sides(pattern, make, word, codes=("de", "en")):
    return {pattern.format(code): make(f"{word}-{code}") for code in codes}


def training(word):
    return plain(word, 100)


def talks(word):
    header = f"<url>u</url>\n<talkid>1</talkid>\n<title>{word} 0</title>\n"
    return header + training(word).partition("\n")[2]


def iwslt14():
    files = sides("de-en/train.tags.de-en.{}", talks, "train")
    for talk in ("TED.dev2010", "TEDX.dev2012", "TED.tst2010", "TED.tst2011", "TED.tst2012"):
        files |= sides(f"de-en/IWSLT14.{talk}.de-en.{{}}.xml", segments, "test")
    return files


# Archives by their name without its suffix, and what they hold.
ARCHIVES = {
    "de-en": iwslt14(),
    "train-en-vi": sides("train.{}", training, "train", ("en", "vi")),
    "dev-2012-en-vi": sides("tst2012.{}", plain, "valid", ("en", "vi")),
    "test-2013-en-vi": sides("tst2013.{}", plain, "test", ("en", "vi")),
    "training-parallel-europarl-v7": sides("training/europarl-v7.de-en.{}", training, "train")
    | sides("training/europarl-v7.fr-en.{}", plain, "wrong", ("fr", "en")),
    "training-parallel-commoncrawl": sides("commoncrawl.de-en.{}", training, "crawl"),
    "training-parallel-nc-v9": sides("training/news-commentary-v9.de-en.{}", training, "n\r9"),
    "training-parallel-nc-v11": sides(
        "training-parallel-nc-v11/news-commentary-v11.de-en.{}", training, "n11"
    ),
    "test-full": {
        "test-full/newstest2014-deen-ref.de.sgm": segments("test-de"),
        "test-full/newstest2014-deen-src.en.sgm": segments("test-en"),
    },
    "dev": sides("dev/newstest2013.{}", plain, "valid")
    | {
        "dev/newstest2015-deen-src.de.sgm": segments("test-de"),
        "dev/newstest2015-deen-ref.en.sgm": segments("test-en"),
    },
    "ggw_data": {
        f"org_data/{stem}.{side}.txt": make(f"{word}-{code}")
        for stem, word, make in (
            ("train", "train", training),
            ("dev", "valid", plain),
            ("test", "test", plain),
        )
        for side, code in (("src", "article"), ("tgt", "en"))
    },
    "summary": {
        "sumdata/DUC2003/input.txt": plain("wrong"),
        "sumdata/DUC2003/task1_ref0.txt": plain("wrong"),
        "sumdata/Giga/input.txt": plain("test-article"),
        "sumdata/Giga/task1_ref0.txt": plain("test-en"),
        "sumdata/train/train.article.txt.gz": training("train-article"),
        "sumdata/train/train.title.txt.gz": training("train-en"),
        "sumdata/train/valid.article.filter.txt": plain("valid-article"),
        "sumdata/train/valid.title.filter.txt": plain("valid-en"),
    },
}
FILES = (
    ARCHIVES["train-en-vi"]
    | ARCHIVES["dev-2012-en-vi"]
    | ARCHIVES["test-2013-en-vi"]
    | sides("train.{}.gz", training, "train")
    | sides("val.{}.gz", plain, "valid")
    | sides("test_2016_flickr.{}.gz", plain, "test")
    | {"emnlp_news.txt": training("train-en"), "test_emnlp.txt": plain("test-en")}
)
# The source's language, the sizes of train, valid and test, and the first validation sentence.
EXPECTED = {
    "iwslt14": ("de", (96, 4, 10), "train-en 22"),
    "iwslt15": ("vi", (100, 2, 2), "valid-en 0"),
    "wmt14": ("de", (297, 3, 2), "train-en 99"),
    "wmt16": ("de", (300, 2, 2), "valid-en 0"),
    "gigaword": ("en", (100, 2, 2), "valid-en 0"),
    "multi30k": ("de", (100, 2, 2), "valid-en 0"),
    "emnlp2017_news": (None, (96, 4, 2), "train-en 24"),
}


def file_bytes(name, text):
    return gzip.compress(text.encode(), mtime=0) if name.endswith(".gz") else text.encode()


def archive_bytes(name, members):
    buffer = io.BytesIO()
    if name.endswith(".zip"):
        with zipfile.ZipFile(buffer, "w") as archive:
            for member, text in members.items():
                archive.writestr(member, file_bytes(member, text))
        return buffer.getvalue()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for member, text in members.items():
            info = tarfile.TarInfo(member)
            info.size = len(content := file_bytes(member, text))
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def published(name):
    if name in FILES:
        return file_bytes(name, FILES[name])
    return archive_bytes(name, ARCHIVES[name.partition(".")[0]])


def remotes(name, mirror):
    parts = [part for parts in CORPORA[name].splits.values() for part in parts]
    return {remote.name for part in parts for remote in part.mirrors[mirror]}


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


@pytest.fixture
def check(prepare, lines):
    def run(name, data_dir):
        source, sizes, first_valid = EXPECTED[name]
        corpus = prepare(data_dir, corpus=name, source=source, references="tokenized")
        assert tuple(corpus.sizes.values()) == sizes
        assert lines(corpus.folder / "train.tgt")[0] == "train-en 0"
        assert lines(corpus.references("valid"))[0] == first_valid
        assert lines(corpus.references("test"))[:2] == ["test-en 0", "test-en 1"]
        if source:
            assert lines(corpus.sources("test"))[0] == f"test-{source.replace('en', 'article')} 0"
        assert not corpus.is_official
        return corpus

    return run


@pytest.mark.parametrize("mirror", [0, -1])
@pytest.mark.parametrize("name", CORPORA)
def test_from_the_files_as_distributed(check, tmp_path, name, mirror):
    folder = put(tmp_path / "data", {file: published(file) for file in remotes(name, mirror)})
    before = sorted(folder.rglob("*"))
    check(name, folder)
    assert sorted(folder.rglob("*")) == before


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("name", CORPORA)
def test_from_unpacked_files(check, tmp_path, name, suffix):
    for file in remotes(name, -1):
        members = {file: FILES[file]} if file in FILES else ARCHIVES[file.partition(".")[0]]
        renamed = {key.removesuffix(".gz") + suffix: text for key, text in members.items()}
        put(
            tmp_path / "data" / "raw", {key: file_bytes(key, text) for key, text in renamed.items()}
        )
    check(name, tmp_path / "data")


def test_iwslt14_is_cleaned_before_every_23rd_pair_is_held_out(prepare, lines, tmp_path):
    files = iwslt14()
    for code, extra in (("de", "a, b\n\n" + "x " * 176), ("en", "a\nb\n" + "x " * 175)):
        name = f"de-en/train.tags.de-en.{code}"
        files[name] = f"{extra}\n{files[name]}"
    corpus = prepare(
        put(tmp_path / "d", {"de-en.tgz": archive_bytes(".tgz", files)}), corpus="iwslt14"
    )
    assert corpus.manifest["dropped"] == {"empty": 1, "too_long": 1, "ratio": 1}
    assert lines(corpus.references("valid"))[0] == "train-en 22"
    assert any("none was mended" in warning for warning in corpus.warnings)


def test_wmt14_splits_at_hyphens_and_joins_them_again(prepare, lines, tmp_path):
    folder = put(tmp_path / "data", {file: published(file) for file in remotes("wmt14", 0)})
    corpus = prepare(folder, corpus="wmt14", tokenizer="moses")
    assert lines(corpus.folder / "train.tgt")[0] == "train @-@ en 0"
    assert corpus.decode("train @-@ en 0") == "train-en 0"
    assert any("test-full.tgz does not have the checksum" in text for text in corpus.warnings)


def test_an_archives_names_and_links_never_reach_the_disk(prepare, check, tmp_path):
    members = {f"../../{name}": text for name, text in iwslt14().items()}
    folder = put(tmp_path / "a" / "b", {"de-en.tgz": archive_bytes(".tgz", members)})
    check("iwslt14", folder)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "out"]

    with tarfile.open(folder / "de-en.tgz", "w:gz") as archive:
        for name in iwslt14():
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "out" / "train.tgt")
            archive.addfile(link)
    with pytest.raises(UserError, match=r"de-en\.tgz does not hold"):
        prepare(folder, corpus="iwslt14")


@pytest.mark.parametrize("content", [b"<html>quota exceeded</html>", published("de-en.tgz")[:400]])
def test_a_damaged_archive_is_named(prepare, tmp_path, content):
    with pytest.raises(UserError, match=r"de-en\.tgz .*download it again"):
        prepare(put(tmp_path / "data", {"de-en.tgz": content}), corpus="iwslt14")


def test_a_missing_file_is_named_with_its_url_and_folder(prepare, tmp_path):
    names = remotes("wmt14", 0) - {"training-parallel-nc-v9.tgz"}
    folder = put(tmp_path / "data", {file: published(file) for file in names})
    put(folder / "multi30k", {name: published(name) for name in remotes("multi30k", 0)})
    with pytest.raises(UserError) as error:
        prepare(folder, corpus="wmt14")
    assert "www.statmt.org/wmt14/training-parallel-nc-v9.tgz" in str(error.value)
    assert str(folder) in str(error.value)


def test_two_equally_likely_copies_are_refused(prepare, tmp_path):
    for copy in ("a", "b"):
        put(tmp_path / copy, {name: published(name) for name in remotes("multi30k", 0)})
    with pytest.raises(UserError, match="in both a and b"):
        prepare(corpus="multi30k")


@pytest.fixture
def server(monkeypatch):
    """Point every corpus to a loopback server. `faults[name]` lists its next wrong answers."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            name = Path(self.path).name
            httpd.requests.append(name)
            fault = httpd.faults[name].pop(0) if httpd.faults.get(name) else None
            body = b"<html>sign in</html>" if fault == "page" else contents[name]
            self.send_response(503 if fault == "down" else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:-5] if fault == "cut" else body)

        def log_message(self, *arguments):
            pass

    def redirect(remote):
        content = contents.setdefault(remote.name, published(remote.name))
        checksum = f"sha256:{hashlib.sha256(content).hexdigest()}"
        url = f"http://127.0.0.1:{httpd.server_port}/{remote.name}"
        return dataclasses.replace(remote, url=url, checksum=checksum)

    def redirect_part(part):
        return dataclasses.replace(
            part, mirrors=tuple(tuple(map(redirect, m)) for m in part.mirrors)
        )

    contents = {}
    httpd = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    httpd.requests, httpd.faults = [], {}
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name, corpus in CORPORA.items():
        splits = {split: tuple(map(redirect_part, parts)) for split, parts in corpus.splits.items()}
        monkeypatch.setitem(CORPORA, name, dataclasses.replace(corpus, splits=splits))
    threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
    yield httpd
    httpd.shutdown()
    httpd.server_close()


@pytest.mark.parametrize("name", CORPORA)
def test_each_file_is_downloaded_once(check, server, name):
    Inputs(DataConfig(corpus=name, source=EXPECTED[name][0], target="en")).digest()
    assert server.requests == []
    check(name, None)
    check(name, None)
    assert sorted(server.requests) == sorted(remotes(name, 0))


@pytest.mark.parametrize(("name", "file"), [("iwslt15", "train.vi"), ("iwslt14", "de-en.tgz")])
@pytest.mark.parametrize("fault", ["down", "cut", "page"])
def test_a_bad_answer_is_retried(check, server, name, file, fault):
    server.faults[file] = [fault] * 2
    check(name, None)
    assert server.requests.count(file) == 3


def test_the_mirror_takes_over(check, server):
    server.faults["train.vi"] = ["page"] * 3
    assert check("iwslt15", None).manifest["inputs"]["train"][0]["name"] == "train-en-vi.tgz"


def test_every_mirror_that_failed_is_named(prepare, server):
    server.faults = {"train.en": ["page"] * 3, "train-en-vi.tgz": ["down"] * 3}
    with pytest.raises(UserError, match=r"a web page, not the file.*HTTP 503"):
        prepare(None, corpus="iwslt15", source="vi")


def test_a_failed_download_says_what_to_put_where(prepare, check, server, tmp_path):
    server.faults = {"ggw_data.zip": ["page"] * 3}
    folder = tmp_path / ".cache" / "corpora" / "gigaword"
    with pytest.raises(UserError, match=f"a web page, not the file.*ggw_data.zip .*in {folder}"):
        prepare(None, corpus="gigaword", source="en")
    assert list(folder.iterdir()) == []
    put(folder, {"ggw_data.zip": published("ggw_data.zip")})
    check("gigaword", None)
    assert server.requests == ["ggw_data.zip"] * 3, "the withdrawn mirror is never asked for"


@pytest.mark.parametrize(
    "checksum",
    [
        "md5:b1946ac92492d2347c6235b4d2611184",
        "sha256:5891b5b522d5df086d0ff0b110fbd9d21bb4fc7163af34d08286a2e846f6be03",
        "git:ce013625030ba8dba906f756967f9e9ca394464a",
    ],
)
def test_checksums_agree_with_md5sum_sha256sum_and_git(tmp_path, checksum):
    put(tmp_path, {"right": b"hello\n", "wrong": b"hullo\n"})
    assert matches(tmp_path / "right", checksum) and not matches(tmp_path / "wrong", checksum)
