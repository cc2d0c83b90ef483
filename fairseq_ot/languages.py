"""One reading of the many ways to name a language."""

import re

import langcodes

_CODE = re.compile(r"([A-Za-z]{2,3})(?:[-_]\w+)*")
# Usual names for a side of a corpus. Most are also the codes of languages with few speakers.
_SIDES = ("src", "tgt", "trg", "inp", "out", "doc", "txt", "sum", "abs", "ans", "ref", "hyp")


def standard_code(code: str) -> str | None:
    """`en` for `eng`, `en-GB`, `en_XX` and `eng_Latn`. None if `code` lacks the form of a code.

    A variety counts as its macrolanguage, and every language that is written as Chinese as `zh`.
    """
    if not (match := _CODE.fullmatch(code)):
        return None
    language = langcodes.Language.get(match[1].lower()).prefer_macrolanguage()
    if language.maximize().script in ("Hans", "Hant"):
        return "zh"
    return language.language or match[1].lower()


def language_code(side: str) -> str | None:
    """`standard_code` for the name of a corpus's side, which may be `title` or `tgt` instead."""
    return None if side.lower() in _SIDES else standard_code(side)
