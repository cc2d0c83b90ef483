"""The `data:` section of a recipe."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from fairseq_ot.errors import UserError
from fairseq_ot.hints import hint

SPLITS = ("train", "valid", "test")

Row = tuple[str, ...]
"""One example: (source, target), or (target,) for a language model."""


@dataclass
class DataConfig:
    """What text to read and how to cut it into tokens. docs/data.md describes each key."""

    # A named corpus, or else the user's own files. Each split is [source file, target file],
    # one table (TSV, CSV, JSONL), or the prefix of PREFIX.<source> and PREFIX.<target>.
    corpus: str | None = None
    train: Any = None
    valid: Any = None
    test: Any = None
    # A table's source and target columns, by name or by number from 1.
    columns: list[str] | None = None

    # Language codes. A language model has no source.
    source: str | None = None
    target: str | None = None

    tokenizer: str = "none"  # none | moses
    lowercase: bool = False
    subwords: str = "sentencepiece"  # sentencepiece | bpe | mbert | none
    # SentencePiece's pieces or BPE's merges (8,000 if unset), or whole words kept on each side.
    vocab_size: int | None = None
    # Whole words seen less often in training become <unk>.
    min_count: int = 1
    # The form in which references and outputs are scored.
    references: str = "detokenized"  # detokenized | tokenized

    # Training pairs past these limits, counted in the model's tokens, are dropped.
    max_length: int = 250
    max_ratio: float | None = None
    # Keep at most this many examples, evenly spaced through the split.
    max_train: int | None = None
    max_valid: int | None = None
    max_test: int | None = None

    # Realign the 72 misaligned pairs of IWSLT14's test set.
    mend: bool = True


def languages(config: DataConfig) -> Row:
    """The language of each side of a `Row`."""
    return tuple(code for code in (config.source, config.target) if code)


def check_settings(config: DataConfig) -> None:
    """Refuse values that cannot work, whatever the files hold."""
    if not config.target:
        raise UserError("data.target is not set; give the target's language code, such as en")
    check_choice("tokenizer", config.tokenizer, ("none", "moses"))
    check_choice("subwords", config.subwords, ("sentencepiece", "bpe", "mbert", "none"))
    check_choice("references", config.references, ("detokenized", "tokenized"))
    counts = ("vocab_size", "min_count", "max_length", "max_train", "max_valid", "max_test")
    for key in (*counts, "max_ratio"):
        value = getattr(config, key)
        if value is not None and not value >= 1:
            raise UserError(f"data.{key} is {value}; make it 1 or more")
    if config.min_count > 1 and config.subwords != "none":
        raise UserError("data.min_count is for whole words; remove it or set data.subwords: none")
    if config.columns is not None and len(config.columns) != len(languages(config)):
        wanted = "the source's and the target's" if config.source else "one, or set data.source"
        raise UserError(f"data.columns names {len(config.columns)} columns; name {wanted}")


def check_choice(key: str, value: str, choices: Collection[str]) -> None:
    """Refuse a value that is not among the choices, suggesting the nearest."""
    if value not in choices:
        raise UserError(f"data.{key} is {value!r}; {hint(str(value), choices)}")
