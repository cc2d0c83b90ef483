"""Where a recipe's text comes from: the user's files, a named corpus, or the grammar."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from fairseq_ot.corpora import synthetic
from fairseq_ot.corpora.binarized import BinaryReader, open_binarized
from fairseq_ot.corpora.catalog import CORPORA
from fairseq_ot.corpora.checksums import sha256
from fairseq_ot.corpora.config import (
    SPLITS,
    DataConfig,
    check_choice,
    check_settings,
    languages,
    needs_subword_model,
)
from fairseq_ot.corpora.download import download_corpus
from fairseq_ot.corpora.named import Release
from fairseq_ot.corpora.own import add_own, check_files, find_files
from fairseq_ot.corpora.reading import Conventions, Reading
from fairseq_ot.errors import UserError

_SYNTHETIC = "synthetic"
_SYNTHETIC_LANGUAGES = ("de", "en")


def check_data(config: DataConfig) -> None:
    """Raise UserError if the settings cannot work. No file is opened."""
    check_settings(config)
    check_files(config)
    if config.corpus is None:
        return
    check_choice("corpus", config.corpus, (*CORPORA, _SYNTHETIC))
    for key in (*SPLITS, "columns", "segmented", "binarized"):
        if getattr(config, key) not in (None, False):
            raise UserError(
                f"data.{key} is for your own files, but data.corpus is {config.corpus}; "
                "set one of the two to null"
            )
    codes = CORPORA[config.corpus].languages if config.corpus in CORPORA else _SYNTHETIC_LANGUAGES
    if sorted(languages(config)) != sorted(codes):
        keys = "data.source and data.target" if len(codes) == 2 else "data.target alone"
        raise UserError(f"{config.corpus} is in {' and '.join(codes)}; set {keys} accordingly")


def fingerprint_data(config: DataConfig, data_dir: Path | None = None) -> str:
    """A digest that changes when the content of an input file does. Nothing is downloaded.

    Downloads are pinned by their checksums, so for them the corpus's name stands in.
    """
    check_data(config)
    parts = [str(config.corpus)]
    if config.corpus is None or (config.corpus in CORPORA and data_dir is not None):
        reading = _open_splits(config, data_dir, lambda status: None, None)
        files = reading.files | {"dictionaries": reading.dictionaries}
        digests = {
            path: sha256(path) for path in {path for paths in files.values() for path in paths}
        }
        parts += [f"{split}:{digests[path]}" for split, paths in files.items() for path in paths]
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()


def fingerprint_vocabulary(config: DataConfig, data_dir: Path | None = None) -> str | None:
    """The like for the user's dictionaries, and the subword model that cuts the corpus, if any."""
    keys = ["dictionary", "subword_model"] if needs_subword_model(config) else ["dictionary"]
    digests = [sha256(path) for key in keys for path in find_files(config, key, data_dir)]
    return hashlib.sha256(" ".join(digests).encode()).hexdigest() if digests else None


def open_corpus(
    config: DataConfig,
    data_dir: Path | None,
    progress: Callable[[str], None],
    read_binary: BinaryReader | None = None,
) -> Reading:
    """Find the corpus's files. The network is used only for a named corpus without `data_dir`."""
    models = find_files(config, "subword_model", data_dir)
    dictionaries = find_files(config, "dictionary", data_dir)
    reading = _open_splits(config, data_dir, progress, read_binary)
    reading.subword_model = models[0] if models else None
    if dictionaries:
        reading.dictionaries = [dictionaries[0], dictionaries[-1]][: len(languages(config))]
    return reading


def _open_splits(
    config: DataConfig,
    data_dir: Path | None,
    progress: Callable[[str], None],
    read_binary: BinaryReader | None,
) -> Reading:
    folder = None if data_dir is None else Path(data_dir)
    if config.corpus is None:
        reading = Reading()
        if config.binarized:
            reading = open_binarized(config, folder or Path(), read_binary)
        add_own(reading, config, folder)
        return reading
    if config.corpus == _SYNTHETIC:
        step = 1 if languages(config) == _SYNTHETIC_LANGUAGES else -1
        reading = Reading(conventions=Conventions(tokenized=True))
        for split, rows in synthetic.generate().items():
            reading.splits[split] = [row[::step] for row in rows]
        return reading
    corpus = CORPORA[config.corpus]
    return Release(corpus, config, folder or download_corpus(corpus, progress)).reading
