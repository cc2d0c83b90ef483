"""Scripts that put no spaces between words, and the tokenizer with which BLEU must read each."""

from collections.abc import Sequence
from typing import NamedTuple

import regex

_KANA = r"\p{Hiragana}\p{Katakana}ー"
_OTHERS = (
    r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Line_Break=SA}"  # the last adds the Tai scripts
    r"\p{Yi}\p{Javanese}\p{Balinese}\p{Buginese}\p{Batak}\p{Bopomofo}"
)
UNSPACED = rf"\p{{Han}}{_KANA}{_OTHERS}"
"""The inside of a character class. Tibetan and Ethiopic are not in it: marks part their words."""

_SAMPLE_LINES = 2000
_SAMPLE_LINE_LENGTH = 1000
# One such letter says as much as several Latin ones, so names and loans must not outvote them.
_SHARE_OF_LETTERS = 0.2


class Script(NamedTuple):
    """Text whose runs between spaces average over `word_length` of its `letters` is not words."""

    name: str
    letters: str
    tokenizer: str
    word_length: int


CHINESE = Script("Chinese", r"\p{Han}", "zh", 3)
JAPANESE = Script("Japanese", _KANA + r"\p{Han}", "ja-mecab", 3)
_BY_CHARACTER = Script("a script without spaces", _OTHERS + r"\p{Tibetan}\p{Ethiopic}", "char", 8)


def script_of(lines: Sequence[str], share: float = 0.1) -> Script | None:
    """The script of more than `share` of the lines. Of two, the one whose tokenizer reads both."""
    sample = _sample(lines)
    for script in (_BY_CHARACTER, JAPANESE):
        own = [
            line
            for line in sample
            if _count(line, script.letters) > _SHARE_OF_LETTERS * _count(line, r"\p{L}")
        ]
        if len(own) > share * len(sample):
            text = "".join(own)
            lacks_kana = _count(text, _KANA) <= 0.1 * _count(text, script.letters)
            return CHINESE if script is JAPANESE and lacks_kana else script
    return None


def is_cut(lines: Sequence[str], script: Script) -> bool:
    """Whether spaces already part the words that are in this script."""
    counts = [[_count(run, script.letters) for run in line.split()] for line in _sample(lines)]
    own = [line for line in counts if any(line)]
    runs = [count for line in own for count in line if count]
    return sum(map(len, own)) >= 2 * len(own) and sum(runs) <= script.word_length * len(runs)


def uncut_script(lines: Sequence[str]) -> Script | None:
    """The text's script, if the runs between its spaces are not words."""
    script = script_of(lines)
    return script if script and not is_cut(lines, script) else None


def _sample(lines: Sequence[str]) -> list[str]:
    step = len(lines) // _SAMPLE_LINES + 1
    return [line[:_SAMPLE_LINE_LENGTH] for line in lines[::step] if line.strip()]


def _count(text: str, letters: str) -> int:
    return len(regex.findall(f"[{letters}]", text))
