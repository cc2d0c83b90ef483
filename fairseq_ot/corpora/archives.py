"""Reading text straight out of tar and zip archives.

Nothing is ever extracted, so no member's name or link can reach the file system, and a folder of
archives may be read-only.
"""

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fairseq_ot.corpora.streams import check_expansion, is_web_page
from fairseq_ot.corpora.text import Warn, decode_lines
from fairseq_ot.errors import UserError


def is_archive(name: str) -> bool:
    """Whether a release's file holds other files."""
    return name.endswith((".tgz", ".tar.gz", ".zip"))


def member_names(archive: Path) -> list[str]:
    """The regular files in an archive. Links and devices are left out."""
    with _opened(archive) as opened:
        if isinstance(opened, zipfile.ZipFile):
            return [member.filename for member in opened.infolist() if not member.is_dir()]
        return [member.name for member in _files(opened, archive)]


def read_member(
    archive: Path, name: str, *, normalize: bool = True, warn: Warn | None = None
) -> Iterator[str]:
    """Stream the lines of one of `member_names`."""
    with _opened(archive) as opened:
        stream: Any
        if isinstance(opened, zipfile.ZipFile):
            member = opened.getinfo(name)
            check_expansion(f"{name} in {archive}", member.compress_size, member.file_size)
            stream = opened.open(name)
        else:
            stream = opened.extractfile(next(m for m in _files(opened, archive) if m.name == name))
        with stream:
            yield from decode_lines(stream, f"{name} in {archive}", normalize=normalize, warn=warn)


def _files(opened: tarfile.TarFile, archive: Path) -> Iterator[tarfile.TarInfo]:
    for member in opened:
        check_expansion(str(archive), archive.stat().st_size, member.offset_data + member.size)
        if member.isfile():
            yield member


@contextmanager
def _opened(archive: Path) -> Iterator[tarfile.TarFile | zipfile.ZipFile]:
    try:
        with (
            zipfile.ZipFile(archive) if archive.suffix == ".zip" else tarfile.open(archive) as file
        ):
            yield file
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, OSError, zlib.error, lzma.LZMAError):
        if is_web_page(archive):
            raise UserError(
                f"{archive} is a web page, not an archive; download it again, in a browser"
            ) from None
        raise UserError(
            f"{archive} ({archive.stat().st_size:,} bytes) is cut short, damaged or not an "
            "archive; download it again"
        ) from None
