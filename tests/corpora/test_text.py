import bz2
import gzip
import io
import itertools
import lzma
import os
import random
import tarfile
import threading
import unicodedata
import zipfile

import pytest

from fairseq_ot.corpora.files import text
from fairseq_ot.corpora.files.text import MAX_LINE_LENGTH, read_lines, read_whole
from fairseq_ot.errors import UserError

LINES = ["Grüße aus Köln", "", "Tiếng Việt 😀"]
TEXT = "\n".join(LINES) + "\n"


def zipped(*members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in members:
            archive.writestr(name, TEXT)
    return buffer.getvalue()


SAVED = {
    "clean": TEXT.encode(),
    "bom": TEXT.encode("utf-8-sig"),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "crlf converted twice": TEXT.replace("\n", "\r\r\n").encode(),
    "no last newline": TEXT[:-1].encode(),
    "utf-16": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + TEXT).encode("utf-16-be"),
    "decomposed": unicodedata.normalize("NFD", TEXT).encode(),
    "files joined with their marks": b"".join(f"{line}\n".encode("utf-8-sig") for line in LINES),
    "gzip": gzip.compress(TEXT.encode("utf-16")),
    "bzip2": bz2.compress(TEXT.encode()),
    "xz": lzma.compress(TEXT.encode()),
}


@pytest.fixture
def read(tmp_path):
    def run(content, name="file.txt"):
        (tmp_path / name).write_bytes(content)
        return list(read_lines(tmp_path / name))

    return run


@pytest.mark.parametrize("form", SAVED)
def test_every_saved_form_reads_like_the_clean_file(read, form):
    assert read(SAVED[form]) == LINES


def test_only_a_line_feed_ends_a_line(read):
    inner = "a\u2028b\u2029c\x85d\x0be\x0cf\x1cg"
    assert read(f"{inner}\nstray\rreturn\n".encode()) == [inner, "stray return"]


def test_an_archive_of_one_file_is_that_file(read):
    assert read(zipped("a.txt", "__MACOSX/._a.txt", "_about.txt", "README"), "a.zip") == LINES
    with pytest.raises(UserError, match="holds 2 files"):
        read(zipped("a", "b"), "a.zip")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_no_block_boundary_shows(read, monkeypatch, encoding):
    for size in range(1, 8):
        monkeypatch.setattr(text, "_BLOCK_BYTES", size)
        assert read(TEXT.replace("\n", "\r\n").encode(encoding)) == LINES


@pytest.mark.parametrize(
    "content",
    [b"a\rb", b"a\rb\rc\n", b"a\rb\rc\rd\re\nf\r\ng\n", b"word\r" * 50_000],
    ids=["two lines", "a last LF", "mixed", "past the line limit"],
)
def test_lines_that_end_in_cr_are_refused(read, content):
    with pytest.raises(UserError, match="CR alone; save it with LF"):
        read(content)


def test_a_suffix_that_lies_is_named(read):
    with pytest.raises(UserError, match="not what its suffix says"):
        read(TEXT.encode(), "a.gz")


def test_stray_returns_are_told_of_once(tmp_path):
    (tmp_path / "a").write_bytes(b"a\nb\nc\rd\ne\rf\n")
    told = []
    assert read_whole(tmp_path / "a", warn=told.append) == ["a", "b", "c d", "e f"]
    assert len(told) == 1 and "first in line 3" in told[0]


def deflated(content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a", content)
    return buffer.getvalue()


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress, deflated])
def test_a_file_that_expands_too_far_is_refused_early(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(text, "FREE_BYTES", 200_000)
    path = tmp_path / ("a.zip" if pack is deflated else "a")
    path.write_bytes(pack(b"\n" * 1_000_000))
    with pytest.raises(UserError, match="100 times its size"):
        list(itertools.islice(read_lines(path), 150_000))
    varied = [f"{random.Random(n).random()} " * 20 for n in range(1000)]
    for lines in (["x" * 999] * 190, varied):
        path.write_bytes(pack("\n".join(lines).encode()))
        assert read_whole(path) == lines


@pytest.mark.parametrize(("limit", "size"), [("MAX_WHOLE_LINES", 3), ("MAX_WHOLE_CHARACTERS", 6)])
def test_a_file_that_is_held_whole_has_limits(tmp_path, monkeypatch, limit, size):
    (tmp_path / "a").write_text("ab\n" * 3)
    monkeypatch.setattr(text, limit, size)
    assert read_whole(tmp_path / "a") == ["ab"] * 3
    monkeypatch.setattr(text, limit, size - 1)
    with pytest.raises(UserError, match="past the limit"):
        read_whole(tmp_path / "a")


def test_reads_a_compressed_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_bytes, args=(SAVED["gzip"],))
    writer.start()
    assert list(read_lines(pipe)) == LINES
    writer.join()


def test_a_line_at_the_limit_is_read_whole(read):
    assert read(b"\xef\xbb\xbf" + b"x" * MAX_LINE_LENGTH + b"\r\ny") == ["x" * MAX_LINE_LENGTH, "y"]


BAD = {
    "line 30001: these bytes are not UTF-8": b"fine\n" * 30_000 + "Köln\n".encode("latin-1"),
    "line 1: these bytes are not UTF-8": "no mark".encode("utf-16-le"),
    "line 2: these bytes are not UTF-16": "a\nb".encode("utf-16")[:-1],
    "line 2: longer than the limit of 100,000": b"a\n" + b"x" * (MAX_LINE_LENGTH + 1),
    "damaged or cut short": SAVED["gzip"][:-12],
    "end its name in .zip": zipped("a"),
    "end its name in .zip, .tgz": gzip.compress(tarfile.TarInfo("a").tobuf()),
    "save the file as UTF-8": TEXT.encode("utf-32"),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_content_names_the_file_and_the_place(read, message):
    with pytest.raises(UserError, match=f"file.txt.*{message}"):
        read(BAD[message])


@pytest.mark.parametrize(("name", "message"), [("absent", "does not exist"), ("", "is a folder")])
def test_bad_paths(tmp_path, name, message):
    with pytest.raises(UserError, match=message):
        list(read_lines(tmp_path / name))
