"""Whether a way of cutting text into words suits the script that the text is written in."""

from collections.abc import Sequence
from typing import NamedTuple

import regex

from fairseq_ot.evaluation.options import ScoreOptions

_SAMPLE_LINES = 2000
_SAMPLE_LINE_LENGTH = 1000
# One such letter says as much as several Latin ones, so names and loans must not outvote them.
_SHARE_OF_LETTERS = 0.2


class _Script(NamedTuple):
    """A script that BLEU's usual tokenizers do not suit."""

    name: str
    # Letters that tell the script from those after it, and all of its letters.
    sign: str
    letters: str
    tokenizer: str
    cure: str
    # Text whose runs of letters are longer on average has not been cut into words.
    word_length: int


_KANA, _SOUTH_EAST = r"\p{Hiragana}\p{Katakana}ー", r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LANGUAGE = "give the language {} (--language, or score.language in a recipe)"
_CHARACTERS = "choose the tokenizer char (--tokenize, or score.tokenize in a recipe)"
_SCRIPTS = (
    _Script("Korean", r"\p{Hangul}", r"\p{Hangul}\p{Han}", "ko-mecab", _LANGUAGE.format("ko"), 8),
    _Script("Japanese", _KANA, _KANA + r"\p{Han}", "ja-mecab", _LANGUAGE.format("ja"), 3),
    _Script("Chinese", r"\p{Han}", r"\p{Han}", "zh", _LANGUAGE.format("zh"), 3),
    _Script("a script without spaces", _SOUTH_EAST, _SOUTH_EAST, "char", _CHARACTERS, 8),
    _Script("Tibetan", r"\p{Tibetan}", r"\p{Tibetan}", "char", _CHARACTERS, 8),
)


def tokenizer_doubt(references: Sequence[str], options: ScoreOptions) -> str | None:
    """A warning if BLEU's tokenizer does not suit the references."""
    text, tokenizer = _sample(references), options.tokenizer
    script = _script_of(text)
    if tokenizer == "char" or (script and tokenizer == script.tokenizer):
        return None
    made_for = next((each for each in _SCRIPTS if each.tokenizer == tokenizer), None)
    if script is None:
        if made_for is None:
            return None
        return (
            f"BLEU's tokenizer {tokenizer} is for {made_for.name}, and the references are not; "
            "give the language of the references, not that of the sources"
        )
    # Korean has spaces of its own, so they do not show that anyone has tokenized it.
    if not made_for and _is_cut(text, script) and (options.tokenize or script.name != "Korean"):
        return None
    cure = script.cure
    if options.tokenize:
        cure = f"choose the tokenizer {script.tokenizer}"
    return (
        f"the references are in {script.name}, which BLEU's tokenizer {tokenizer} does not suit; "
        f"{cure}"
    )


def spacing_doubt(lines: Sequence[str]) -> str | None:
    """What to say after a text's name, if the runs between its spaces are not words."""
    text = _sample(lines)
    script = _script_of(text)
    if script is None or _is_cut(text, script):
        return None
    return f"is in {script.name}, and only spaces count as word breaks here; tokenize it first"


def _sample(lines: Sequence[str]) -> str:
    step = len(lines) // _SAMPLE_LINES + 1
    return "\n".join(line[:_SAMPLE_LINE_LENGTH] for line in lines[::step])


def _runs(text: str, letters: str) -> list[int]:
    return [len(run) for run in regex.findall(f"[{letters}]+", text)]


def _script_of(text: str) -> _Script | None:
    total = sum(_runs(text, r"\p{L}"))
    for script in _SCRIPTS:
        own = sum(_runs(text, script.letters))
        if own > _SHARE_OF_LETTERS * total and sum(_runs(text, script.sign)) > 0.1 * own:
            return script
    return None


def _is_cut(text: str, script: _Script) -> bool:
    runs = _runs(text, script.letters)
    return sum(runs) <= script.word_length * len(runs)
