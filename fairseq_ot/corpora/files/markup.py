"""The sentences of a file with one language: plain lines, or the markup of WMT and IWSLT.

That is not well-formed XML (WMT's SGML leaves & and < bare, and `train.tags` has no root), so it
is read with patterns.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from fairseq_ot.corpora.files.columns import Row
from fairseq_ot.corpora.files.text import MAX_LINE_LENGTH, File, Warn, held_whole, too_long
from fairseq_ot.errors import UserError
from fairseq_ot.languages import language_code

WEB_PAGE = r"(?i)\s*<(!doctype html|html[^>]*>\s*(<head|<body|$))"
"""The start of what a server sends in place of a file. One sentence may begin with <html>."""

_DOCUMENT = re.compile(
    r"\s*<((\?xml|!doctype|mteval|srcset|refset|tstset|dataset|seg|tmx|xliff|resources)[\s>]"
    r"|doc\s+(doc|sys)id=|!--)",
    re.IGNORECASE,
)
# Formats whose lines are no sentences, by what their first lines hold.
_NOT_LINES = {
    "a gettext catalogue": re.compile(r'(?m)^msgid +".*\n(".*\n|msgid_plural.*\n)*msgstr'),
    # At the start, since a corpus that was made from subtitles keeps a stray time now and then.
    "a file of subtitles": re.compile(
        r"\A\s*(WEBVTT\b|\[Script Info\]\n|(\d+ *\n)?(\d+:)?\d\d:\d\d[,.]\d{3}( --> |,\d+:))"
    ),
    "a JSON document": re.compile(r'\A\s*(\[\s*\{|\[|\{) *\n\s*["{\[]'),
    "an M2 file of corrections": re.compile(r"(?m)^S .*\nA -?\d+ -?\d+\|{3}"),
    "an RTF document": re.compile(r"\A\{\\rtf"),
    "a translation memory": re.compile(r"(?s)\A\s*<.*<tuv\s"),
}
_HEAD_LINES = 200
_TALKS = re.compile(r"\s*(<doc docid=[^>]*genre=\"lectures\"[^>]*>\s*|<url>.*</url>\s*)")
_TOKEN = re.compile(
    r"<!--.*?(?P<closed>-->|\Z)|<!\[CDATA\[(?P<cdata>.*?)(?:\]\]>|\Z)"
    r"|<(?P<tag>/?(?:seg|doc|srcset|refset|tstset|src|ref|hyp))"
    r"(?![\w:.-])(?P<attributes>[^<>]*)>",
    re.IGNORECASE | re.DOTALL,
)
_ATTRIBUTE = re.compile(r"""\b(\w+)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s"'/]+))""")
# The attributes that tell one text of a document from another.
_VERSIONS = ("lang", "sysid", "refid", "system", "translator")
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


@dataclass
class Side:
    """A file's sentences. `ids` has each one's document and segment, if the markup names them."""

    file: File
    sentences: Iterable[str]
    ids: list[tuple[str, str, int]] | None = None


class _Segment(NamedTuple):
    text: str
    document: str
    id: str
    # `src`, `ref` or `hyp` in WMT's XML since 2021, which holds them all in one file.
    role: str
    version: tuple[str, ...]


def read_side(file: File, is_source: bool, warn: Warn | None, language: str = "") -> Side:
    """A user's file, whose first line of text shows whether it is markup: a pipe has no suffix."""
    head = list(islice(lines := file.lines(warn), _HEAD_LINES))
    first, lines = next(filter(str.strip, head), ""), chain(head, lines)
    for kind, pattern in _NOT_LINES.items():
        if pattern.search("\n".join(head)):
            raise not_lines(file, kind)
    if re.match(WEB_PAGE, first):
        raise UserError(f"{file} is a web page; download the file itself, from its link there")
    if _TALKS.fullmatch(first):
        return Side(file, map(_decode_entities, _talk_lines(lines)))
    if not _DOCUMENT.match(first) and file.suffix not in (".sgm", ".sgml"):
        return Side(file, lines)
    segments = _one_text(list(_segments(lines, file)), file, is_source, language)
    counts: Counter[tuple[str, str]] = Counter()
    ids = []
    for segment in segments:
        counts[segment.document, segment.id] += 1
        ids.append((segment.document, segment.id, counts[segment.document, segment.id]))
    texts = [_decode_entities(segment.text) for segment in segments]
    return Side(
        file, texts, ids if any(segment.document or segment.id for segment in segments) else None
    )


def not_lines(file: File, kind: str) -> UserError:
    return UserError(f"{file} is {kind}; export the text alone, with one sentence on each line")


def read_released(file: File) -> Iterator[str]:
    """The sentences of a named corpus's file, whose name tells its format. Escapes stay."""
    if file.suffix in (".xml", ".sgm"):
        return (segment.text for segment in _segments(file.lines(), file))
    return _talk_lines(file.lines()) if file.name.startswith("train.tags.") else file.lines()


def in_step(sides: Sequence[Side]) -> list[Iterable[str]]:
    """The sentences of files that belong together, with marked-up ones in the first one's order."""
    first = next((side for side in sides if side.ids), None)
    result = []
    for side in sides:
        result.append(side.sentences)
        if not (first and first.ids and side.ids) or side.ids == first.ids:
            continue
        texts = dict(zip(side.ids, side.sentences, strict=True))
        if texts.keys().isdisjoint(first.ids):  # each has names of its own
            continue
        if odd := texts.keys() ^ first.ids:
            raise UserError(
                "only one of {} and {} has segment {!r:.20} of document {!r:.60}; give both the "
                "same segments".format(first.file, side.file, *min(odd)[1::-1])
            )
        if not all(each.ids for each in sides):
            raise UserError(
                f"{first.file} and {side.file} order their segments differently, so plain lines "
                "may follow either; put the two in one order"
            )
        result[-1] = [texts[key] for key in first.ids]
    return result


def zip_sides(sides: Sequence[Iterator[str]], names: Sequence[object]) -> Iterator[Row]:
    """Pair line n of each side. One side may outlast the other by blank lines only."""
    for paired, row in enumerate(zip_longest(*sides)):
        if None not in row:
            yield row
            continue
        longer = 1 - row.index(None)
        surplus, has_text = 1, bool(row[longer].strip())
        for line in sides[longer]:
            surplus, has_text = surplus + 1, has_text or bool(line.strip())
        if has_text:
            counts = [paired + surplus * (side == longer) for side in range(2)]
            raise UserError(
                f"{names[0]} has {counts[0]} lines but {names[1]} has {counts[1]}; "
                "line n of one must belong with line n of the other"
            )
        return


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


def _segments(lines: Iterable[str], file: File) -> Iterator[_Segment]:
    """Each <seg>, however the elements are laid over the lines."""
    markup = "\n".join(held_whole(lines, file))
    # The attributes of the elements that are open, by their tags.
    around: dict[str, dict[str, str]] = {}
    parts: list[str] = []
    start = end = -1

    def place(offset: int) -> str:
        return f"{file}, line {markup.count(chr(10), 0, offset) + 1}"

    for token in _TOKEN.finditer(markup):
        parts.append(markup[end : token.start()])
        end, tag = token.end(), (token["tag"] or "").lower()
        if token["closed"] == "":
            raise UserError(f"{place(token.start())}: this comment never ends; add its -->")
        if tag in ("seg", "/seg") and (tag == "seg") == ("seg" in around):
            break
        if not tag or ("seg" in around and tag != "/seg"):
            parts.append(token[0] if tag else escape(token["cdata"] or ""))
            continue
        if not tag.startswith("/"):
            found = _ATTRIBUTE.findall(token["attributes"])
            around[tag] = {name.lower(): "".join(value) for name, *value in found}
            parts, start = [], token.start()
        if tag.startswith("/") or token[0].endswith("/>"):
            if "seg" in around:
                if len(text := "".join(parts).replace("\n", " ").strip()) > MAX_LINE_LENGTH:
                    raise too_long(place(start))
                yield _segment(text, around)
            around.pop(tag.lstrip("/"), None)
    else:
        if "seg" not in around:
            return
    offset = start if "seg" in around else end
    raise UserError(f"{place(offset)}: <seg> and </seg> do not pair up; mend the tags")


def _segment(text: str, around: dict[str, dict[str, str]]) -> _Segment:
    document = around.get("doc", {})
    role = next((role for role in ("src", "ref", "hyp") if role in around), "")
    said = {name: value for each in around.values() for name, value in each.items()}
    version = tuple(said.get(name, "") for name in _VERSIONS)
    name = document.get("docid") or document.get("id", "")
    return _Segment(text, name, around["seg"].get("id", ""), role, version)


def _one_text(found: list[_Segment], file: File, is_source: bool, language: str) -> list[_Segment]:
    """The source or the translation, which must be the only one."""
    if not found:
        raise UserError(
            f"{file} holds markup without <seg> elements; export it as text, one sentence a line"
        )
    segments = [each for each in found if each.role in ("", "src")] if is_source else []
    segments = segments or [each for each in found if each.role != "src"]
    if not segments:
        raise UserError(f"{file} holds only sources; give a file with <ref> or <hyp> elements")
    versions: dict[tuple[str, str], tuple[str, ...]] = {}
    for segment in segments:
        version = (segment.role, *segment.version)
        if versions.setdefault((segment.document, segment.id), version) != version:
            raise UserError(
                f"{file} holds several references or systems for document "
                f"{segment.document!r:.60}; give each in a file of its own"
            )
    wanted, given = language_code(language), language_code(segments[0].version[0])
    if segments[0].role and wanted and given and wanted != given:
        raise UserError(
            f"the <{segments[0].role}> text of {file} is in {given}, not {wanted}; "
            "correct data.source and data.target, or give the file for that direction"
        )
    return segments


def _talk_lines(lines: Iterable[str]) -> Iterator[str]:
    """Titles and descriptions are translated, so their text is kept."""
    return (_PROSE_TAGS.sub("", line) for line in lines if not _METADATA.match(line))
