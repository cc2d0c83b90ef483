"""Summaries of several sentences, written on one line with a mark between the sentences."""

import re
from collections.abc import Sequence

# Pegasus writes <n>, BertSum <q>, and OpenNMT <t> … </t>. A tokenizer may have spaced them out.
_MARK = re.compile(r"< ?(?:n|q|(?:/ ?)?t) ?>")


def has_sentence_marks(lines: Sequence[str]) -> bool:
    is_html = any("</q>" in line for line in lines)
    return not is_html and any(map(_MARK.search, lines))


def without_sentence_marks(lines: Sequence[str]) -> Sequence[str]:
    if not has_sentence_marks(lines):
        return lines
    return [" ".join(_MARK.sub(" ", line).split()) for line in lines]


def sentence_per_line(summary: str) -> str:
    """The form that rouge-score takes."""
    return "\n".join(filter(str.strip, _MARK.split(summary)))
