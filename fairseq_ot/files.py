"""Where we cache files, and how we write them so that a kill never leaves half of one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs


def cache_dir() -> Path:
    """Holds the fairseq wheels and the downloaded corpora."""
    return Path(os.environ.get("FAIRSEQ_OT_CACHE") or platformdirs.user_cache_dir("fairseq-ot"))


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path for a file or a new folder; it becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".partial-{os.getpid()}-{path.name}")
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


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
