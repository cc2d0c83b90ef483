"""A prepared corpus on disk."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from fairseq_ot.corpora.config import DataConfig
from fairseq_ot.corpora.files.columns import Row
from fairseq_ot.corpora.files.text import composed
from fairseq_ot.corpora.selection import Overlap, sentence_key
from fairseq_ot.corpora.sources.catalog import Conventions
from fairseq_ot.corpora.tokens.codec import Codec
from fairseq_ot.errors import UserError
from fairseq_ot.versioned import damaged, read_versioned

MANIFEST = "corpus.json"
SET_MANIFEST = "{}.set.json"
FORMAT = 1

# By side, the target last. Not language codes, which are equal in summarization.
ENCODED_FILES = ("{}.src", "{}.tgt")
READABLE_FILES = ("{}.source.txt", "{}.reference.txt")


class PreparedCorpus:
    """The files that `prepare_corpus` wrote, and the way between text and the model's tokens.

    It needs nothing outside its folder, which may be moved.
    """

    def __init__(self, folder: Path, manifest: dict[str, Any]) -> None:
        self.folder = folder
        self.manifest = manifest
        # A manifest from before that key is of a corpus whose scored sources are whole.
        self.config = DataConfig(**{"cut_scored": False} | manifest["config"])
        self.sizes: dict[str, int] = dict(manifest["sizes"])
        self.warnings: list[str] = list(manifest["warnings"])
        # By split, how many of its examples are not `unseen`.
        self.leaks: dict[str, int] = dict(manifest.get("leaks") or _leaks_warned_of(self.warnings))
        # The SHA-256 of each file.
        self.hashes: dict[str, str] = dict(manifest["outputs"])
        # What each further test set was made from.
        self.more_tests: dict[str, dict[str, Any]] = {}
        # Whether this is a published corpus, with its training and test sets whole.
        self.is_official: bool = manifest["official"]
        self.codec = Codec(self.config, Conventions(**manifest["conventions"]), folder)
        self.max_tokens = self.codec.max_tokens
        self._unseen: dict[str, list[bool]] = {}
        self._target_words: frozenset[str] | None = None

    @classmethod
    def load(cls, folder: Path, more_tests: Iterable[str] | None = None) -> "PreparedCorpus":
        """Open a folder that `prepare_corpus` wrote, with all its further test sets or some."""
        path = Path(folder) / MANIFEST
        if not path.is_file():
            raise UserError(f"{folder} holds no prepared corpus; run the prepare stage")
        if more_tests is None:
            files = sorted(Path(folder).glob(SET_MANIFEST.format("[!.]*")))
            more_tests = [file.name.partition(".")[0] for file in files]
        try:
            corpus = cls(Path(folder), read_versioned(path, FORMAT, _cure(path)))
            for name in more_tests:
                if (path := Path(folder) / SET_MANIFEST.format(name)).exists():
                    corpus._include(name, read_versioned(path, FORMAT, _cure(path)))
        except (KeyError, TypeError):
            raise damaged(path, "a key is missing or unknown", _cure(path)) from None
        return corpus

    @property
    def leak_warnings(self) -> dict[str, str]:
        """A sentence for each split that has leaks. That of `test` is also in `warnings`."""
        return {
            split: leak_warning(split, count, self.sizes[split])
            for split, count in self.leaks.items()
            if count
        }

    def unseen(self, split: str) -> list[bool]:
        """For each example of a scored split, whether training lacks its source and reference."""
        if self.leaks.get(split) == 0:
            return [True] * self.sizes[split]
        if split not in self._unseen:
            scored = [name for name in self.sizes if name != "train"]
            self._unseen = find_unseen(self.folder, scored, self.folder, self.codec)
        return self._unseen[split]

    def first_example(self) -> list[str]:
        """A line for each side of the first training example, to show which text was read."""
        row = next(_rows(self.folder, "train", ENCODED_FILES[-self.codec.sides :]))
        sides = zip(("source", "target")[-len(row) :], self.config.languages, row, strict=True)
        return [
            f"First {role} ({language}): {self.codec.joined(tokens)!r:.200}"
            for role, language, tokens in sides
        ]

    def target_words(self) -> frozenset[str]:
        """The words of the training targets, with their pieces joined."""
        if self._target_words is None:
            rows = _rows(self.folder, "train", ENCODED_FILES[-1:])
            words = (word for row in rows for word in self.codec.joined(row[-1]).split())
            self._target_words = frozenset(words)
        return self._target_words

    def sources(self, split: str) -> Path:
        """The readable sources of a scored split, line for line with the encoded files."""
        return self.folder / READABLE_FILES[0].format(split)

    def references(self, split: str) -> Path:
        """The references of a scored split, line for line with the encoded files."""
        return self.folder / READABLE_FILES[1].format(split)

    def encode(self, text: str, side: str, *, raw: bool = False) -> str:
        """The model's tokens for a "source" or "target" sentence, written as the corpus is.

        With `raw`, the sentence is ordinary text, even if the corpus was released tokenized.
        """
        index = {"source": 0, "target": -1}[side]
        text = " ".join(composed(text).split())
        if raw:
            text = self.codec.as_released(text, index)
        return " ".join(self.codec.pieces(self.codec.words(text, index), index))

    def decode(self, line: str, *, detokenize: bool = False) -> str:
        """Turn a line of the model's output into text that is comparable with the references.

        With `detokenize`, it is ordinary text, even if the references are tokenized.
        """
        return self.codec.detokenized(line) if detokenize else self.codec.decode(line)

    def _include(self, name: str, manifest: dict[str, Any]) -> None:
        self.more_tests[name] = manifest["origin"]
        self.sizes[name] = manifest["size"]
        self.leaks[name] = manifest["leaks"]
        self.warnings += manifest["warnings"]
        self.hashes |= manifest["outputs"]


def find_unseen(
    folder: Path, names: Iterable[str], corpus: Path, codec: Codec
) -> dict[str, list[bool]]:
    """`PreparedCorpus.unseen` for sets in `folder`, against the training tokens in `corpus`.

    Only the tokens of the training text are kept. Each example is looked for as it reads, and as
    training would have had it: cut short, and with <unk> for rare words.
    """
    encoded, readable = ENCODED_FILES[-codec.sides :], READABLE_FILES[-codec.sides :]
    mark = codec.scheme.MARK or " "

    def key(tokens: str) -> str:
        return sentence_key(tokens.replace(mark, "")).rstrip("\n")

    def forms(name: str) -> Iterator[tuple[Row, Row]]:
        pairs = zip(_rows(folder, name, readable), _rows(folder, name, encoded), strict=True)
        for text, tokens in pairs:
            cut = [" ".join(side.split()[: codec.config.cut_length]) for side in tokens]
            # No model was taught a reference whose words it cannot write.
            yield text, (cut[0], text[-1] if codec.unknown in cut[-1] else cut[-1])

    scored = {name: list(forms(name)) for name in names}
    rows = [row for examples in scored.values() for example in examples for row in example]
    references = {key(row[-1]) for row in rows if codec.sides == 2}
    training = _rows(corpus, "train", encoded)
    overlap = Overlap({key(row[0]) for row in rows}, references, training, key)
    return {
        name: [not any(map(overlap.holds, example)) for example in examples]
        for name, examples in scored.items()
    }


def leak_warning(split: str, leaks: int, size: int) -> str:
    return f"{leaks:,} of the {size:,} {split} sentences also occur in the training set"


@contextmanager
def row_writer(
    folder: Path, patterns: tuple[str, ...], split: str
) -> Iterator[Callable[[Iterable[str]], None]]:
    """Writes each side of a row to the file that its pattern names."""
    with _opened([folder / pattern.format(split) for pattern in patterns], "w") as files:

        def write(row: Iterable[str]) -> None:
            for file, text in zip(files, row, strict=True):
                file.write(text + "\n")

        yield write


def _rows(folder: Path, split: str, patterns: tuple[str, ...]) -> Iterator[Row]:
    with _opened([folder / pattern.format(split) for pattern in patterns], "r") as files:
        yield from zip(*files, strict=True)


@contextmanager
def _opened(paths: list[Path], mode: str) -> Iterator[list[IO[str]]]:
    with ExitStack() as stack:
        yield [stack.enter_context(p.open(mode, encoding="utf-8", newline="\n")) for p in paths]


def _cure(manifest: Path) -> str:
    return f"delete {manifest.parent if manifest.name == MANIFEST else 'it'} and prepare it again"


def _leaks_warned_of(warnings: list[str]) -> dict[str, int]:
    """A manifest of version 0.1.0 has the test set's count in a warning only."""
    found = re.search(r"([\d,]+) of the [\d,]+ test sentences also occur", "\n".join(warnings))
    return {"test": int(found[1].replace(",", "")) if found else 0}
