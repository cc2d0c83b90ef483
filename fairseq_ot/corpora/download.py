"""Fetching a named corpus into the user's cache."""

import time
from collections.abc import Callable
from pathlib import Path

from fairseq_ot.corpora.archives import is_archive, member_names
from fairseq_ot.corpora.catalog import Corpus, Part, Remote
from fairseq_ot.corpora.checksums import matches
from fairseq_ot.errors import UserError
from fairseq_ot.files import atomic_path, cache_dir

_PAUSES = (0, 2, 10)
"""Seconds to wait before each attempt at one URL."""
_TIMEOUT = 60


class _Failed(Exception):
    """One URL did not give the file; the message says why."""


def download_corpus(corpus: Corpus, progress: Callable[[str], None]) -> Path:
    """Fetch whatever the cache lacks, and return the folder that holds the corpus."""
    folder = cache_dir() / "corpora" / corpus.family
    for parts in corpus.splits.values():
        for part in parts:
            _download_part(part, folder, progress)
    return folder


def describe(mirror: tuple[Remote, ...]) -> str:
    """Tell a user which files to get, and from where."""
    return " and ".join(f"{remote.name} from {remote.url}" for remote in mirror)


def _download_part(part: Part, folder: Path, progress: Callable[[str], None]) -> None:
    if any(all((folder / remote.name).exists() for remote in mirror) for mirror in part.mirrors):
        return
    failures = []
    for mirror in part.mirrors:
        try:
            for remote in mirror:
                if not (folder / remote.name).exists():
                    progress(f"downloading {remote.name}")
                    _download_with_retries(remote, folder / remote.name)
            return
        except _Failed as failure:
            failures.append(str(failure))
    raise UserError(
        f"download failed ({'; '.join(failures)}); get {describe(part.mirrors[0])} by other means "
        f"and put it in {folder}, or in a folder that you give as --data-dir"
    )


def _download_with_retries(remote: Remote, path: Path) -> None:
    reason = ""
    for pause in _PAUSES:
        time.sleep(pause)
        try:
            with atomic_path(path) as scratch:
                _fetch(remote.url, scratch)
                _verify(remote, scratch)
            return
        except _Failed as failure:
            reason = str(failure)
    raise _Failed(f"{remote.url}: {reason}")


def _fetch(url: str, path: Path) -> None:
    import pooch
    import requests

    try:
        pooch.HTTPDownloader(timeout=_TIMEOUT, chunk_size=1 << 20)(url, str(path), None)
    except requests.RequestException as error:
        answer = error.response
        reason = type(error).__name__ if answer is None else f"HTTP {answer.status_code}"
        raise _Failed(reason) from None


def _verify(remote: Remote, path: Path) -> None:
    """Without a trusted checksum, at least tell an archive from an error page or half a file."""
    size = f"{path.stat().st_size:,} bytes"
    if remote.checksum and remote.confirmed:
        if not matches(path, remote.checksum):
            raise _Failed(f"{size} with the wrong checksum")
    elif is_archive(remote.name):
        try:
            member_names(path)
        except UserError:
            raise _Failed(f"{size} that are not a whole archive") from None
