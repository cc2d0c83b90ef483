import bz2
import gzip
import io
import lzma
import os
import threading
import unicodedata
import zipfile

import pytest

from fairseq_ot.corpora.text import MAX_LINE_LENGTH, read_lines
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
    "cr": TEXT.replace("\n", "\r").encode(),
    "no last newline": TEXT[:-1].encode(),
    "utf-16": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + TEXT).encode("utf-16-be"),
    "utf-32": TEXT.encode("utf-32"),
    "decomposed": unicodedata.normalize("NFD", TEXT).encode(),
    "files joined with their marks": b"".join(f"{line}\n".encode("utf-8-sig") for line in LINES),
    "gzip": gzip.compress(TEXT.encode("utf-16")),
    "bzip2": bz2.compress(TEXT.encode()),
    "xz": lzma.compress(TEXT.encode()),
    "zip": zipped("a.txt", "__MACOSX/._a.txt"),
}


@pytest.fixture
def read(tmp_path):
    def run(content):
        (tmp_path / "file.txt").write_bytes(content)
        return list(read_lines(tmp_path / "file.txt"))

    return run


@pytest.mark.parametrize("form", SAVED)
def test_every_saved_form_reads_like_the_clean_file(read, form):
    assert read(SAVED[form]) == LINES


def test_only_a_line_feed_ends_a_line(read):
    inner = "a\u2028b\u2029c\x85d\x0be\x0cf\x1cg"
    assert read(f"{inner}\nstray\rreturn\n".encode()) == [inner, "stray return"]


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
    "of 2 files": zipped("a", "b"),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_content_names_the_file_and_the_place(read, message):
    with pytest.raises(UserError, match=f"file.txt.*{message}"):
        read(BAD[message])


@pytest.mark.parametrize(("name", "message"), [("absent", "does not exist"), ("", "is a folder")])
def test_bad_paths(tmp_path, name, message):
    with pytest.raises(UserError, match=message):
        list(read_lines(tmp_path / name))
