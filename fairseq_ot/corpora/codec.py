"""From raw text to the model's tokens, and from those to the text that is scored."""

from functools import cached_property
from pathlib import Path

from fairseq_ot.corpora.config import DataConfig, languages
from fairseq_ot.corpora.reading import Conventions
from fairseq_ot.corpora.subwords import SCHEMES, UNKNOWN, Subwords
from fairseq_ot.corpora.tokenization import (
    moses_detokenize,
    moses_tokenize,
    moses_tokenize_aggressively,
)

# fairseq would read these words as its own symbols.
_RESERVED = frozenset(("<s>", "</s>", "<pad>"))


class Codec:
    """raw → `words` → `pieces`, and pieces → `decode`, which is comparable with `readable(raw)`.

    `side` indexes a `Row`, so -1 is always the target. Raw text has single spaces only.
    """

    def __init__(self, config: DataConfig, conventions: Conventions, folder: Path) -> None:
        self._config = config
        self._conventions = conventions
        self._folder = folder
        self._languages = languages(config)
        self._tokenizes = config.tokenizer == "moses" and not conventions.tokenized
        self._unknown = self._cased(conventions.unknown)

    def words(self, raw: str, side: int) -> str:
        """Tokenize, then lowercase: Moses reads capitals to tell where a sentence ends."""
        if not self._tokenizes:
            return self._cased(raw)
        tokenize = moses_tokenize_aggressively if self._conventions.aggressive else moses_tokenize
        return self._cased(" ".join(tokenize(raw, self._languages[side])))

    def pieces(self, words: str, side: int) -> list[str]:
        """Cut into the model's tokens. The subword model must have been learnt."""
        pieces = self._subwords.split(words, side)
        if "<" in words or self._unknown != UNKNOWN:
            return [self._unknown if p == UNKNOWN or p in _RESERVED else p for p in pieces]
        return pieces

    def readable(self, raw: str, side: int) -> str:
        """The form in which a sentence is scored and shown."""
        if self._config.references == "tokenized":
            return self.words(raw, side)
        if self._conventions.tokenized:
            return moses_detokenize(self._cased(raw), self._languages[side])
        return self._cased(raw)

    def decode(self, line: str) -> str:
        """Turn a line of target pieces into the form of the references."""
        words = " ".join(self._subwords.join(line.split()).replace(UNKNOWN, self._unknown).split())
        is_tokenized = self._tokenizes or self._conventions.tokenized
        if is_tokenized and self._config.references == "detokenized":
            return moses_detokenize(words, self._languages[-1])
        return words

    @cached_property
    def _subwords(self) -> Subwords:
        return SCHEMES[self._config.subwords](self._folder, self._config)

    def _cased(self, text: str) -> str:
        return text.lower() if self._config.lowercase else text
