"""The one place where users' files are opened, and their bytes become lines."""

import codecs
import hashlib
import io
import os
import re
import sys
import tarfile
import unicodedata
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

import webencodings
from xopen import xopen

from fairseq_ot.errors import UserError

MAX_LINE_LENGTH = 100_000
"""Characters in one line. A longer one is nearly always a file that lacks its line breaks."""
MAX_WHOLE_LINES = 2_000_000
MAX_WHOLE_CHARACTERS = 200_000_000
"""The size of a file that is held in memory. CNN/DailyMail's test articles take a quarter of it."""
MAX_EXPANSION = 100
"""How many times its own size a compressed file may hold. Real text shrinks 3 to 10 times."""
FREE_BYTES = 100_000_000
"""Unpacked bytes that any file may hold, however small it is."""

COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")

Warn = Callable[[str], None]

_BLOCK_BYTES = 1 << 16
# How far past the bytes that it has unpacked a decompressor may have read.
_READ_AHEAD = 1 << 19
_PACKAGING = re.compile(r"(readme|licen[cs]e|_about)(\.|$)|\.", re.IGNORECASE)

# A decoder's own error cannot name a line. Bad bytes become NUL instead, which no text holds.
_BAD_BYTES_TO_NUL = "fairseq_ot.nul"
codecs.register_error(_BAD_BYTES_TO_NUL, lambda error: ("\0", error.end))


@dataclass(frozen=True)
class File:
    """A file, a pipe, standard input (`-`), or one member of an archive.

    Nothing is ever extracted, so no member's name or link can reach the file system.
    """

    path: Path
    member: str | None = None

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> "File":
        """The file at `path`, or the only one in the archive there."""
        if not is_archive(path := Path(path)):
            return cls(path)
        if len(names := contents(path)) != 1:
            raise UserError(f"{path} holds {len(names)} files; unpack it, and name the text file")
        return cls(path, names[0])

    def __str__(self) -> str:
        if self.member:
            return f"{self.member} in {self.path}"
        return "standard input" if str(self.path) == "-" else str(self.path)

    @property
    def name(self) -> str:
        """Without its folder and the suffix of its compression."""
        return unpacked_name(self.member or self.path.name)

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix.lower()

    def blocks(self) -> Iterator[bytes]:
        """The unpacked bytes. Those that expand too fast are held back, to be refused quickly."""
        with self._opened() as stream, _unpacking(self):
            content = xopen(stream, "rb", threads=0)
            held, size = [], 0
            while block := content.read(_BLOCK_BYTES):
                held.append(block)
                size += len(block)
                packed = stream.tell() if stream.seekable() else size
                check_expansion(self, packed, size)
                if content is stream or size <= MAX_EXPANSION * (packed - _READ_AHEAD):
                    yield from held
                    held.clear()
            yield from held

    def text(self, declared: str = "utf-8") -> Iterator[str]:
        """The characters, a block at a time. A byte-order mark overrules the declared encoding."""
        blocks, encoding = webencodings.iter_decode(self.blocks(), declared, _BAD_BYTES_TO_NUL)
        line = 1
        for block in blocks:
            line += block.partition("\0")[0].count("\n")
            if "\0" in block:
                raise UserError(
                    f"{self}, line {line}: these bytes are not {encoding.name.upper()} text; save "
                    "the file as UTF-8 text, or if it is a corpus in an archive or in Parquet, "
                    "end its name in .zip, .tgz or .parquet"
                )
            yield block

    def lines(self, warn: Warn | None = None, *, any_end: bool = False) -> Iterator[str]:
        """The lines, without their ends. Blank ones are kept.

        They end in LF or CRLF, and with `any_end` also in CR. Otherwise a CR becomes a space, and
        U+2028 and its kind stay in their line: breaking there would shift one side of a corpus.
        """
        blocks = self.text()
        if any_end:
            blocks = map(io.IncrementalNewlineDecoder(None, translate=True).decode, blocks)
        number = returns = first = 0
        for number, raw in enumerate(_split_lines(blocks), 1):
            line = raw.rstrip("\r").lstrip("\ufeff")
            if "\r" in line:
                returns, first = returns + line.count("\r"), first or number
                line = line.replace("\r", " ")
            if len(raw) > MAX_LINE_LENGTH + 2 or len(line) > MAX_LINE_LENGTH:
                if returns > number:
                    break
                raise too_long(f"{self}, line {number}")
            yield line
        if returns > number or returns == number == 1:
            raise UserError(
                f"{self} ends its lines in CR alone; save it with LF or CRLF, "
                "as `tr '\\r' '\\n'` does"
            )
        if returns and warn:
            warn(
                f"{self.name} has carriage returns inside lines, first in line {first}; "
                "they were read as spaces"
            )

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        if self.member is None and str(self.path) == "-":
            yield sys.stdin.buffer
        elif self.member is None:
            with _open(self.path) as stream:
                yield stream
        else:
            with _archive(self.path) as members:
                open_member = next(opener for name, opener in members if name == self.member)
                with open_member() as stream:
                    yield stream


def read_lines(
    path: str | os.PathLike[str], *, normalize: bool = True, warn: Warn | None = None
) -> Iterator[str]:
    """Stream the `File.lines` of a file or pipe. `normalize` composes accents (NFC)."""
    lines = File.at(path).lines(warn)
    yield from map(composed, lines) if normalize else lines


def read_whole(
    path: str | os.PathLike[str], *, normalize: bool = True, warn: Warn | None = None
) -> list[str]:
    """`read_lines` as a list, unless the file is too large to hold."""
    return held_whole(read_lines(path, normalize=normalize, warn=warn), path)


def held_whole(stream: Iterable[str], name: object) -> list[str]:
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


def composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def too_long(place: str) -> UserError:
    return UserError(
        f"{place}: longer than the limit of {MAX_LINE_LENGTH:,} characters; "
        "give one sentence or document in each line or field"
    )


def check_expansion(name: object, packed_bytes: int, unpacked_bytes: int) -> None:
    """Refuse a small file that would fill the memory or the disk."""
    if unpacked_bytes > max(FREE_BYTES, MAX_EXPANSION * packed_bytes):
        raise UserError(
            f"{name} unpacks to over {FREE_BYTES // 10**6} MB and {MAX_EXPANSION} times its size, "
            "which is the limit; if it is the right file, unpack it first"
        )


def sha256(path: Path) -> str:
    """The SHA-256 of a file's bytes, in hexadecimal."""
    return digest(hashlib.sha256(), _open(path))


def digest(state: Any, stream: Any) -> str:
    """Feed a stream to one of hashlib's states, and close it."""
    with stream:
        while block := stream.read(_BLOCK_BYTES):
            state.update(block)
    return state.hexdigest()


def unpacked_name(name: str) -> str:
    path = PurePosixPath(name)
    return path.stem if path.suffix.lower() in COMPRESSED_SUFFIXES else path.name


def is_archive(path: Path | str) -> bool:
    return str(path).lower().endswith((".tgz", ".tar.gz", ".zip"))


def member_names(archive: Path) -> list[str]:
    """The regular files in an archive. Links and devices are left out."""
    with _archive(archive) as members:
        return [name for name, _ in members]


def contents(archive: Path) -> list[str]:
    """The members that are more than a README, a licence or a system's litter."""
    return [
        name
        for name in member_names(archive)
        if not (name.startswith("__MACOSX/") or _PACKAGING.match(PurePosixPath(name).name))
    ]


def _split_lines(blocks: Iterable[str]) -> Iterator[str]:
    """A line past the limit is given up, and its start is the last that is yielded."""
    rest = ""
    for block in blocks:
        *lines, rest = (rest + block).split("\n")
        yield from lines
        if len(rest) > MAX_LINE_LENGTH + 2:
            break
    if rest:
        yield rest


def _open(path: Path) -> IO[bytes]:
    try:
        return path.open("rb")
    except (FileNotFoundError, NotADirectoryError):
        raise UserError(f"{path} does not exist; check the path") from None
    except IsADirectoryError:
        raise UserError(f"{path} is a folder; name a text file in it") from None
    except PermissionError:
        raise UserError(f"{path} may not be read; check its permissions") from None


@contextmanager
def _unpacking(name: object) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # xopen chooses among decompressors, each with errors of its own.
        reason = str(error).partition("\n")[0].rstrip(":")
        raise UserError(
            f"{name} is damaged or cut short, or is not what its suffix says ({reason:.80}); "
            "copy or download it again, or rename it"
        ) from None


@contextmanager
def _archive(path: Path) -> Iterator[Iterator[tuple[str, Callable[[], Any]]]]:
    """Each regular member's name, and a way to open it."""

    def of_zip(archive: zipfile.ZipFile) -> Iterator[tuple[str, Callable[[], Any]]]:
        for member in archive.infolist():
            check_expansion(path, member.compress_size, member.file_size)
            if not member.is_dir():
                yield member.filename, partial(archive.open, member)

    def of_tar(archive: tarfile.TarFile) -> Iterator[tuple[str, Callable[[], Any]]]:
        for member in archive:
            check_expansion(path, path.stat().st_size, member.offset_data + member.size)
            if member.isfile():
                yield member.name, partial(open_in_tar, archive, member)

    def open_in_tar(archive: tarfile.TarFile, member: tarfile.TarInfo) -> Any:
        stream: Any = archive.extractfile(member)
        stream.raw.name = member.name  # it has the archive's, whose suffix would mislead xopen
        return stream

    with _open(path) as stream, _unpacking(path):
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(stream) as zipped:
                yield of_zip(zipped)
        else:
            with tarfile.open(fileobj=stream) as tarred:
                yield of_tar(tarred)
