"""From raw text to the model's tokens, and from those to the text that is scored."""

from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

from fairseq_ot.corpora.config import DataConfig
from fairseq_ot.corpora.files.columns import Row
from fairseq_ot.corpora.files.markup import escape, unescape
from fairseq_ot.corpora.sources.catalog import Conventions
from fairseq_ot.corpora.tokens.subwords import SCHEMES, UNKNOWN, Subwords, stored_models
from fairseq_ot.languages import language_code

SENTENCE_MARK = "<n>"
"""Stands between the sentences of a summary, as in Pegasus. ROUGE-Lsum splits there."""

_BETWEEN_SENTENCES = f" {SENTENCE_MARK} "
# fairseq would read these words as its own symbols.
_RESERVED = frozenset(("<s>", "</s>", "<pad>"))
# fairseq's models take 1,024 positions by default, and refuse a longer valid or test line.
_MODEL_POSITIONS = 1022


class Codec:
    """raw → `words` → `pieces`, and pieces → `decode`, which is comparable with `readable(raw)`.

    `side` indexes a `Row`, so -1 is always the target. Raw text has single spaces only.
    """

    def __init__(self, config: DataConfig, conventions: Conventions, folder: Path) -> None:
        self.config = config
        self.conventions = conventions
        self.languages = config.languages
        if conventions.standard_codes:
            self.languages = tuple(language_code(side) or side for side in self.languages)
        self._folder = folder
        self.scheme = SCHEMES[config.subwords]
        self.tokenizes = config.tokenizer == "moses" and not conventions.tokenized
        self.changes_words = self.tokenizes or config.lowercase
        self.unknown = self._cased(conventions.unknown)
        self.sides = len(self.languages)
        # Gigaword's rules are not Moses's.
        self.can_write_as_released = conventions.tokenized and config.corpus != "gigaword"
        # The most tokens of a scored sentence that the model is given.
        self.max_tokens = max(_MODEL_POSITIONS, config.most_tokens)
        # The length to which every source is cut, if the recipe asks for that.
        self.source_cut = config.cut_length if config.cuts_scored else None
        self._marks = bool(config.sentence_marks) and not conventions.spells_marks

    @cached_property
    def subwords(self) -> list[Subwords]:
        """The model of each side. They must have been learnt or adopted."""
        return stored_models(self.config, self._folder)

    def as_released(self, text: str, side: int) -> str:
        """Write ordinary text as a tokenized release is."""
        if not self.can_write_as_released:
            return text
        language = self.languages[side]
        return " ".join(moses_tokenize(_moses_detokenize(text, language), language))

    def words(self, raw: str, side: int) -> str:
        """Tokenize, then lowercase: Moses reads capitals to tell where a sentence ends."""
        if len(sentences := self._sentences(raw, side)) > 1:
            return _BETWEEN_SENTENCES.join(self.words(each, side) for each in sentences)
        if not self.tokenizes:
            return self._cased(raw)
        tokenize = _moses_tokenize_aggressively if self.conventions.aggressive else moses_tokenize
        return self._cased(" ".join(tokenize(raw, self.languages[side])))

    def pieces(self, words: str, side: int) -> list[str]:
        """Cut into the model's tokens. The subword model must have been learnt."""
        if len(sentences := self._sentences(words, side)) > 1:
            mark = "▁" * (self.scheme.MARK == "▁") + SENTENCE_MARK
            return [piece for each in sentences for piece in (mark, *self.pieces(each, side))][1:]
        pieces = self.subwords[side].split(escape(words) if self.conventions.escaped else words)
        if "<" in words or self.unknown != UNKNOWN:
            return [self.unknown if p == UNKNOWN or p in _RESERVED else p for p in pieces]
        return pieces

    def encode(self, row: Row) -> list[list[str]]:
        """The pieces of each side of a raw row."""
        return [self.pieces(self.words(text, side), side) for side, text in enumerate(row)]

    def readable(self, raw: str, side: int) -> str:
        """The form in which a sentence is scored and shown."""
        if self.config.references == "tokenized":
            return self.words(raw, side)
        if self.conventions.tokenized:
            return _moses_detokenize(self._cased(raw), self.languages[side])
        return self._cased(raw)

    def joined(self, line: str) -> str:
        """Turn a line of pieces into words."""
        words = self.scheme.join(line.split())
        words = " ".join(words.replace(UNKNOWN, self.unknown).split())
        return unescape(words) if self.conventions.escaped else words

    def detokenized(self, line: str, side: int = -1) -> str:
        """Turn a line of pieces into ordinary text."""
        if self.tokenizes or self.conventions.tokenized:
            return _moses_detokenize(self.joined(line), self.languages[side])
        return self.joined(line)

    def decode(self, line: str, side: int = -1) -> str:
        """Turn a line of pieces into the form of the references."""
        if self.config.references == "detokenized":
            return self.detokenized(line, side)
        return self.joined(line)

    def _sentences(self, text: str, side: int) -> list[str]:
        is_marked = self._marks and side in (-1, self.sides - 1)
        return text.split(_BETWEEN_SENTENCES) if is_marked else [text]

    def _cased(self, text: str) -> str:
        return text.lower() if self.config.lowercase else text


# IWSLT14's cleaning tokenizes each pair just before the preparation does.
@lru_cache(maxsize=4)
def moses_tokenize(text: str, language: str) -> tuple[str, ...]:
    """Split punctuation and clitics from words. Tokens are never XML-escaped."""
    return tuple(_moses("Tokenizer", language).tokenize(text, escape=False))


def _moses_tokenize_aggressively(text: str, language: str) -> list[str]:
    """Normalise punctuation, drop unprintable characters, and write "e-mail" as "e @-@ mail"."""
    text = _moses("PunctNormalizer", language, post_remove_control_chars=True).normalize(text)
    return _moses("Tokenizer", language).tokenize(text, escape=False, aggressive_dash_splits=True)


def _moses_detokenize(text: str, language: str) -> str:
    """Undo either tokenization, as far as rules can."""
    return _moses("Detokenizer", language).detokenize(text.split(), unescape=False)


@cache
def _moses(tool: str, language: str, **options: bool) -> Any:
    import sacremoses

    return getattr(sacremoses, f"Moses{tool}")(language, **options)
