"""A user's own fairseq dictionaries, and what a vocabulary tells about the text it came from."""

import dataclasses
import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from fairseq_ot.corpora.config import DataConfig
from fairseq_ot.corpora.files.text import read_whole
from fairseq_ot.corpora.sources.catalog import Conventions
from fairseq_ot.corpora.tokens.codec import SENTENCE_MARK
from fairseq_ot.errors import UserError
from fairseq_ot.files import write_text

DICTIONARY_FILES = ("dict.src.txt", "dict.tgt.txt")
SPECIAL_SYMBOLS = ("<s>", "<pad>", "</s>", "<unk>")
"""What fairseq puts before the entries of every dictionary."""

_ENTRY = re.compile(r"(.*) -?\d+( #fairseq:overwrite)?")
# A vocabulary of whole words may hold a few marks too.
_MARKED_SHARE = 0.02
_UNKNOWN_SHARE_TO_WARN = 0.02
_UNKNOWN_SHARE_TO_REFUSE = 0.5


def read_dictionary(path: Path) -> list[str]:
    """The tokens of a fairseq dictionary, in order, less the special symbols."""
    return [token for token, _ in _entries(path)]


def copy_dictionaries(paths: Sequence[Path], folder: Path) -> list[set[str]]:
    """Store each side's dictionary as fairseq can read it, and return its tokens."""
    tokens = []
    for path, name in zip(paths, DICTIONARY_FILES[-len(paths) :], strict=True):
        entries = _entries(path)
        write_text(folder / name, "".join(f"{line}\n" for _, line in entries))
        tokens.append({token for token, _ in entries})
    return tokens


def conventions_of(tokens: Collection[str], config: DataConfig, base: Conventions) -> Conventions:
    """Tokenize as the vocabulary's makers did. Refuse marks of other subwords than the recipe's."""
    least = _MARKED_SHARE * len(tokens)
    marked = {
        "sentencepiece": sum(token.startswith("▁") for token in tokens),
        "bpe": sum(token.endswith("@@") for token in tokens),
    }
    found = next((scheme for scheme, count in marked.items() if count > least), None)
    if config.subwords == "sentencepiece" and not marked["sentencepiece"]:
        found = found or "none"
    if found not in (None, config.subwords):
        kind = "whole words" if found == "none" else f"{found} pieces"
        raise UserError(
            f"data.subwords is {config.subwords}, but the vocabulary holds {kind}; "
            f"set data.subwords: {found}"
        )
    if config.sentence_marks and not any(token.lstrip("▁") == SENTENCE_MARK for token in tokens):
        base = dataclasses.replace(base, spells_marks=True)
    if config.tokenizer != "moses":
        return base
    return dataclasses.replace(
        base,
        aggressive=any("@-@" in token for token in tokens),
        escaped=any("&apos;" in token or "&quot;" in token for token in tokens),
    )


class Coverage:
    """How much of the training text the given dictionaries know."""

    def __init__(self, known: Sequence[set[str]]) -> None:
        self._known = known
        self._all: Counter[int] = Counter()
        self._unknown: Counter[int] = Counter()

    def see(self, pieces: Sequence[list[str]]) -> None:
        for side, known in enumerate(self._known):
            self._all[side] += len(pieces[side])
            self._unknown[side] += sum(piece not in known for piece in pieces[side])

    def warnings(self) -> list[str]:
        """Raises UserError if the model would see mostly <unk>."""
        warnings = []
        for side, name in enumerate(("source", "target")[2 - len(self._known) :]):
            share = self._unknown[side] / max(1, self._all[side])
            fact = f"{share:.0%} of the {name} tokens in training are not in the dictionary"
            if share > _UNKNOWN_SHARE_TO_REFUSE:
                raise UserError(
                    f"{fact}; give the data.subword_model, data.tokenizer and data.lowercase that "
                    "it was made with, and the source's dictionary first"
                )
            if share > _UNKNOWN_SHARE_TO_WARN:
                warnings.append(f"{fact}, and are read as <unk>")
        return warnings


def _entries(path: Path) -> list[tuple[str, str]]:
    """Each token with its line. Accents stay as they are, since two forms may be two entries."""
    entries, seen = [], set(SPECIAL_SYMBOLS)
    for number, line in enumerate(read_whole(path, normalize=False), 1):
        if not (line := line.rstrip()):
            continue
        if not (match := _ENTRY.fullmatch(line)):
            raise UserError(
                f"{path}, line {number}: not a token, a space and a count; "
                "give a dictionary as fairseq-preprocess writes it, such as dict.en.txt"
            )
        if match[1] in seen and not match[2]:
            raise UserError(
                f"{path}, line {number}: {match[1]!r:.40} is listed already, or is one of the "
                "symbols that fairseq adds; remove the line"
            )
        seen.add(match[1])
        entries.append((match[1], line))
    if not entries:
        raise UserError(f"{path} is empty; give a dictionary as fairseq-preprocess writes it")
    return entries
