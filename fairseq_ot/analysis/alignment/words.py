"""From a line of text to words, each a list of the model's tokens."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from fairseq_ot.corpora import MANIFEST, PreparedCorpus
from fairseq_ot.errors import UserError
from fairseq_ot.evaluation.pieces import piece_mark
from fairseq_ot.evaluation.scripts import uncut_script

Words = list[list[str]]
Splitter = Callable[[str], Words]

# Whether a token, after the one before it, goes on with the same word.
_Continues = Callable[[str, str], bool]
_MARKERS: dict[str, _Continues] = {
    "▁": lambda before, token: not token.startswith("▁"),
    "@@": lambda before, token: before.endswith("@@"),
    "##": lambda before, token: token.startswith("##"),
}
# A vocabulary of whole words may hold a few marks too: Gigaword writes digits as #.
_LEAST_MARKED_SHARE = 0.05


def word_splitter(data: Path, side: str, symbols: Sequence[str]) -> Splitter:
    """For the "source" or "target" of a model whose dictionaries are in `data`.

    A model from `fairseq-ot run` has its subword model beside them, and takes plain text. For any
    other, the text is cut already, and its dictionary shows which mark joins the pieces.
    """
    prepared = data.absolute().parent / "text"
    if (prepared / MANIFEST).is_file():
        encode = cache(PreparedCorpus.load(prepared).encode)
        return lambda line: [encode(word, side).split() or [word] for word in line.split()]
    counts = {mark: sum(mark in symbol for symbol in symbols) for mark in _MARKERS}
    mark = max(counts, key=counts.__getitem__)
    if counts[mark] < _LEAST_MARKED_SHARE * len(symbols):
        return lambda line: [[word] for word in line.split()]
    return lambda line: _group(line.split(), _MARKERS[mark])


def require_words(pairs: Sequence[tuple[str, str]], split: Sequence[tuple[Words, Words]]) -> None:
    """Refuse a side whose links would count something other than words."""
    for index, side in enumerate(("source", "target")):
        lines = [pair[index] for pair in pairs]
        if sum(len(pair[index]) for pair in split) < sum(len(line.split()) for line in lines):
            continue  # the pieces were joined into words
        if piece_mark(lines):
            raise UserError(
                f"the {side} has subword marks that this model does not join, so the links would "
                "count pieces; give it whole words"
            )
        if script := uncut_script(lines):
            raise UserError(
                f"the {side} is in {script.name}, and only spaces count as word breaks here; "
                "tokenize it first"
            )


def _group(tokens: list[str], continues: _Continues) -> Words:
    words: Words = []
    for token in tokens:
        if words and continues(words[-1][-1], token):
            words[-1].append(token)
        else:
            words.append([token])
    return words
