"""From raw text to the model's tokens, and from those to the text that is scored."""

from pathlib import Path

from fairseq_ot.corpora.config import DataConfig, Row, languages
from fairseq_ot.corpora.markup import escape, unescape
from fairseq_ot.corpora.reading import Conventions
from fairseq_ot.corpora.subwords import SCHEMES, UNKNOWN
from fairseq_ot.corpora.tokenization import (
    moses_detokenize,
    moses_tokenize,
    moses_tokenize_aggressively,
)
from fairseq_ot.languages import language_code

# fairseq would read these words as its own symbols.
_RESERVED = frozenset(("<s>", "</s>", "<pad>"))
# fairseq's models take 1,024 positions by default, and refuse a longer valid or test line.
_MODEL_POSITIONS = 1022


class Codec:
    """raw → `words` → `pieces`, and pieces → `decode`, which is comparable with `readable(raw)`.

    `side` indexes a `Row`, so -1 is always the target. Raw text has single spaces only.
    """

    def __init__(self, config: DataConfig, conventions: Conventions, folder: Path) -> None:
        self._config = config
        self._conventions = conventions
        self._languages = languages(config)
        if conventions.standard_codes:
            self._languages = tuple(language_code(side) or side for side in self._languages)
        self._subwords = SCHEMES[config.subwords](folder, config)
        self._tokenizes = config.tokenizer == "moses" and not conventions.tokenized
        self._unknown = self._cased(conventions.unknown)
        self.sides = len(self._languages)
        # The most tokens of a scored sentence that the model is given.
        self.max_tokens = max(_MODEL_POSITIONS, config.max_length)

    def as_released(self, text: str, side: int) -> str:
        """Write ordinary text as a tokenized release is. Gigaword's rules are not Moses's."""
        if not self._conventions.tokenized or self._config.corpus == "gigaword":
            return text
        language = self._languages[side]
        return " ".join(moses_tokenize(moses_detokenize(text, language), language))

    def words(self, raw: str, side: int) -> str:
        """Tokenize, then lowercase: Moses reads capitals to tell where a sentence ends."""
        if not self._tokenizes:
            return self._cased(raw)
        tokenize = moses_tokenize_aggressively if self._conventions.aggressive else moses_tokenize
        return self._cased(" ".join(tokenize(raw, self._languages[side])))

    def pieces(self, words: str, side: int) -> list[str]:
        """Cut into the model's tokens. The subword model must have been learnt."""
        pieces = self._subwords.split(escape(words) if self._conventions.escaped else words, side)
        if "<" in words or self._unknown != UNKNOWN:
            return [self._unknown if p == UNKNOWN or p in _RESERVED else p for p in pieces]
        return pieces

    def encode(self, row: Row) -> list[list[str]]:
        """The pieces of each side of a raw row."""
        return [self.pieces(self.words(text, side), side) for side, text in enumerate(row)]

    def readable(self, raw: str, side: int) -> str:
        """The form in which a sentence is scored and shown."""
        if self._config.references == "tokenized":
            return self.words(raw, side)
        if self._conventions.tokenized:
            return moses_detokenize(self._cased(raw), self._languages[side])
        return self._cased(raw)

    def joined(self, line: str) -> str:
        """Turn a line of pieces into words."""
        words = " ".join(self._subwords.join(line.split()).replace(UNKNOWN, self._unknown).split())
        return unescape(words) if self._conventions.escaped else words

    def detokenized(self, line: str, side: int = -1) -> str:
        """Turn a line of pieces into ordinary text."""
        if self._tokenizes or self._conventions.tokenized:
            return moses_detokenize(self.joined(line), self._languages[side])
        return self.joined(line)

    def decode(self, line: str, side: int = -1) -> str:
        """Turn a line of pieces into the form of the references."""
        if self._config.references == "detokenized":
            return self.detokenized(line, side)
        return self.joined(line)

    def _cased(self, text: str) -> str:
        return text.lower() if self._config.lowercase else text
