"""The `data:` section of a recipe."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

from fairseq_ot.corpora.files.columns import Columns, Row
from fairseq_ot.corpora.sources import synthetic
from fairseq_ot.corpora.sources.catalog import CORPORA
from fairseq_ot.errors import UserError, hint

SCORED_SPLITS = ("valid", "test")
SPLITS = ("train", *SCORED_SPLITS)

_SET_NAME = re.compile(r"\w[\w+-]{0,63}")
# fairseq takes train1 and valid2 for further parts of those splits.
_TAKEN_NAMES = re.compile(r"train\d*|valid|valid*\d.*|test|dict", re.IGNORECASE)


@dataclass
class DataConfig:
    """What text to read and how to cut it into tokens. docs/data.md describes each key."""

    # A named corpus, or else the user's own files. Each split is [source file, target file],
    # one table (TSV, CSV, JSONL), the prefix of PREFIX.<source> and PREFIX.<target>, or a list
    # of these. A number for `valid` or `test` holds that many examples out of `train`.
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
    # Each side of a training pair is cut to this many tokens first. See `cut_scored`.
    cut_length: int | None = None
    # Keep at most this many examples, evenly spaced through the split.
    max_train: int | None = None
    max_valid: int | None = None
    max_test: int | None = None

    # Realign the 72 misaligned pairs of IWSLT14's test set.
    mend: bool = True

    # Drop the training examples that share a sentence with the valid or the test set. If unset,
    # that is done for the user's own files, and a named corpus stays as it is published.
    drop_leaks: bool | None = None
    # Further test sets, by name. They change nothing that training sees.
    more_tests: dict[str, Any] = field(default_factory=dict)

    # The user's own SentencePiece model or BPE codes, and fairseq dictionary, or one a side.
    subword_model: Any = None
    dictionary: Any = None
    # Whether the files of `train`, `valid` and `test` hold the model's tokens already.
    segmented: bool = False
    # A folder that fairseq-preprocess wrote, in place of `train` and `dictionary`.
    binarized: str | None = None

    # Whether a writer put quotes around a table's cells, where the file itself does not tell.
    quoted: bool | None = None
    # Whether one subword model is learnt for both sides, or one for each.
    shared_subwords: bool = True
    # Whether to refuse files whose text is clearly in another language than the recipe says.
    check_languages: bool = True
    # Whether `cut_length` also cuts the sources that are scored or translated. If unset, it does.
    cut_scored: bool | None = None
    # Whether line breaks inside a target become <n>. A run that summarizes sets it, if it is unset.
    sentence_marks: bool | None = None

    @property
    def languages(self) -> Row:
        """The language of each side of a `Row`."""
        return tuple(code for code in (self.source, self.target) if code)

    @property
    def held_out(self) -> dict[str, int]:
        """The sizes of the splits that are taken from `train`, in the order of their choosing."""
        sizes = {split: getattr(self, split) for split in ("test", "valid")}
        return {split: size for split, size in sizes.items() if type(size) is int}

    @property
    def own_splits(self) -> list[str]:
        """The splits for which the recipe must name files."""
        splits = [] if self.corpus else [split for split in SPLITS if split not in self.held_out]
        return [s for s in splits if not self.binarized or getattr(self, s) is not None]

    @property
    def more_test_names(self) -> list[str]:
        """A recipe takes back an inherited set by making it null."""
        return [name for name, files in self.more_tests.items() if files is not None]

    @property
    def needs_subword_model(self) -> bool:
        """Whether any of train, valid and test comes as text that is still to be cut."""
        return not self.segmented and (not self.binarized or bool(self.own_splits))

    @property
    def drops_leaks(self) -> bool:
        return self.corpus is None if self.drop_leaks is None else self.drop_leaks

    @property
    def cuts_scored(self) -> bool:
        return bool(self.cut_length and self.source) and self.cut_scored is not False

    @property
    def most_tokens(self) -> int:
        """`max_length`, whose default gives way to a greater `cut_length`."""
        gives_way = self.cuts_scored and self.max_length == DataConfig.max_length
        return max(self.max_length, self.cut_length or 0) if gives_way else self.max_length

    def corpora(self, key: str) -> list[tuple[list[str], Columns]]:
        """The paths and columns of each entry under `train`, `more_tests.news` or the like."""
        section, _, name = key.partition(".")
        value = self.more_tests[name] if name else getattr(self, section)
        is_nested = _is_list(value) and any(_is_list(v) or isinstance(v, Mapping) for v in value)
        return [self._corpus(key, entry) for entry in (value if is_nested else [value])]

    def vocabulary_files(self, key: str) -> list[str]:
        """The paths under `subword_model` or `dictionary`."""
        names = [] if getattr(self, key) is None else _paths(key, getattr(self, key))
        if len(names) > len(self.languages):
            raise UserError(f"data.{key} names {len(names)} files; give one, or one for each side")
        return names

    def record(self) -> dict[str, Any]:
        """The settings that decide training, less those that have their default."""
        incidental = ["more_tests", "check_languages"]
        incidental += [] if self.needs_subword_model else ["subword_model"]
        # Earlier releases kept leaks and cut no scored source, and their records leave that unsaid.
        settled = replace(
            self,
            drop_leaks=self.drops_leaks or None,
            cut_scored=self.cuts_scored or None,
            sentence_marks=self.sentence_marks or None,
        )
        return {
            each.name: getattr(settled, each.name)
            for each in fields(self)
            if each.name not in incidental and getattr(settled, each.name) != each.default
        }

    def following(self, record: Mapping[str, Any]) -> "DataConfig":
        """With what the recipe leaves open settled as in the `record` of a prepared folder."""
        unset = [key for key in ("drop_leaks", "cut_scored") if getattr(self, key) is None]
        return replace(self, **{key: record.get(key, False) for key in unset})

    def check(self) -> None:
        """Refuse settings that cannot work, whatever the files hold. No file is opened."""
        if not self.target:
            raise UserError("data.target is not set; give the target's language code, such as en")
        _check_choice("tokenizer", self.tokenizer, ("none", "moses"))
        _check_choice("subwords", self.subwords, ("sentencepiece", "bpe", "mbert", "none"))
        _check_choice("references", self.references, ("detokenized", "tokenized"))
        counts = ("vocab_size", "min_count", "max_length", "max_train", "max_valid", "max_test")
        for key in (*counts, "max_ratio", "cut_length", *self.held_out):
            value = getattr(self, key)
            if value is not None and not value >= 1:
                raise UserError(f"data.{key} is {value}; make it 1 or more")
        self._check_vocabulary()
        self._check_set_names()
        for key in (*self.own_splits, *(f"more_tests.{name}" for name in self.more_test_names)):
            self.corpora(key)
        if self.corpus is not None:
            self._check_corpus(self.corpus)

    def _corpus(self, key: str, entry: Any) -> tuple[list[str], Columns]:
        own = entry if isinstance(entry, Mapping) else {"files": entry}
        quoted = own.get("quoted", self.quoted)
        if "files" not in own or own.keys() - {"files", "columns", "quoted"}:
            raise UserError(f"in data.{key}, give a path, or `files` and `columns` or `quoted`")
        if not isinstance(quoted, bool | None):
            raise UserError(f"`quoted` in data.{key} is {quoted!r:.40}; make it true or false")
        if (names := own.get("columns", self.columns)) is not None:
            names = tuple(map(str, names if _is_list(names) else [names]))
            if len(names) != len(self.languages):
                where = f"{key}.columns" if "columns" in own else "columns"
                cure = "the source's and the target's" if self.source else "one, or set data.source"
                raise UserError(f"data.{where} names {len(names)} columns; name {cure}")
        return _paths(key, own["files"]), Columns(
            self.languages, names, quoted, self.check_languages
        )

    def _check_set_names(self) -> None:
        names = [name.lower() for name in self.more_test_names]
        for name in self.more_test_names:
            if not _SET_NAME.fullmatch(name):
                raise UserError(
                    f"{name!r:.80} in data.more_tests names files; "
                    "use up to 64 letters, digits and _+-"
                )
            if _TAKEN_NAMES.fullmatch(name) or names.count(name.lower()) > 1:
                raise UserError(f"the name {name} in data.more_tests is taken; choose another")

    def _check_corpus(self, name: str) -> None:
        _check_choice("corpus", name, (*CORPORA, "synthetic"))
        for key in (*SPLITS, "columns", "segmented", "binarized"):
            if getattr(self, key) not in (None, False):
                raise UserError(
                    f"data.{key} is for your own files, but data.corpus is {name}; "
                    "set one of the two to null"
                )
        codes = CORPORA[name].languages if name in CORPORA else synthetic.LANGUAGES
        if sorted(self.languages) != sorted(codes):
            keys = "data.source and data.target" if len(codes) == 2 else "data.target alone"
            raise UserError(f"{name} is in {' and '.join(codes)}; set {keys} accordingly")

    def _check_vocabulary(self) -> None:
        if self.min_count > 1 and self.subwords != "none":
            raise UserError("data.min_count is for whole words; remove it or set subwords: none")
        for key in ("train", "dictionary") if self.binarized else ():
            if getattr(self, key) is not None:
                raise UserError(f"data.binarized takes the place of data.{key}; set one to null")
        has_model = self.vocabulary_files("subword_model")
        has_tokens = self.vocabulary_files("dictionary") or self.binarized or self.segmented
        if self.subwords not in ("sentencepiece", "bpe"):
            if has_model:
                raise UserError(
                    f"data.subword_model is set, but data.subwords is {self.subwords}; "
                    "make that sentencepiece or bpe"
                )
        elif has_tokens and not has_model and (self.needs_subword_model or self.more_test_names):
            raise UserError(
                "text must be cut as the given dictionary or tokens were; name their SentencePiece "
                "model or BPE codes in data.subword_model, or set data.subwords: none for whole "
                "words"
            )


def _paths(key: str, value: Any) -> list[str]:
    other = ", or how many examples to hold out" if key in SCORED_SPLITS else ""
    if not value:
        other = ", or a corpus in data.corpus" if key == "train" else other
        raise UserError(f"data.{key} is not set; name its files{other}")
    names = value if _is_list(value) else [value]
    if not all(isinstance(name, str | os.PathLike) for name in names):
        raise UserError(
            f"data.{key} is {value!s:.80}; give a path, or [source file, target file]{other}"
        )
    return [os.fspath(name) for name in names]


def _is_list(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str)


def _check_choice(key: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise UserError(f"data.{key} is {value!r}; {hint(str(value), choices)}")
