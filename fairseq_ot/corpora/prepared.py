"""A prepared corpus on disk."""

import unicodedata
from pathlib import Path
from typing import Any

from fairseq_ot.corpora.codec import Codec
from fairseq_ot.corpora.config import DataConfig
from fairseq_ot.corpora.reading import Conventions
from fairseq_ot.errors import UserError
from fairseq_ot.versioned import damaged, read_versioned

MANIFEST = "corpus.json"
FORMAT = 1

# By side, the target last. Not language codes, which are equal in summarization.
ENCODED_FILES = ("{}.src", "{}.tgt")
READABLE_FILES = ("{}.source.txt", "{}.reference.txt")


class PreparedCorpus:
    """The files that `prepare_corpus` wrote, and the way between text and the model's tokens."""

    def __init__(self, folder: Path, manifest: dict[str, Any]) -> None:
        self.folder = folder
        self.manifest = manifest
        self.config = DataConfig(**manifest["config"])
        self.sizes: dict[str, int] = manifest["sizes"]
        self.warnings: list[str] = manifest["warnings"]
        # Whether this is a published corpus, with its training and test sets whole.
        self.is_official: bool = manifest["official"]
        # Whether BLEU should leave the references' tokens as they are.
        self.tokenized_references = self.config.references == "tokenized"
        self._codec = Codec(self.config, Conventions(**manifest["conventions"]), folder)

    @classmethod
    def load(cls, folder: Path) -> "PreparedCorpus":
        """Open a folder that `prepare_corpus` wrote."""
        path = Path(folder) / MANIFEST
        if not path.is_file():
            raise UserError(f"{folder} holds no prepared corpus; run the prepare stage")
        cure = f"delete {folder} and prepare it again"
        manifest = read_versioned(path, FORMAT, cure)
        try:
            return cls(Path(folder), manifest)
        except (KeyError, TypeError):
            raise damaged(path, "a key is missing or unknown", cure) from None

    def sources(self, split: str) -> Path:
        """The readable sources of valid or test, line for line with the encoded files."""
        return self.folder / READABLE_FILES[0].format(split)

    def references(self, split: str) -> Path:
        """The references of valid or test, line for line with the encoded files."""
        return self.folder / READABLE_FILES[1].format(split)

    def encode(self, text: str, side: str) -> str:
        """The model's tokens for a "source" or "target" sentence, written as the corpus is."""
        index = {"source": 0, "target": -1}[side]
        raw = " ".join(unicodedata.normalize("NFC", text).split())
        return " ".join(self._codec.pieces(self._codec.words(raw, index), index))

    def decode(self, line: str) -> str:
        """Turn a line of the model's output into text that is comparable with the references."""
        return self._codec.decode(line)
