"""From a user's file to its bytes, unpacked, within a limit on how far they may expand."""

import bz2
import gzip
import io
import lzma
import os
import re
import zipfile
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

from fairseq_ot.errors import UserError

MAX_EXPANSION = 100
"""How many times its own size a compressed file may hold. Real text shrinks 3 to 10 times."""
FREE_BYTES = 100_000_000
"""Unpacked bytes that any file may hold, however small it is."""

ZIP_MAGIC = b"PK\x03\x04"
WEB_PAGE = rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html[^>]*>\s*<(head|body))"
"""The start of what a server sends in place of a file. One sentence may begin with <html>."""

_BLOCK_BYTES = 1 << 16
_DECOMPRESSORS = ((rb"\x1f\x8b", gzip.open), (rb"BZh\d1AY", bz2.open), (rb"\xfd7zXZ", lzma.open))
_PACKAGING = re.compile(r"(readme|licen[cs]e|_about)(\.|$)|\.", re.IGNORECASE)


@contextmanager
def open_bytes(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a file or a pipe, or the one file in a zip archive."""
    with ExitStack() as stack:
        try:
            stream: Any = stack.enter_context(Path(path).open("rb"))
        except (FileNotFoundError, NotADirectoryError):
            raise UserError(f"{path} does not exist; check the path") from None
        except IsADirectoryError:
            raise UserError(f"{path} is a folder; name a text file in it") from None
        except PermissionError:
            raise UserError(f"{path} may not be read; check its permissions") from None
        if stream.peek(4).startswith(ZIP_MAGIC):
            stream = stack.enter_context(_only_member(stream, str(path)))
        yield stream


@contextmanager
def unpacked(stream: BinaryIO, name: str) -> Iterator[tuple[bytes, BinaryIO]]:
    """The first bytes of a stream's content, and all of it. Errors call the stream `name`."""
    try:
        head, stream = _peek(stream)
        for magic, decompress in _DECOMPRESSORS:
            if re.match(magic, head):
                packed: Any = _Rewound(b"", stream)
                content = _Bounded(decompress(packed), packed, name)
                head, stream = _peek(io.BufferedReader(content, _BLOCK_BYTES))
                break
        yield head, stream
    except (EOFError, OSError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{name} is damaged or cut short ({error}); copy it again") from None


def check_expansion(name: str, packed_bytes: int, unpacked_bytes: int) -> None:
    """Refuse a small file that would fill the memory or the disk."""
    if unpacked_bytes > max(FREE_BYTES, MAX_EXPANSION * packed_bytes):
        raise UserError(
            f"{name} unpacks to over {FREE_BYTES // 10**6} MB and {MAX_EXPANSION} times its size, "
            "which is the limit; if it is the right file, unpack it first"
        )


def is_web_page(path: Path) -> bool:
    """Whether a file that should be a corpus's release is a page of HTML."""
    with path.open("rb") as stream:
        return re.match(WEB_PAGE + rb"|\s*<html", stream.read(_BLOCK_BYTES)) is not None


def is_content(member: str) -> bool:
    """Whether a file in an archive is more than a README, a licence or a system's litter."""
    return not (member.startswith("__MACOSX/") or _PACKAGING.match(PurePosixPath(member).name))


def _peek(stream: Any) -> tuple[bytes, io.BufferedReader]:
    """The first bytes of a stream that may be unable to seek, and a stream that still has them."""
    head = stream.read(_BLOCK_BYTES)
    return head, io.BufferedReader(_Rewound(head, stream), _BLOCK_BYTES)


class _Rewound(io.RawIOBase):
    def __init__(self, head: bytes, rest: BinaryIO) -> None:
        self._head = io.BytesIO(head)
        self._rest = rest
        self.given = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._head.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        self.given += len(data)
        return len(data)


class _Bounded(io.RawIOBase):
    """Unpacks ahead while the content expands too fast, so that a refusal waits for no reader."""

    def __init__(self, content: Any, packed: _Rewound, name: str) -> None:
        self._content = content
        self._packed = packed
        self._name = name
        self._size = 0
        self._blocks: deque[bytes] = deque()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._blocks or self._size > MAX_EXPANSION * self._packed.given:
            if not (block := self._content.read(_BLOCK_BYTES)):
                break
            self._blocks.append(block)
            self._size += len(block)
            check_expansion(self._name, self._packed.given, self._size)
        data = self._blocks.popleft() if self._blocks else b""
        if len(data) > len(buffer):
            self._blocks.appendleft(data[len(buffer) :])
            data = data[: len(buffer)]
        buffer[: len(data)] = data
        return len(data)


def _only_member(stream: BinaryIO, name: str) -> Any:
    try:
        archive = zipfile.ZipFile(stream)
        files = [member for member in archive.infolist() if not member.is_dir()]
        files = [member for member in files if is_content(member.filename)] or files
        if len(files) == 1:
            check_expansion(name, files[0].compress_size, files[0].file_size)
            return archive.open(files[0])
    except (zipfile.BadZipFile, RuntimeError, OSError) as error:
        raise UserError(f"{name} cannot be read as a zip file ({error}); unpack it first") from None
    raise UserError(
        f"{name} is a zip archive or workbook of {len(files)} files; "
        "unpack it, or export it as text, and name the text file"
    )
