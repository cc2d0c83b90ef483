"""Cutting words into the model's tokens, and joining them again.

Each scheme learns from the training text, or adopts the user's model, and is stored in the corpus's
folder. It is loaded when it first cuts text: joining needs no model.
"""

import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import redirect_stderr, suppress
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, Protocol

from fairseq_ot.corpora.cleaning import evenly
from fairseq_ot.corpora.config import DataConfig, Row, languages
from fairseq_ot.corpora.text import read_whole
from fairseq_ot.errors import UserError
from fairseq_ot.files import atomic_path

UNKNOWN = "<unk>"
MBERT = "google-bert/bert-base-multilingual-cased"

_DEFAULT_VOCAB_SIZE = 8000
# SentencePiece holds its training text in memory.
_SENTENCEPIECE_ROWS = 100_000
# It learns from no longer line: a word of 65,536 characters would abort the process.
_SENTENCEPIECE_BYTES = 60_000
_BPE_CACHED_WORDS = 200_000
# The largest published ones, with 256,000 pieces, take 5 MB.
_MAX_MODEL_BYTES = 100_000_000


class Subwords(Protocol):
    """`side` indexes a `Row`. `learn` gets the training rows and their number."""

    def __init__(self, folder: Path, config: DataConfig) -> None: ...

    @staticmethod
    def learn(rows: Iterable[Row], count: int, folder: Path, config: DataConfig) -> None: ...

    def split(self, text: str, side: int) -> list[str]: ...

    def join(self, pieces: list[str]) -> str: ...


class SentencePiece:
    """One BPE model for both sides. Ours leaves characters as they are, so joining is exact."""

    FILE = "sentencepiece.model"

    def __init__(self, folder: Path, config: DataConfig) -> None:
        self._path = folder / self.FILE

    @cached_property
    def _model(self) -> Any:
        import sentencepiece

        return sentencepiece.SentencePieceProcessor(model_proto=_stored(self._path).read_bytes())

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

    @staticmethod
    def learn(rows: Iterable[Row], count: int, folder: Path, config: DataConfig) -> None:
        import sentencepiece

        size = config.vocab_size or _DEFAULT_VOCAB_SIZE
        model = io.BytesIO()
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=_sentences(evenly(rows, count, _SENTENCEPIECE_ROWS)),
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
        (folder / SentencePiece.FILE).write_bytes(model.getvalue())

    def split(self, text: str, side: int) -> list[str]:
        return self._model.encode(text, out_type=str)

    def join(self, pieces: list[str]) -> str:
        text = "".join(pieces)
        # A user's model may spell a rare character as bytes, such as <0xE2>.
        if "<0x" in text:
            text = "".join(_spelt(list(run)) for _, run in groupby(pieces, _is_byte))
        return text.replace("▁", " ")


class BytePairs:
    """subword-nmt's merges, learnt on both sides together. A piece that goes on ends in @@."""

    FILE = "bpe.codes"

    def __init__(self, folder: Path, config: DataConfig) -> None:
        self._path = folder / self.FILE

    @cached_property
    def _model(self) -> Any:
        from subword_nmt.apply_bpe import BPE

        with _stored(self._path).open(encoding="utf-8") as codes:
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

    @staticmethod
    def learn(rows: Iterable[Row], count: int, folder: Path, config: DataConfig) -> None:
        from subword_nmt.learn_bpe import learn_bpe

        words = Counter(word for sentence in _sentences(rows) for word in sentence.split())
        codes = io.StringIO()
        if any(len(word) > 1 for word in words):
            table = (f"{word} {frequency}" for word, frequency in words.items())
            with redirect_stderr(io.StringIO()):
                learn_bpe(table, codes, config.vocab_size or _DEFAULT_VOCAB_SIZE, is_dict=True)
        if codes.getvalue().count("\n") < 2:
            raise UserError("the training text is too small for BPE; set data.subwords: none")
        (folder / BytePairs.FILE).write_text(codes.getvalue(), encoding="utf-8")

    def split(self, text: str, side: int) -> list[str]:
        if len(self._model.cache) > _BPE_CACHED_WORDS:
            self._model.cache.clear()
        return self._model.segment_tokens(text.split())

    def join(self, pieces: list[str]) -> str:
        return "".join(piece[:-2] if piece.endswith("@@") else piece + " " for piece in pieces)


class MultilingualBert:
    """mBERT's WordPiece cuts, marked so that the text can be rebuilt.

    mBERT gives "U.S." and "U . S ." the same tokens, and replaces some words by [UNK]. Here the
    cuts are mBERT's, but a piece is the text it covers, and every piece that follows another
    without a space starts with ##: U ##. ##S ##.
    """

    FILE = "mbert.json"

    def __init__(self, folder: Path, config: DataConfig) -> None:
        self._path = folder / self.FILE

    @cached_property
    def _model(self) -> Any:
        from tokenizers import Tokenizer

        return Tokenizer.from_file(str(self._path))

    @staticmethod
    def learn(rows: Iterable[Row], count: int, folder: Path, config: DataConfig) -> None:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        cached = try_to_load_from_cache(MBERT, "tokenizer.json")
        try:
            source = cached if isinstance(cached, str) else hf_hub_download(MBERT, "tokenizer.json")
        except Exception as error:  # The hub's errors differ with its version and HTTP client.
            raise UserError(
                f"cannot load mBERT's tokenizer ({type(error).__name__}); with a connection, run "
                f"`hf download {MBERT} tokenizer.json`, or point HF_HOME to a cache that has it"
            ) from None
        (folder / MultilingualBert.FILE).write_bytes(Path(source).read_bytes())

    def split(self, text: str, side: int) -> list[str]:
        pieces: list[str] = []
        previous_end = 0
        for start, end in self._model.encode(text, add_special_tokens=False).offsets:
            attached = pieces and " " not in text[previous_end:start]
            pieces.append("##" + text[start:end] if attached else text[start:end])
            previous_end = end
        return pieces

    def join(self, pieces: list[str]) -> str:
        return "".join(piece[2:] if piece.startswith("##") else " " + piece for piece in pieces)


class WholeWords:
    """Each side's frequent words; the others become <unk>."""

    def __init__(self, folder: Path, config: DataConfig) -> None:
        self._files = [self._file(folder, side) for side in range(len(languages(config)))]

    @cached_property
    def _known(self) -> list[set[str]]:
        return [set(file.read_text(encoding="utf-8").split()) for file in self._files]

    @staticmethod
    def learn(rows: Iterable[Row], count: int, folder: Path, config: DataConfig) -> None:
        counters: list[Counter[str]] = [Counter() for _ in languages(config)]
        for row in rows:
            for counter, sentence in zip(counters, row, strict=True):
                counter.update(sentence.split())
        frequent = [counter.most_common(config.vocab_size) for counter in counters]
        least = config.min_count
        WholeWords.store([[word for word, n in side if n >= least] for side in frequent], folder)

    @staticmethod
    def store(sides: list[list[str]], folder: Path) -> None:
        for side, words in enumerate(sides):
            text = "".join(f"{word}\n" for word in words)
            WholeWords._file(folder, side).write_text(text, encoding="utf-8")

    def split(self, text: str, side: int) -> list[str]:
        known = self._known[side]
        return [word if word in known else UNKNOWN for word in text.split()]

    def join(self, pieces: list[str]) -> str:
        return " ".join(pieces)

    @staticmethod
    def _file(folder: Path, side: int) -> Path:
        return folder / f"words.{side}.txt"


SCHEMES: dict[str, type[Subwords]] = {
    "sentencepiece": SentencePiece,
    "bpe": BytePairs,
    "mbert": MultilingualBert,
    "none": WholeWords,
}

MODEL_FILES = {"sentencepiece": SentencePiece.FILE, "bpe": BytePairs.FILE}


def adopt_model(config: DataConfig, path: Path, folder: Path) -> None:
    """Check the user's own model, and store it where a learnt one would be."""
    model = (BytePairs if config.subwords == "bpe" else SentencePiece).adopted(path)
    with atomic_path(folder / MODEL_FILES[config.subwords]) as scratch:
        scratch.write_bytes(model)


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


def _sentences(rows: Iterable[Row]) -> Iterator[str]:
    return (sentence for row in rows for sentence in row)
