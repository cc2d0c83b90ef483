"""The one place where users' text files are opened and their bytes become lines."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

from fairseq_ot.errors import UserError

MAX_LINE_LENGTH = 100_000
"""Characters in one line. A longer one is nearly always a file that lacks its line breaks."""

COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zip")

# One more than the longest line with its byte-order mark and CRLF.
_READ_LIMIT = MAX_LINE_LENGTH + 4
_HEAD_BYTES = 1 << 16
_DECOMPRESSORS = ((rb"\x1f\x8b", gzip.open), (rb"BZh\d1AY", bz2.open), (rb"\xfd7zXZ", lzma.open))
# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)

# Python decodes in blocks, so its own error cannot name a line. Bad bytes become NUL instead,
# which no text holds, and are found when their line comes up.
_BAD_BYTES_TO_NUL = "fairseq_ot.nul"
codecs.register_error(_BAD_BYTES_TO_NUL, lambda error: ("\0", error.end))


def read_lines(path: str | os.PathLike[str]) -> Iterator[str]:
    """Stream the lines of a text file or pipe, NFC-normalised and without their line ends.

    The file may be compressed (gzip, bzip2, xz, or a zip of one file), whatever its name. It is
    UTF-8 unless a byte-order mark says UTF-16 or UTF-32. Lines end in LF or CRLF, or in CR if the
    file has no LF. U+2028, U+0085 and their kind stay inside their line and a stray CR becomes a
    space: breaking there would shift one side of a parallel corpus. Blank lines are kept.
    """
    try:
        with ExitStack() as stack:
            stream: Any = stack.enter_context(Path(path).open("rb"))
            if stream.peek(4).startswith(b"PK\x03\x04"):
                stream = stack.enter_context(_only_member(stream, str(path)))
            yield from decode_lines(stream, str(path))
    except FileNotFoundError:
        raise UserError(f"{path} does not exist; check the path") from None
    except IsADirectoryError:
        raise UserError(f"{path} is a folder; name a text file in it") from None
    except PermissionError:
        raise UserError(f"{path} may not be read; check its permissions") from None


def decode_lines(stream: BinaryIO, name: str) -> Iterator[str]:
    """`read_lines` for an open stream, which errors call `name`."""
    try:
        text = _as_text(stream)
        for number, raw in enumerate(iter(lambda: text.readline(_READ_LIMIT), ""), 1):
            line = raw.rstrip("\r\n").lstrip("\ufeff").replace("\r", " ")
            if "\0" in line:
                raise UserError(
                    f"{name}, line {number}: these bytes are not {text.encoding.upper()} text; "
                    "save the file as UTF-8"
                )
            if len(line) > MAX_LINE_LENGTH or len(raw) == _READ_LIMIT:
                raise UserError(
                    f"{name}, line {number}: longer than the limit of {MAX_LINE_LENGTH:,} "
                    "characters; put one sentence or document on each line"
                )
            yield unicodedata.normalize("NFC", line)
    except (EOFError, OSError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{name} is damaged or cut short ({error}); copy it again") from None


def _as_text(stream: Any) -> io.TextIOWrapper:
    head, stream = _peek(stream)
    for magic, decompress in _DECOMPRESSORS:
        if re.match(magic, head):
            head, stream = _peek(decompress(stream))
            break
    encoding = next((name for marks, name in _MARKS if head.startswith(marks)), "utf-8")
    start = head.decode(encoding, errors="ignore")
    newline = "\r" if "\r" in start and "\n" not in start else "\n"
    return io.TextIOWrapper(stream, encoding, errors=_BAD_BYTES_TO_NUL, newline=newline)


def _peek(stream: Any) -> tuple[bytes, io.BufferedReader]:
    """The first bytes of a stream that may be unable to seek, and a stream that still has them."""
    head = stream.read(_HEAD_BYTES)
    return head, io.BufferedReader(_Rewound(head, stream), _HEAD_BYTES)


class _Rewound(io.RawIOBase):
    def __init__(self, head: bytes, rest: BinaryIO) -> None:
        self._head = io.BytesIO(head)
        self._rest = rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._head.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _only_member(stream: BinaryIO, name: str) -> Any:
    try:
        archive = zipfile.ZipFile(stream)
        files = [
            member
            for member in archive.infolist()
            if not member.is_dir() and not member.filename.startswith("__MACOSX/")
        ]
        if len(files) == 1:
            return archive.open(files[0])
    except (zipfile.BadZipFile, RuntimeError, OSError) as error:
        raise UserError(f"{name} cannot be read as a zip file ({error}); unpack it first") from None
    raise UserError(
        f"{name} is a zip archive or workbook of {len(files)} files; "
        "unpack it, or export it as text, and name the text file"
    )
