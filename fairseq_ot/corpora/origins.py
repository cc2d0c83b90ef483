"""Where a recipe's text comes from: the user's files, a named corpus, or the grammar."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from fairseq_ot.corpora import synthetic
from fairseq_ot.corpora.catalog import CORPORA
from fairseq_ot.corpora.checksums import sha256
from fairseq_ot.corpora.config import SPLITS, DataConfig, check_choice, check_settings, languages
from fairseq_ot.corpora.download import download_corpus
from fairseq_ot.corpora.named import Release
from fairseq_ot.corpora.own import check_own, open_own
from fairseq_ot.corpora.reading import Conventions, Reading
from fairseq_ot.errors import UserError

_SYNTHETIC = "synthetic"
_SYNTHETIC_LANGUAGES = ("de", "en")


def check_data(config: DataConfig) -> None:
    """Raise UserError if the settings cannot work. No file is opened."""
    check_settings(config)
    if config.corpus is None:
        check_own(config)
        return
    check_choice("corpus", config.corpus, (*CORPORA, _SYNTHETIC))
    for key in (*SPLITS, "columns"):
        if getattr(config, key) is not None:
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
        files = open_corpus(config, data_dir, lambda status: None).files
        digests = {
            path: sha256(path) for path in {path for paths in files.values() for path in paths}
        }
        parts += [f"{split}:{digests[path]}" for split, paths in files.items() for path in paths]
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()


def open_corpus(
    config: DataConfig, data_dir: Path | None, progress: Callable[[str], None]
) -> Reading:
    """Find the corpus's files. The network is used only for a named corpus without `data_dir`."""
    folder = None if data_dir is None else Path(data_dir)
    if config.corpus is None:
        return open_own(config, folder)
    if config.corpus == _SYNTHETIC:
        step = 1 if languages(config) == _SYNTHETIC_LANGUAGES else -1
        reading = Reading(conventions=Conventions(tokenized=True))
        for split, rows in synthetic.generate().items():
            reading.splits[split] = [row[::step] for row in rows]
        return reading
    corpus = CORPORA[config.corpus]
    return Release(corpus, config, folder or download_corpus(corpus, progress)).reading
