"""How the commands that score text read it, and warn about it."""

import sys
from collections.abc import Collection, Iterable


def warn(text: str) -> None:
    print(f"fairseq-ot: warning: {text}", file=sys.stderr)


def read_texts(names: Iterable[str], sources: Collection[str] = ()) -> dict[str, list[str]]:
    """Each file's lines or marked-up segments, in one order. Of `sources`, the source side."""
    from fairseq_ot import corpora

    files = list(dict.fromkeys(names))  # a pipe can be read only once, even if it is named twice
    return dict(zip(files, corpora.read_texts(files, warn, sources), strict=True))
