"""The markup of IWSLT and WMT releases.

Neither is well-formed XML (WMT's SGML leaves & and < bare, and `train.tags` has no root), so
they are read with patterns.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from fairseq_ot.corpora.text import MAX_LINE_LENGTH
from fairseq_ot.errors import UserError

_SEGMENT_TAG = re.compile(r"(<seg\b[^<>]*>|</seg\s*>)", re.IGNORECASE)
_DOCUMENT = re.compile(r"\s*<(\?xml|!doctype|mteval|srcset|refset|tstset|seg)[\s>]", re.IGNORECASE)
_TALKS = re.compile(r"\s*(<doc docid=[^>]*genre=\"lectures\"[^>]*>\s*|<url>.*</url>\s*)")
_CHARACTER = re.compile(r"&#(\d{1,7});|&#x([0-9a-fA-F]{1,6});|&[a-z]+;")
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
_ESCAPES = str.maketrans({character: entity for entity, character in _ENTITIES.items()})


def strip_markup(lines: Iterator[str], file_name: str) -> Iterator[str]:
    """The sentences of a release's file, whose name tells its format."""
    if re.search(r"\.(xml|sgm)(\.|$)", file_name):
        return _segments(lines, file_name)
    if file_name.startswith("train.tags."):
        return _talk_lines(lines)
    return lines


def own_sentences(lines: Iterator[str], name: str) -> Iterator[str]:
    """The sentences of a user's file, whose first line of text tells its format."""
    head = []
    for line in lines:
        head.append(line)
        if line.strip() or len(head) == 100:
            break
    first, lines = head[-1] if head else "", chain(head, lines)
    if _TALKS.fullmatch(first):
        yield from map(_decode_entities, _talk_lines(lines))
    elif _DOCUMENT.match(first) or re.match(r"\s*<doc\s+(docid|sysid)=", first, re.IGNORECASE):
        yield from map(_decode_entities, _segments(lines, name))
    else:
        yield from lines


def escape(text: str) -> str:
    """Write the escapes of the Moses tokenizer."""
    return text.translate(_ESCAPES)


def unescape(text: str) -> str:
    """Undo XML and Moses escapes, once. `html.unescape` would also turn "R&reg" into "R®"."""
    return _ENTITY.sub(lambda match: _ENTITIES[match[0]], text) if "&" in text else text


def _decode_entities(text: str) -> str:
    def decode(match: re.Match[str]) -> str:
        code = int(match[1]) if match[1] else int(match[2] or "0", 16)
        is_character = 0 < code < 0xD800 or 0xDFFF < code <= 0x10FFFF
        return chr(code) if is_character else _ENTITIES.get(match[0], match[0])

    return _CHARACTER.sub(decode, text)


def _segments(lines: Iterable[str], name: str) -> Iterator[str]:
    """The text of each <seg>, however the elements are laid over the lines."""
    text: str | None = None
    start = 0
    for number, line in enumerate(lines, 1):
        for index, part in enumerate(_SEGMENT_TAG.split(line + " ")):
            if index % 2 == 0:
                text = None if text is None else text + part
            elif part.startswith("</") == (text is None):
                raise _unbalanced(name, number if text is None else start)
            elif text is not None or part.endswith("/>"):
                yield (text or "").strip()
                text, start = None, number
            else:
                text, start = "", number
        if text and len(text) > MAX_LINE_LENGTH:
            break
    if text is not None:
        raise _unbalanced(name, start)
    if not start:
        raise UserError(
            f"{name} holds markup without <seg> elements; export it as text, one sentence a line"
        )


def _unbalanced(name: str, line: int) -> UserError:
    return UserError(f"{name}, line {line}: <seg> and </seg> do not pair up; mend the tags")


def _talk_lines(lines: Iterable[str]) -> Iterator[str]:
    """Titles and descriptions are translated, so their text is kept."""
    return (_PROSE_TAGS.sub("", line) for line in lines if not _METADATA.match(line))
