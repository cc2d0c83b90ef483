"""How the commands that score text read it, and warn about it."""

import sys
from collections.abc import Iterable


def warn(text: str) -> None:
    print(f"fairseq-ot: warning: {text}", file=sys.stderr)


def read_texts(names: Iterable[str]) -> dict[str, list[str]]:
    """Each file's lines or SGML segments."""
    from fairseq_ot.corpora.markup import own_sentences
    from fairseq_ot.corpora.text import read_whole

    return {
        name: list(own_sentences(iter(read_whole(name, normalize=False, warn=warn)), name))
        for name in dict.fromkeys(names)  # a pipe can be read only once, even if it is named twice
    }
