"""Cutting words into the model's tokens, and joining them again.

Each scheme learns from the training text, or adopts the user's model, and is stored in the corpus's
folder. It is loaded when it first cuts text: joining needs no model.
"""

import io
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import redirect_stderr, suppress
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

from fairseq_ot.corpora.config import DataConfig
from fairseq_ot.corpora.files.text import read_whole
from fairseq_ot.corpora.selection import Spool, evenly
from fairseq_ot.errors import UserError
from fairseq_ot.files import atomic_path

UNKNOWN = "<unk>"
MBERT = "google-bert/bert-base-multilingual-cased"

_DEFAULT_VOCAB_SIZE = 8000
# SentencePiece learns from no longer line: a word of 65,536 characters would abort the process.
_SENTENCEPIECE_BYTES = 60_000
_BPE_CACHED_WORDS = 200_000
# The largest published ones, with 256,000 pieces, take 5 MB.
_MAX_MODEL_BYTES = 100_000_000


class Subwords(ABC):
    """The model in one file, which cuts one side or both."""

    FILE: str
    # What shows where a word starts or goes on.
    MARK = ""
    # The most training examples that it learns from.
    ROWS: int | None = None

    def __init__(self, path: Path) -> None:
        self.path = path

    @abstractmethod
    def learn(self, sentences: Iterable[str], config: DataConfig) -> None: ...

    @abstractmethod
    def split(self, text: str) -> list[str]: ...

    @staticmethod
    @abstractmethod
    def join(pieces: list[str]) -> str: ...


class SentencePiece(Subwords):
    """A BPE model. Ours leaves characters as they are, so joining is exact."""

    FILE = "sentencepiece.model"
    MARK = "▁"
    ROWS = 100_000  # it holds them in memory

    @cached_property
    def _model(self) -> Any:
        import sentencepiece

        return sentencepiece.SentencePieceProcessor(model_proto=_stored(self.path).read_bytes())

    @staticmethod
    def adopted(path: Path) -> bytes:
        import sentencepiece

        if path.stat().st_size <= _MAX_MODEL_BYTES and (model := path.read_bytes()):
            with suppress(RuntimeError, ValueError):
                sentencepiece.SentencePieceProcessor(model_proto=model)
                return model
        raise UserError(
            f"{path} is not a SentencePiece model; give the .model file, "
            "or set data.subwords: bpe for BPE codes"
        )

    def learn(self, sentences: Iterable[str], config: DataConfig) -> None:
        import sentencepiece

        size = config.vocab_size or _DEFAULT_VOCAB_SIZE
        model = io.BytesIO()
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(sentences),
                model_writer=model,
                model_type="bpe",
                vocab_size=size,
                hard_vocab_limit=False,
                character_coverage=1.0,
                normalization_rule_name="identity",
                max_sentence_length=_SENTENCEPIECE_BYTES,
                num_threads=1,
                minloglevel=2,
            )
        except (RuntimeError, ValueError) as error:
            reason = " ".join(str(error).rpartition("] ")[2].split(". Increase")[0].split())
            raise UserError(
                f"SentencePiece cannot learn {size} pieces ({reason}); raise data.vocab_size above "
                "the number of distinct characters (with --smoke, through --set)"
            ) from None
        self.path.write_bytes(model.getvalue())

    def split(self, text: str) -> list[str]:
        return self._model.encode(text, out_type=str)

    @staticmethod
    def join(pieces: list[str]) -> str:
        text = "".join(pieces)
        # A user's model may spell a rare character as bytes, such as <0xE2>.
        if "<0x" in text:
            text = "".join(_spelt(list(run)) for _, run in groupby(pieces, _is_byte))
        return text.replace("▁", " ")


class BytePairs(Subwords):
    """subword-nmt's merges. A piece that goes on ends in @@."""

    FILE = "bpe.codes"
    MARK = "@@"

    @cached_property
    def _model(self) -> Any:
        from subword_nmt.apply_bpe import BPE

        with _stored(self.path).open(encoding="utf-8") as codes:
            return BPE(codes)

    @staticmethod
    def adopted(path: Path) -> bytes:
        """fastBPE's codes are subword-nmt's of version 0.2, with counts and without the header."""
        wrong = UserError(
            f"{path} does not hold BPE codes, two pieces a line; give the codes of subword-nmt or "
            "fastBPE, or set data.subwords: sentencepiece for a SentencePiece model"
        )
        try:
            lines = [line.strip(" ") for line in read_whole(path, normalize=False)]
        except UserError as error:
            raise wrong from error
        header = [lines.pop(0)] if lines and re.fullmatch(r"#version: 0\.[12]", lines[0]) else []
        merges = [line.split(" ") for line in lines if line]
        if merges and all(len(merge) == 3 and merge[2].isdecimal() for merge in merges):
            header, merges = ["#version: 0.2"], [merge[:2] for merge in merges]
        is_dictionary = all(merge[-1].isdecimal() for merge in merges)
        if is_dictionary or any(len(merge) != 2 for merge in merges):
            raise wrong
        return "".join(f"{line}\n" for line in [*header, *map(" ".join, merges)]).encode()

    def learn(self, sentences: Iterable[str], config: DataConfig) -> None:
        from subword_nmt.learn_bpe import learn_bpe

        words = Counter(word for sentence in sentences for word in sentence.split())
        codes = io.StringIO()
        if any(len(word) > 1 for word in words):
            table = (f"{word} {frequency}" for word, frequency in words.items())
            with redirect_stderr(io.StringIO()):
                learn_bpe(table, codes, config.vocab_size or _DEFAULT_VOCAB_SIZE, is_dict=True)
        if codes.getvalue().count("\n") < 2:
            raise UserError("the training text is too small for BPE; set data.subwords: none")
        self.path.write_text(codes.getvalue(), encoding="utf-8")

    def split(self, text: str) -> list[str]:
        if len(self._model.cache) > _BPE_CACHED_WORDS:
            self._model.cache.clear()
        return self._model.segment_tokens(text.split())

    @staticmethod
    def join(pieces: list[str]) -> str:
        return "".join(piece[:-2] if piece.endswith("@@") else piece + " " for piece in pieces)


class MultilingualBert(Subwords):
    """mBERT's WordPiece cuts, marked so that the text can be rebuilt.

    mBERT gives "U.S." and "U . S ." the same tokens, and replaces some words by [UNK]. Here the
    cuts are mBERT's, but a piece is the text it covers, and every piece that follows another
    without a space starts with ##: U ##. ##S ##.
    """

    FILE = "mbert.json"
    MARK = "##"

    @cached_property
    def _model(self) -> Any:
        from tokenizers import Tokenizer

        return Tokenizer.from_file(str(self.path))

    def learn(self, sentences: Iterable[str], config: DataConfig) -> None:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        cached = try_to_load_from_cache(MBERT, "tokenizer.json")
        try:
            source = cached if isinstance(cached, str) else hf_hub_download(MBERT, "tokenizer.json")
        except Exception as error:  # The hub's errors differ with its version and HTTP client.
            raise UserError(
                f"cannot load mBERT's tokenizer ({type(error).__name__}); with a connection, run "
                f"`hf download {MBERT} tokenizer.json`, or point HF_HOME to a cache that has it"
            ) from None
        self.path.write_bytes(Path(source).read_bytes())

    def split(self, text: str) -> list[str]:
        pieces: list[str] = []
        previous_end = 0
        for start, end in self._model.encode(text, add_special_tokens=False).offsets:
            attached = pieces and " " not in text[previous_end:start]
            pieces.append("##" + text[start:end] if attached else text[start:end])
            previous_end = end
        return pieces

    @staticmethod
    def join(pieces: list[str]) -> str:
        return "".join(piece[2:] if piece.startswith("##") else " " + piece for piece in pieces)


class WholeWords(Subwords):
    """One side's frequent words; the others become <unk>."""

    FILE = "words.txt"

    @cached_property
    def _known(self) -> set[str]:
        return set(self.path.read_text(encoding="utf-8").split())

    def learn(self, sentences: Iterable[str], config: DataConfig) -> None:
        counts: Counter[str] = Counter()
        for sentence in sentences:
            counts.update(sentence.split())
        frequent = counts.most_common(config.vocab_size)
        self.store(word for word, count in frequent if count >= config.min_count)

    def store(self, words: Iterable[str]) -> None:
        self.path.write_text("".join(f"{word}\n" for word in words), encoding="utf-8")

    def split(self, text: str) -> list[str]:
        known = self._known
        return [word if word in known else UNKNOWN for word in text.split()]

    @staticmethod
    def join(pieces: list[str]) -> str:
        return " ".join(pieces)


SCHEMES: dict[str, type[Subwords]] = {
    "sentencepiece": SentencePiece,
    "bpe": BytePairs,
    "mbert": MultilingualBert,
    "none": WholeWords,
}


def stored_models(config: DataConfig, folder: Path) -> list[Subwords]:
    """The model of each side in a corpus's folder: its own if there is one, or the shared one."""
    scheme = SCHEMES[config.subwords]
    shared = scheme(folder / scheme.FILE)
    paths = _paths(config, folder, apart=True)
    return [scheme(path) if path.exists() else shared for path in paths]


def learn_models(config: DataConfig, folder: Path, rows: Spool, known: list[set[str]]) -> None:
    """`known` has the tokens of each side's dictionary, if the user gave any."""
    scheme = SCHEMES[config.subwords]
    paths = _paths(config, folder, apart=scheme is WholeWords or not config.shared_subwords)
    for side, path in enumerate(paths):
        sample = evenly(rows, rows.count, scheme.ROWS)
        if scheme is WholeWords and known:
            WholeWords(path).store(sorted(known[side]))
        elif len(paths) == 1:
            scheme(path).learn((sentence for row in sample for sentence in row), config)
        else:
            scheme(path).learn((row[side] for row in sample), config)


def adopt_models(config: DataConfig, folder: Path, files: Sequence[Path]) -> None:
    """Check the user's own model, or one for each side, and store them as if they were learnt."""
    models = list(map((BytePairs if config.subwords == "bpe" else SentencePiece).adopted, files))
    paths = _paths(config, folder, apart=len(models) > 1)
    for path, model in zip(paths, models, strict=True):
        with atomic_path(path) as scratch:
            scratch.write_bytes(model)
    for path in _paths(config, folder, apart=len(models) == 1):
        path.unlink(missing_ok=True)


def _paths(config: DataConfig, folder: Path, apart: bool) -> list[Path]:
    path = folder / SCHEMES[config.subwords].FILE
    sides = range(len(config.languages))
    return [path.with_stem(f"{path.stem}.{side}") for side in sides] if apart else [path]


def _stored(model: Path) -> Path:
    if not model.exists():
        raise UserError(
            f"{model} does not exist, so new text cannot be cut into tokens; if the corpus came "
            "as tokens, name its model in data.subword_model and run the prepare stage again"
        )
    return model


def _is_byte(piece: str) -> bool:
    return re.fullmatch(r"<0x[0-9A-F]{2}>", piece) is not None


def _spelt(pieces: list[str]) -> str:
    if not _is_byte(pieces[0]):
        return "".join(pieces)
    text = bytes(int(piece[3:5], 16) for piece in pieces).decode(errors="replace")
    return text.replace("\0", "\ufffd")
