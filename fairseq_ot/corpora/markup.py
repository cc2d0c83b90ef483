"""The markup of IWSLT and WMT releases.

Neither is well-formed XML (WMT's SGML leaves & and < bare, and `train.tags` has no root), but both
keep one element to a line, so they are read line by line.
"""

import re
from collections.abc import Iterable, Iterator

_SEGMENT = re.compile(r"\s*<seg\b[^>]*>(.*)</seg>\s*", re.IGNORECASE)
_METADATA = re.compile(r"\s*</?(doc|url|talkid|keywords|speaker|reviewer|translator)\b")
_PROSE_TAGS = re.compile(r"</?(title|description)>")
# XML's five entities, and the three more that the Moses tokenizer writes.
_ENTITIES = {
    "&amp;": "&",
    "&lt;": "<",
    "&gt;": ">",
    "&quot;": '"',
    "&apos;": "'",
    "&#91;": "[",
    "&#93;": "]",
    "&#124;": "|",
}
_ENTITY = re.compile("|".join(_ENTITIES))


def strip_markup(lines: Iterator[str], file_name: str) -> Iterator[str]:
    """The sentences of a release's file, whose name tells its format."""
    if re.search(r"\.(xml|sgm)(\.|$)", file_name):
        return _segments(lines)
    if file_name.startswith("train.tags."):
        return _talk_lines(lines)
    return lines


def unescape(text: str) -> str:
    """Undo XML and Moses escapes, once. `html.unescape` would also turn "R&reg" into "R®"."""
    return _ENTITY.sub(lambda match: _ENTITIES[match[0]], text) if "&" in text else text


def _segments(lines: Iterable[str]) -> Iterator[str]:
    return (match[1].strip() for line in lines if (match := _SEGMENT.fullmatch(line)))


def _talk_lines(lines: Iterable[str]) -> Iterator[str]:
    """Titles and descriptions are translated, so their text is kept."""
    return (_PROSE_TAGS.sub("", line) for line in lines if not _METADATA.match(line))
