"""One reading of the many ways to name a language."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from langcodes import Language

_CODE = re.compile(r"([A-Za-z]{2,3})(?:[-_]\w+)*")
# Usual names for a side of a corpus. Most are also the codes of languages with few speakers.
_SIDES = ("src", "tgt", "trg", "inp", "out", "doc", "txt", "sum", "abs", "ans", "ref", "hyp")
_LONGEST_LABEL = 40


def standard_code(code: str) -> str | None:
    """`en` for `eng`, `en-GB`, `en_XX` and `eng_Latn`. None if `code` lacks the form of a code.

    A variety counts as its macrolanguage, and every language that is written as Chinese as `zh`.
    """
    if not (match := _CODE.fullmatch(code)):
        return None
    language = _language(match[1].lower())
    if language.maximize().script in ("Hans", "Hant"):
        return "zh"
    return language.language or match[1].lower()


def language_code(side: str) -> str | None:
    """`standard_code` for the name of a corpus's side, which may be `title` or `tgt` instead."""
    return None if side.lower() in _SIDES else standard_code(side)


def is_language(side: str) -> bool:
    """Whether the name of a corpus's side is a code that some language has."""
    return (code := language_code(side)) is not None and _language(code).is_valid()


def usual_code(side: str) -> str | None:
    """`language_code`, unless the name has an unusual script for its language, as `hi-Latn` has."""
    code, tag = language_code(side), _tag(side)
    if (
        code
        and tag
        and code != "zh"
        and tag.script not in (None, _language(code).maximize().script)
    ):
        return None
    return code


def language_name(code: str) -> str:
    return _language(code).display_name()


def varieties(wanted: str, codes: Sequence[str]) -> list[int]:
    """The positions of the codes that best stand for `wanted`. More than one is a tie.

    `pt` takes `por`, or else `pt-BR` and `pt-PT`. `pt-BR` never takes `pt-PT`, and `zh-TW` takes
    `zh-Hant-TW` but not `zh`, which is written in another script.
    """
    spellings = [code.lower().replace("_", "-") for code in (wanted, *codes)]
    if exact := [at for at, spelling in enumerate(spellings[1:]) if spelling == spellings[0]]:
        return exact
    ranks = [_distance(wanted, code) for code in codes]
    best = min((rank for rank in ranks if rank is not None), default=-1)
    return [position for position, rank in enumerate(ranks) if rank == best]


def code_in(label: str, among: Sequence[str]) -> str:
    """The code in a column's name, such as `de-DE`, `German` or `text_de`, or else "".

    Only the languages of the codes `among` are looked for.
    """
    words = re.findall(r"[^\W_]+", label)
    if len(label) > _LONGEST_LABEL or len(words) > 3:
        return ""
    # Among other words, `en` and `de` are more often words than codes.
    codes = [label, *(re.findall(r"\((.+)\)", label) if " " in label else words)]
    names = [label, *words] if len(words) == 2 else [label]
    ours = {tag.language for tag in map(_tag, among) if tag}
    found = chain(codes, map(_code_of_name, names))
    return next((code for code in found if (tag := _tag(code)) and tag.language in ours), "")


@lru_cache(maxsize=1000)
def _distance(wanted: str, code: str) -> int | None:
    asked, given = _tag(wanted), _tag(code)
    if not asked or not given or asked.language != given.language:
        return None
    # mBART writes XX for no region.
    regions = {asked.territory, given.territory} - {None, "XX"}
    is_specific = asked.script or asked.territory
    if len(regions) > 1 or (is_specific and asked.maximize().script != given.maximize().script):
        return None
    return 1 if asked.territory == given.territory and (is_specific or not given.script) else 2


def _tag(code: str) -> "Language | None":
    if code.lower() in _SIDES or not (match := _CODE.fullmatch(code)):
        return None
    try:
        return _language(code)
    except ValueError:
        return _language(match[1])


def _language(code: str) -> "Language":
    from langcodes import Language  # its tables take megabytes, and most corpora need none

    return Language.get(code).prefer_macrolanguage()


def _code_of_name(name: str) -> str:
    import langcodes

    try:
        return str(langcodes.find(name))
    except LookupError:
        return ""
