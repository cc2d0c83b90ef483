"""Examples from a translation memory in TMX."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from fairseq_ot.corpora.columns import Columns
from fairseq_ot.corpora.config import Row
from fairseq_ot.corpora.text import MAX_LINE_LENGTH, open_text
from fairseq_ot.errors import UserError
from fairseq_ot.languages import standard_code

_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
# These hold the formatting codes of the document that was translated.
_CODES = ("bpt", "ept", "it", "ph", "ut")


def read_tmx(path: Path, columns: Columns) -> Iterator[Row]:
    """A row for each unit, blank on a side that it lacks. `de` also takes `de-AT` and `deu`."""
    wanted = [_spelling(code) for code in columns.requested or columns.languages]
    seen: dict[str, None] = {}
    whole = False
    for number, unit in enumerate(_units(path), 1):
        texts: dict[str, str] = {}
        for variant in unit.iterfind("{*}tuv"):
            code = _spelling(variant.get(_LANGUAGE) or variant.get("lang", ""))
            texts.setdefault(code, "".join(map(_text, variant.iterfind("{*}seg"))))
            seen[code] = None
        codes = [_closest(code, list(texts)) for code in wanted]
        if None not in codes and len(set(codes)) == len(codes):
            whole = True
        elif codes[0] == codes[-1]:
            continue
        row = tuple(texts.get(code or "?", "") for code in codes)
        if any(len(side) > MAX_LINE_LENGTH for side in row):
            raise UserError(
                f"{path}, unit {number}: longer than the limit of {MAX_LINE_LENGTH:,} characters; "
                "give one sentence or document in each unit"
            )
        yield row
    if not whole:
        found = ", ".join(list(seen)[:8]) or "none"
        raise UserError(
            f"{path} has no unit in {' and '.join(wanted)}, only {found}; "
            "correct data.source and data.target, or name its languages in data.columns"
        )


def _units(path: Path) -> Iterator[Element]:
    from defusedxml import DefusedXmlException
    from defusedxml.ElementTree import iterparse

    body = None
    try:
        with open_text(path) as text:
            for event, element in iterparse(text, ("start", "end")):
                if event == "start" and _tag(element) == "body":
                    body = element
                elif event == "end" and _tag(element) == "tu" and body is not None:
                    yield element
                    body.clear()
    except ParseError as error:
        raise UserError(
            f"{path} is not valid XML ({error}); mend it, and save it as UTF-8"
        ) from None
    except DefusedXmlException:
        raise UserError(f"{path} defines XML entities, which TMX forbids; write them out") from None


def _closest(wanted: str, codes: list[str]) -> str | None:
    if wanted in codes:
        return wanted
    language = standard_code(wanted)
    return next((code for code in codes if language and standard_code(code) == language), None)


def _text(segment: Element) -> str:
    """Without recursion, since elements may be nested to any depth."""
    parts: list[str] = []
    pending: list[Element | str] = [segment]
    while pending:
        if isinstance(item := pending.pop(), str):
            parts.append(item)
        elif _tag(item) not in _CODES:
            parts.append(item.text or "")
            for child in reversed(item):
                pending += [child.tail or "", child]
    return "".join(parts)


def _tag(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _spelling(code: str) -> str:
    return code.strip().lower().replace("_", "-")
