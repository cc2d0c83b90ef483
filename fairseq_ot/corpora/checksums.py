"""Digests of files, read in blocks."""

import gzip
import hashlib
import zlib
from pathlib import Path
from typing import Any


def sha256(path: Path) -> str:
    """The SHA-256 of a file's bytes, in hexadecimal."""
    return _digest(hashlib.sha256(), path.open("rb"))


def matches(path: Path, checksum: str) -> bool:
    """Check ALGORITHM:DIGEST. Publishers give md5, sha256 or git (`git hash-object`) digests;
    gunzip-sha256 is that of a gzip file's content."""
    algorithm, _, expected = checksum.partition(":")
    if algorithm == "gunzip-sha256":
        try:
            return _digest(hashlib.sha256(), gzip.open(path)) == expected
        except (EOFError, gzip.BadGzipFile, zlib.error):
            return False
    state: Any
    if algorithm == "git":
        state = hashlib.sha1(b"blob %d\0" % path.stat().st_size, usedforsecurity=False)
    else:
        state = hashlib.new(algorithm, usedforsecurity=False)
    return _digest(state, path.open("rb")) == expected


def _digest(state: Any, stream: Any) -> str:
    with stream:
        while block := stream.read(1 << 16):
            state.update(block)
    return state.hexdigest()
