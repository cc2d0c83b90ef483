"""Summaries of several sentences, written on one line with a mark between the sentences."""

import re
from collections.abc import Iterable

# Pegasus writes <n>, BertSum <q>, and OpenNMT <t> … </t>. A tokenizer may have spaced them out.
_MARK = re.compile(r"< ?(?:n|q|(?:/ ?)?t) ?>")


def has_sentence_marks(lines: Iterable[str]) -> bool:
    return any(map(_MARK.search, lines))


def sentence_per_line(summary: str) -> str:
    """The form that rouge-score takes."""
    return "\n".join(filter(str.strip, _MARK.split(summary)))
