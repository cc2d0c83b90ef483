"""The one place where the bytes of users' text files become lines."""

import codecs
import io
import os
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO

from fairseq_ot.corpora.streams import WEB_PAGE, open_bytes, unpacked
from fairseq_ot.errors import UserError

MAX_LINE_LENGTH = 100_000
"""Characters in one line. A longer one is nearly always a file that lacks its line breaks."""
MAX_WHOLE_LINES = 2_000_000
MAX_WHOLE_CHARACTERS = 200_000_000
"""The size of a file that is held in memory. CNN/DailyMail's test articles take a quarter of it."""

COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zip")

Warn = Callable[[str], None]

# One more than the longest line with its byte-order mark and CRLF.
_READ_LIMIT = MAX_LINE_LENGTH + 4
# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)
_NOT_TEXT = (
    (rb"PAR1[\x00-\x1f]", "a Parquet file; export the column as text, one sentence a line"),
    (rb"(?s).{257}ustar[ \0]+0*\0", "a tar archive; unpack it, and name the text file"),
    (WEB_PAGE, "a web page; download the file itself, from the page's link to it"),
)
_LONE_RETURN = re.compile(r"\r[^\r\n]")

# Python decodes in blocks, so its own error cannot name a line. Bad bytes become NUL instead,
# which no text holds, and are found when their line comes up.
_BAD_BYTES_TO_NUL = "fairseq_ot.nul"
codecs.register_error(_BAD_BYTES_TO_NUL, lambda error: ("\0", error.end))


def read_lines(
    path: str | os.PathLike[str], *, normalize: bool = True, warn: Warn | None = None
) -> Iterator[str]:
    """Stream the lines of a text file or pipe, without their line ends. Blank lines are kept.

    The file may be compressed (gzip, bzip2, xz, or a zip of one file), whatever its name. It is
    UTF-8 unless a byte-order mark says UTF-16 or UTF-32. `normalize` composes accents (NFC).

    Lines end in LF or CRLF, and also in CR if that is the commonest line end. U+2028, U+0085 and
    their kind stay inside their line and a stray CR becomes a space, of which `warn` is told:
    breaking there would shift one side of a parallel corpus.
    """
    with open_bytes(path) as stream:
        yield from decode_lines(stream, str(path), normalize=normalize, warn=warn)


def read_whole(
    path: str | os.PathLike[str], *, normalize: bool = True, warn: Warn | None = None
) -> list[str]:
    """`read_lines` as a list, unless the file is too large to hold."""
    return held_whole(read_lines(path, normalize=normalize, warn=warn), str(path))


def held_whole(stream: Iterator[str], name: str) -> list[str]:
    """The lines of `stream` as a list, unless they are too many to hold."""
    lines, size = [], 0
    for line in stream:
        lines.append(line)
        size += len(line)
        if len(lines) > MAX_WHOLE_LINES or size > MAX_WHOLE_CHARACTERS:
            raise UserError(
                f"{name} is past the limit of {MAX_WHOLE_LINES:,} lines or "
                f"{MAX_WHOLE_CHARACTERS:,} characters; check the path, or give a part of the file"
            )
    return lines


def decode_lines(
    stream: BinaryIO, name: str, *, normalize: bool = True, warn: Warn | None = None
) -> Iterator[str]:
    """`read_lines` for an open stream, which errors call `name`."""
    with _as_text(stream, name) as text:
        for number, raw in enumerate(iter(lambda: text.readline(_READ_LIMIT), ""), 1):
            line = raw.rstrip("\r\n").lstrip("\ufeff")
            if "\0" in line:
                raise not_text(name, number, text)
            if len(line) > MAX_LINE_LENGTH or len(raw) == _READ_LIMIT:
                raise UserError(
                    f"{name}, line {number}: longer than the limit of {MAX_LINE_LENGTH:,} "
                    "characters; put one sentence or document on each line"
                )
            if warn and "\r" in line:
                warn(
                    f"{Path(name).name} has carriage returns inside lines, first in line {number}; "
                    "they were read as spaces, so if they end lines, save it with one kind of end"
                )
                warn = None
            line = line.replace("\r", " ")
            yield unicodedata.normalize("NFC", line) if normalize else line


@contextmanager
def open_text(path: str | os.PathLike[str]) -> Iterator[TextIO]:
    """The text of a format whose lines mean nothing, such as XML. Bad bytes are read as NUL."""
    with open_bytes(path) as stream, _as_text(stream, str(path)) as text:
        yield text


def not_text(name: str, line: int, text: TextIO) -> UserError:
    return UserError(
        f"{name}, line {line}: these bytes are not {text.encoding.upper()} text; "
        "save the file as UTF-8"
    )


@contextmanager
def _as_text(stream: BinaryIO, name: str) -> Iterator[TextIO]:
    with unpacked(stream, name) as (head, content):
        for magic, verdict in _NOT_TEXT:
            if re.match(magic, head):
                raise UserError(f"{name} is {verdict}")
        encoding = next((name for marks, name in _MARKS if head.startswith(marks)), "utf-8")
        start = head.decode(encoding, errors="ignore")
        ends_in_returns = len(_LONE_RETURN.findall(start)) > start.count("\n")
        # An editor adds a last LF to any file, so that one says nothing.
        ends_in_returns |= "\r" in start and "\n" not in start.rstrip()
        newline = "" if ends_in_returns else "\n"
        yield io.TextIOWrapper(content, encoding, errors=_BAD_BYTES_TO_NUL, newline=newline)
