"""The `data:` section of a recipe."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace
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
    # A number for `valid` or `test` holds that many examples out of `train`.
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
    # Each side of a training pair is cut to this many tokens first, as in tensorflow/nmt.
    cut_length: int | None = None
    # Keep at most this many examples, evenly spaced through the split.
    max_train: int | None = None
    max_valid: int | None = None
    max_test: int | None = None

    # Realign the 72 misaligned pairs of IWSLT14's test set.
    mend: bool = True

    # Drop the training examples whose source is also in the valid or the test set.
    drop_leaks: bool | None = None
    # Further test sets, by name. They change nothing that training sees.
    more_tests: dict[str, Any] = field(default_factory=dict)

    # The user's own SentencePiece model or BPE codes, and fairseq dictionary (or one a side).
    subword_model: str | None = None
    dictionary: Any = None
    # Whether the files of `train`, `valid` and `test` hold the model's tokens already.
    segmented: bool = False
    # A folder that fairseq-preprocess wrote, in place of `train` and `dictionary`.
    binarized: str | None = None

    @property
    def languages(self) -> Row:
        return languages(self)

    @property
    def more_test_names(self) -> list[str]:
        return more_test_names(self)

    @property
    def needs_subword_model(self) -> bool:
        return needs_subword_model(self)

    def check(self) -> None:
        from fairseq_ot.corpora.origins import check_data

        check_data(self)

    def record(self) -> dict[str, Any]:
        """The settings that decide training, less those that have their default."""
        incidental = ["more_tests"] + ([] if self.needs_subword_model else ["subword_model"])
        settled = replace(self, drop_leaks=self.drop_leaks or None)
        return {
            each.name: getattr(settled, each.name)
            for each in fields(self)
            if each.name not in incidental and getattr(settled, each.name) != each.default
        }

    def following(self, record: Mapping[str, Any]) -> "DataConfig":
        """With what the recipe leaves open settled as in the `record` of a prepared folder."""
        if self.drop_leaks is not None:
            return self
        return replace(self, drop_leaks=record.get("drop_leaks", False))


def languages(config: DataConfig) -> Row:
    """The language of each side of a `Row`."""
    return tuple(code for code in (config.source, config.target) if code)


def held_out_sizes(config: DataConfig) -> dict[str, int]:
    """The splits that are taken from the training files, in the order in which they choose."""
    sizes = {split: getattr(config, split) for split in ("test", "valid")}
    return {split: size for split, size in sizes.items() if type(size) is int}


def more_test_names(config: DataConfig) -> list[str]:
    """A recipe takes back an inherited set by making it null."""
    return [name for name, files in config.more_tests.items() if files is not None]


def needs_subword_model(config: DataConfig) -> bool:
    """Whether any of train, valid and test comes as text that is still to be cut."""
    if config.segmented or not config.binarized:
        return not config.segmented
    return any(not isinstance(files, int | None) for files in (config.valid, config.test))


def check_settings(config: DataConfig) -> None:
    """Refuse values that cannot work, whatever the files hold."""
    if not config.target:
        raise UserError("data.target is not set; give the target's language code, such as en")
    check_choice("tokenizer", config.tokenizer, ("none", "moses"))
    check_choice("subwords", config.subwords, ("sentencepiece", "bpe", "mbert", "none"))
    check_choice("references", config.references, ("detokenized", "tokenized"))
    counts = ("vocab_size", "min_count", "max_length", "max_train", "max_valid", "max_test")
    for key in (*counts, "max_ratio", "cut_length", *held_out_sizes(config)):
        value = getattr(config, key)
        if value is not None and not value >= 1:
            raise UserError(f"data.{key} is {value}; make it 1 or more")
    if config.min_count > 1 and config.subwords != "none":
        raise UserError("data.min_count is for whole words; remove it or set data.subwords: none")
    check_columns(config, "columns", config.columns)
    _check_vocabulary(config)


def check_columns(config: DataConfig, key: str, columns: Collection[Any] | None) -> None:
    if columns is not None and len(columns) != len(languages(config)):
        wanted = "the source's and the target's" if config.source else "one, or set data.source"
        raise UserError(f"data.{key} names {len(columns)} columns; name {wanted}")


def check_choice(key: str, value: str, choices: Collection[str]) -> None:
    """Refuse a value that is not among the choices, suggesting the nearest."""
    if value not in choices:
        raise UserError(f"data.{key} is {value!r}; {hint(str(value), choices)}")


def _check_vocabulary(config: DataConfig) -> None:
    for key in ("train", "dictionary") if config.binarized else ():
        if getattr(config, key) is not None:
            raise UserError(f"data.binarized takes the place of data.{key}; set one to null")
    if config.subwords not in ("sentencepiece", "bpe"):
        if config.subword_model:
            raise UserError(
                f"data.subword_model is set, but data.subwords is {config.subwords}; "
                "make that sentencepiece or bpe"
            )
        return
    has_tokens = config.dictionary or config.binarized or config.segmented
    has_text = needs_subword_model(config) or more_test_names(config)
    if has_tokens and has_text and not config.subword_model:
        raise UserError(
            "text must be cut as the given dictionary or tokens were; name their SentencePiece "
            "model or BPE codes in data.subword_model, or set data.subwords: none for whole words"
        )
