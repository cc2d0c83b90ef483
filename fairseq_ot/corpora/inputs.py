"""Every file that a recipe's `data:` section names."""

import dataclasses
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fairseq_ot.corpora import more_tests
from fairseq_ot.corpora.binarized import BinaryReader
from fairseq_ot.corpora.catalog import CORPORA
from fairseq_ot.corpora.config import DataConfig
from fairseq_ot.corpora.download import Task, download_missing
from fairseq_ot.corpora.markup import own_sentences
from fairseq_ot.corpora.needs import Needs, data_needs
from fairseq_ot.corpora.origins import fingerprint_data, fingerprint_vocabulary
from fairseq_ot.corpora.own import find_files
from fairseq_ot.corpora.prepare import prepare_corpus
from fairseq_ot.corpora.prepared import PreparedCorpus
from fairseq_ot.corpora.subwords import MODEL_FILES, adopt_model
from fairseq_ot.corpora.text import Warn, decode_lines, held_whole, read_whole
from fairseq_ot.errors import UserError


class Inputs:
    def __init__(self, config: DataConfig, data_dir: Path | None = None) -> None:
        self.config = config
        self.data_dir = data_dir

    def needs(self) -> Needs:
        return data_needs(self.config, self.data_dir)

    def download(self, task: Task) -> None:
        if self.config.corpus in CORPORA and self.data_dir is None:
            download_missing(CORPORA[self.config.corpus], task)

    def digest(self) -> str:
        return fingerprint_data(self.config, self.data_dir)

    def vocabulary_digest(self) -> str | None:
        return fingerprint_vocabulary(self.config, self.data_dir)

    def origin_of_test(self, name: str, folder: Path) -> dict[str, Any]:
        corpus = PreparedCorpus.load(folder, [])
        return more_tests.origin_of_test(corpus, self.config, name, self.data_dir)

    def renew_subword_model(self, folder: Path) -> None:
        if not self.config.subword_model or self.config.needs_subword_model:
            return
        try:
            (path,) = find_files(self.config, "subword_model", self.data_dir)
        except UserError:
            if (folder / MODEL_FILES[self.config.subwords]).exists():
                return
            raise
        adopt_model(self.config, path, folder)


def prepare_splits(
    inputs: Inputs,
    out_dir: Path,
    progress: Callable[[str], None] | None = None,
    read_binary: BinaryReader | None = None,
) -> PreparedCorpus:
    config = dataclasses.replace(inputs.config, more_tests={})
    return prepare_corpus(config, out_dir, inputs.data_dir, progress, read_binary=read_binary)


def add_test(corpus: PreparedCorpus, inputs: Inputs, name: str) -> None:
    more_tests.add_test(corpus, inputs.config, name, inputs.data_dir)


def read_sentences(file: str, warn: Warn | None = None) -> list[str]:
    if file != "-":
        return list(own_sentences(iter(read_whole(file, warn=warn)), file))
    name = "standard input"
    lines = held_whole(decode_lines(sys.stdin.buffer, name, warn=warn), name)
    return list(own_sentences(iter(lines), name))
