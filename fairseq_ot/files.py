"""Where files are, and how we write them so that a kill never leaves half of one."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from fairseq_ot.errors import UserError


def cache_dir() -> Path:
    """Holds the fairseq wheels and the downloaded corpora."""
    return Path(os.environ.get("FAIRSEQ_OT_CACHE") or platformdirs.user_cache_dir("fairseq-ot"))


def expand_home(name: str | Path) -> Path:
    """A path as a user writes it in a recipe, where no shell has expanded it."""
    try:
        return Path(name).expanduser()
    except RuntimeError:
        raise UserError(
            f"{name} starts at no known home folder; write ~/ for yours, or the whole path"
        ) from None


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path for a file or a new folder; it becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".partial-{os.getpid()}-{path.name}")
    remove_abandoned(path.parent, path.name)
    _remove(scratch)
    try:
        yield scratch
        scratch.replace(path)
    finally:
        _remove(scratch)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")


def remove_abandoned(folder: Path, name: str | None = None) -> None:
    """Remove the scratch paths that killed processes left in a folder, or those for one name."""
    for path in folder.glob(".partial-*"):
        match = re.fullmatch(r"\.partial-(\d{1,9})-(.+)", path.name)
        if match and name in (None, match[2]) and not _is_running(int(match[1])):
            with suppress(OSError):  # another process is removing it too, or it is another user's
                _remove(path)


def _is_running(process: int) -> bool:
    try:
        os.kill(process, 0)  # sends nothing
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
