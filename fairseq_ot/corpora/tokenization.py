"""Moses tokenization, through sacremoses. Tokens are never XML-escaped."""

from functools import cache, lru_cache
from typing import Any


# IWSLT14's cleaning tokenizes each pair just before the preparation does.
@lru_cache(maxsize=4)
def moses_tokenize(text: str, language: str) -> tuple[str, ...]:
    """Split punctuation and clitics from words."""
    return tuple(_tokenizer(language).tokenize(text, escape=False))


def moses_tokenize_aggressively(text: str, language: str) -> list[str]:
    """Normalise punctuation, drop unprintable characters, and write "e-mail" as "e @-@ mail"."""
    text = _normalizer(language).normalize(text)
    return _tokenizer(language).tokenize(text, escape=False, aggressive_dash_splits=True)


def moses_detokenize(text: str, language: str) -> str:
    """Undo either tokenization, as far as rules can."""
    return _detokenizer(language).detokenize(text.split(), unescape=False)


@cache
def _tokenizer(language: str) -> Any:
    from sacremoses import MosesTokenizer

    return MosesTokenizer(language)


@cache
def _normalizer(language: str) -> Any:
    from sacremoses import MosesPunctNormalizer

    return MosesPunctNormalizer(language, post_remove_control_chars=True)


@cache
def _detokenizer(language: str) -> Any:
    from sacremoses import MosesDetokenizer

    return MosesDetokenizer(language)
