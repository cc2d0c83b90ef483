"""Fetching a named corpus into the user's cache, through gdown, which speaks to Google Drive."""

import gzip
import hashlib
import re
import shutil
import time
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from fairseq_ot.corpora.files.markup import WEB_PAGE
from fairseq_ot.corpora.files.text import digest, is_archive, member_names
from fairseq_ot.corpora.sources.catalog import Corpus, Part, Remote
from fairseq_ot.errors import UserError
from fairseq_ot.files import cache_dir, remove_abandoned

Update = Callable[[str, float | None], None]
"""Takes a status, and the share that is done if it is known."""
Task = Callable[[str], AbstractContextManager[Update]]
"""Shows the progress of a named piece of work for the length of a block."""

_PAUSES = (0, 2, 10)
"""Seconds to wait before each attempt at one URL. They start over when an attempt gets further."""
_TIMEOUT = 60


class _Failed(Exception):
    """One URL did not give the file; the message says why."""


def corpus_cache(corpus: Corpus) -> Path:
    return cache_dir() / "corpora" / corpus.family


def missing_downloads(corpus: Corpus) -> list[Remote]:
    """The files that would be fetched if the first mirrors answer."""
    folder = corpus_cache(corpus)
    remotes = (remote for part in _missing_parts(corpus) for remote in part.mirrors[0])
    return [remote for remote in dict.fromkeys(remotes) if not (folder / remote.name).exists()]


def download_missing(corpus: Corpus, task: Task) -> Path:
    """Fetch what the cache lacks, and return its folder. Runs that share a cache take turns."""
    from filelock import FileLock

    folder = corpus_cache(corpus)
    if _missing_parts(corpus):
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder.with_name(f".{folder.name}.lock"))
        with task(f"Downloading {corpus.name} into {folder}"), lock:
            remove_abandoned(folder)
            while parts := _missing_parts(corpus):
                _download_part(parts[0], folder, task)
    return folder


def describe(mirror: tuple[Remote, ...]) -> str:
    """Tell a user which files to get, and from where."""
    return " and ".join(f"{remote.name} from {remote.url}" for remote in mirror)


def matches(path: Path, checksum: str) -> bool:
    """Check ALGORITHM:DIGEST. Publishers give md5, sha256 or git (`git hash-object`) digests;
    gunzip-sha256 is that of a gzip file's content."""
    algorithm, _, expected = checksum.partition(":")
    if algorithm == "gunzip-sha256":
        try:
            return digest(hashlib.sha256(), gzip.open(path)) == expected
        except (EOFError, gzip.BadGzipFile, zlib.error):
            return False
    if algorithm == "git":
        header = b"blob %d\0" % path.stat().st_size
        return digest(hashlib.sha1(header, usedforsecurity=False), path.open("rb")) == expected
    return digest(hashlib.new(algorithm, usedforsecurity=False), path.open("rb")) == expected


def _missing_parts(corpus: Corpus) -> list[Part]:
    folder = corpus_cache(corpus)
    return [
        part
        for parts in corpus.splits.values()
        for part in parts
        if not any(all((folder / r.name).exists() for r in mirror) for mirror in part.mirrors)
    ]


def _download_part(part: Part, folder: Path, task: Task) -> None:
    failures = []
    for mirror in (mirror for mirror in part.mirrors if not mirror[0].withdrawn):
        try:
            for remote in mirror:
                if not (folder / remote.name).exists():
                    with task(f"Downloading {remote.name}") as update:
                        _download_with_retries(remote, folder, update)
        except _Failed as failure:
            failures.append(str(failure))
        else:
            for remote in (remote for each in part.mirrors for remote in each):
                _discard(_unfinished(remote, folder))
            return
    raise UserError(
        f"download failed ({'; '.join(failures)}); run again to resume, or get "
        f"{describe(part.mirrors[0])} by other means and put it in {folder}, or in a folder that "
        "you give as --data-dir"
    )


def _download_with_retries(remote: Remote, folder: Path, update: Update) -> None:
    scratch, pauses, reason = _unfinished(remote, folder), list(_PAUSES), ""
    furthest = _size(scratch)
    while pauses:
        time.sleep(pauses.pop(0))
        try:
            scratch.mkdir(exist_ok=True)
            _fetch(remote.url, scratch / remote.name, update)
            if fault := _fault(remote, scratch / remote.name):
                _discard(scratch)
                raise _Failed(fault)
            (scratch / remote.name).replace(folder / remote.name)
            return
        except _Failed as failure:
            reason = str(failure)
        finally:
            if not _size(scratch):
                _discard(scratch)
        if _size(scratch) > furthest:
            furthest, pauses = _size(scratch), list(_PAUSES)
    raise _Failed(f"{remote.url}: {reason}")


def _fetch(url: str, path: Path, update: Update) -> None:
    """Go on from what an earlier attempt left in the folder of `path`."""
    import gdown
    import requests

    def report(done: int, total: int | None) -> None:
        whole = f" of {total / 1e6:,.0f}" if total else ""
        update(f"{done / 1e6:,.0f}{whole} MB", done / total if total else None)

    try:
        gdown.download(
            url,
            str(path),
            quiet=True,
            use_cookies=False,
            resume=True,
            progress=report,
            timeout=_TIMEOUT,
        )
    except gdown.FileURLRetrievalError:
        raise _Failed(
            "Google Drive sent a web page, not the file, as it does for a file that is withdrawn "
            "or past its daily quota"
        ) from None
    except gdown.DownloadError as error:
        if "byte range" in str(error):
            _discard(path.parent)
            raise _Failed("the server does not resume downloads") from None
        raise _Failed("the transfer broke off") from None
    except requests.RequestException as error:
        answer = error.response
        reason = type(error).__name__ if answer is None else f"HTTP {answer.status_code}"
        raise _Failed(reason) from None


def _fault(remote: Remote, path: Path) -> str | None:
    """Without a trusted checksum, at least tell an archive from half a file."""
    size = f"{path.stat().st_size:,} bytes"
    with path.open("rb") as stream:
        start = stream.read(1000).decode("utf-8-sig", errors="replace")
    if re.match(rf"{WEB_PAGE}|\s*<html", start):
        return "a web page, not the file; the address has moved, or the network wants a sign-in"
    if remote.confirmed:
        return None if matches(path, remote.checksum) else f"{size} with the wrong checksum"
    if is_archive(remote.name):
        try:
            member_names(path)
        except UserError:
            return f"{size} that are not a whole archive"
    return None


def _unfinished(remote: Remote, folder: Path) -> Path:
    """Hidden, so that the search for a corpus's files passes it by."""
    return folder / f".downloading-{remote.name}"


def _size(scratch: Path) -> int:
    return sum(path.stat().st_size for path in scratch.glob("*"))


def _discard(scratch: Path) -> None:
    shutil.rmtree(scratch, ignore_errors=True)
