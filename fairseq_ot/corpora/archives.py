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

from fairseq_ot.corpora.text import decode_lines
from fairseq_ot.errors import UserError


def is_archive(name: str) -> bool:
    """Whether a release's file holds other files."""
    return name.endswith((".tgz", ".tar.gz", ".zip"))


def member_names(archive: Path) -> list[str]:
    """The regular files in an archive. Links and devices are left out."""
    with _opened(archive) as opened:
        if isinstance(opened, zipfile.ZipFile):
            return [member.filename for member in opened.infolist() if not member.is_dir()]
        return [member.name for member in opened if member.isfile()]


def read_member(archive: Path, name: str) -> Iterator[str]:
    """Stream the lines of one of `member_names`."""
    with _opened(archive) as opened:
        stream: Any
        if isinstance(opened, zipfile.ZipFile):
            stream = opened.open(name)
        else:
            stream = opened.extractfile(next(m for m in opened if m.name == name and m.isfile()))
        with stream:
            yield from decode_lines(stream, f"{name} in {archive}")


@contextmanager
def _opened(archive: Path) -> Iterator[tarfile.TarFile | zipfile.ZipFile]:
    try:
        with (
            zipfile.ZipFile(archive) if archive.suffix == ".zip" else tarfile.open(archive) as file
        ):
            yield file
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, OSError, zlib.error, lzma.LZMAError):
        raise UserError(
            f"{archive} ({archive.stat().st_size:,} bytes) is cut short, damaged or not an "
            "archive; download it again"
        ) from None
