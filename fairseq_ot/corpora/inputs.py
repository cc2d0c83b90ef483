"""Every file that a recipe's `data:` section names: found once, and hashed once."""

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from fairseq_ot.corpora.config import SPLITS, DataConfig
from fairseq_ot.corpora.files.text import COMPRESSED_SUFFIXES, sha256
from fairseq_ot.corpora.sources.binarized import Binarized
from fairseq_ot.corpora.sources.catalog import CORPORA, Conventions, Remote
from fairseq_ot.corpora.sources.download import (
    Task,
    corpus_cache,
    download_missing,
    missing_downloads,
)
from fairseq_ot.corpora.sources.local import LocalFiles, existing
from fairseq_ot.corpora.sources.releases import Listing, Released
from fairseq_ot.corpora.sources.source import Source
from fairseq_ot.corpora.sources.synthetic import Synthetic
from fairseq_ot.corpora.tokens.subwords import MBERT, adopt_models, stored_models
from fairseq_ot.errors import UserError
from fairseq_ot.files import expand_home

# Measured on Multi30k: the tokens as text and in binary against the raw text, and that against
# its gzip files.
_PREPARED_PER_BYTE = 2.5
_TEXT_PER_PACKED_BYTE = 3.3
_PACKED_SUFFIXES = (*COMPRESSED_SUFFIXES, ".zip", ".tgz", ".parquet", ".bin")
_SYNTHETIC_BYTES = 1_200_000


@dataclass(frozen=True)
class Needs:
    """What preparing will take. `problems` are one-line errors, and `prepared_bytes` is rough."""

    problems: list[str]
    downloads: list[Remote]
    cache: Path | None
    prepared_bytes: int
    needs_mbert: bool = False

    @property
    def download_bytes(self) -> int:
        return sum(remote.size for remote in self.downloads)

    def lines(self) -> list[str]:
        """What is downloaded, in plain sentences."""
        lines = [f"Downloads {remote.name} from {remote.url}" for remote in self.downloads]
        if self.downloads:
            lines.append(
                f"The downloads take about {megabytes(self.download_bytes)} in {self.cache}"
            )
        else:
            lines.append("No corpus is downloaded")
        if self.needs_mbert:
            lines.append(f"Downloads the tokenizer of {MBERT}, unless the hub's cache has it")
        return [*lines, f"The prepared data takes roughly {megabytes(self.prepared_bytes)}"]


class Inputs:
    """`data_dir` holds a named corpus, which is otherwise downloaded, or starts relative paths."""

    def __init__(self, config: DataConfig, data_dir: Path | None = None) -> None:
        config.check()
        self.config = config
        self.data_dir = data_dir
        self.release = CORPORA.get(config.corpus or "")
        self.source = cache(self._source)
        self._folder = Path(data_dir or "")
        self._sha256 = cache(sha256)

    @property
    def splits(self) -> dict[str, Source]:
        """Those that are not held out of `train`. A named corpus must be downloaded first."""
        return {split: self.source(split) for split in self._split_names()}

    @property
    def conventions(self) -> Conventions:
        if self.release:
            return self.release.conventions
        return Conventions(tokenized=self.config.corpus is not None)

    @property
    def subword_models(self) -> list[Path]:
        return self._vocabulary("subword_model")

    @property
    def dictionaries(self) -> list[Path]:
        """One for each side, if the user has any."""
        if self.config.binarized and isinstance(train := self.source("train"), Binarized):
            return train.dictionaries
        paths = self._vocabulary("dictionary")
        return [paths[0], paths[-1]][: len(self.config.languages)] if paths else []

    def needs(self) -> Needs:
        """Found without the network and without writing anything."""
        config, release = self.config, self.release
        files: list[Path] = []
        problems: list[str] = []
        keys = [] if release and self.data_dir is None else self._split_names()
        keys += [f"more_tests.{name}" for name in config.more_test_names]
        finders: list[Callable[[], object]] = [partial(self.source, key) for key in keys]
        finders += [partial(self._vocabulary, key) for key in ("subword_model", "dictionary")]
        for find in finders:
            try:
                if isinstance(found := find(), LocalFiles | Binarized):
                    files += found.files
            except UserError as error:
                problems.append(str(error))
        downloads, folder, text_bytes = [], None, sum(map(_text_bytes, files))
        if release:
            if self.data_dir is None:
                downloads, folder = missing_downloads(release), corpus_cache(release)
            sizes = (min(n, getattr(config, f"max_{s}") or n) for s, n in release.sizes.items())
            text_bytes += sum(sizes) * release.example_bytes
        elif config.corpus:
            text_bytes += _SYNTHETIC_BYTES
        size, needs_mbert = round(text_bytes * _PREPARED_PER_BYTE), config.subwords == "mbert"
        return Needs(list(dict.fromkeys(problems)), downloads, folder, size, needs_mbert)

    def download(self, task: Task) -> None:
        """Fetch what the cache lacks of a named corpus, unless `data_dir` holds it."""
        if self.release and self.data_dir is None:
            download_missing(self.release, task)

    def digest(self) -> str:
        """Changes when the content of a split's file does. Run folders store it.

        Downloads are pinned by their checksums, so for them the corpus's name stands in.
        """
        files = {}
        if not self.release or self.data_dir is not None:
            files = {split: source.files for split, source in self.splits.items()}
        if self.config.binarized:
            files["dictionaries"] = self.dictionaries
        parts = (f"{key}:{self._sha256(path)}" for key, paths in files.items() for path in paths)
        return _digest([str(self.config.corpus), *parts])

    def vocabulary_digest(self) -> str | None:
        """The like for the user's dictionaries, and the subword model that cuts the corpus."""
        paths = self._vocabulary("dictionary")
        paths += self.subword_models if self.config.needs_subword_model else []
        return _digest(map(self._sha256, paths)) if paths else None

    def describe(self, source: Source) -> list[dict[str, str]]:
        """The source's files, as a manifest lists them."""
        return [{"name": path.name, "sha256": self._sha256(path)} for path in source.files]

    def origin_of_test(self, name: str, folder: Path) -> dict[str, Any]:
        """All that decides how the set `name` of `more_tests` is added to the corpus there."""
        files = self.describe(self.source(f"more_tests.{name}"))
        if self.config.subwords in ("sentencepiece", "bpe"):
            models = dict.fromkeys(model.path for model in stored_models(self.config, folder))
            files += [{"name": p.name, "sha256": sha256(p)} for p in models if p.exists()]
        setting = json.loads(json.dumps(self.config.more_tests[name], default=str))
        return {"setting": setting, "inputs": files}

    def renew_subword_model(self, folder: Path) -> None:
        """For a corpus that came as tokens, the model only cuts new text, and may come later."""
        if not self.config.subword_model or self.config.needs_subword_model:
            return
        try:
            paths = self.subword_models
        except UserError:
            if stored_models(self.config, folder)[0].path.exists():
                return
            raise
        adopt_models(self.config, folder, paths)

    def _split_names(self) -> list[str]:
        """In the order of the stored digests."""
        config = self.config
        if config.corpus:
            return list(self.release.splits if self.release else SPLITS)
        binarized = [s for s in SPLITS if config.binarized and getattr(config, s) is None]
        return binarized + config.own_splits

    def _source(self, key: str) -> Source:
        """A split, or `more_tests.NAME`."""
        if key not in SPLITS or key in self.config.own_splits:
            return LocalFiles(self.config, key, self._folder)
        if self.release:
            return Released(self.config, key, self._listing)
        if self.config.corpus:
            return Synthetic(key, self.config.languages)
        return Binarized(self.config, key, self._folder)

    @cached_property
    def _listing(self) -> Listing:
        corpus = CORPORA[str(self.config.corpus)]
        folder = corpus_cache(corpus) if self.data_dir is None else self._folder
        return Listing.of_folder(folder, corpus)

    def _vocabulary(self, key: str) -> list[Path]:
        names = self.config.vocabulary_files(key)
        return [existing(self._folder / expand_home(name), key) for name in names]


def megabytes(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{max(1, round(size / 1e6))} MB"


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()


def _text_bytes(path: Path) -> float:
    return path.stat().st_size * (_TEXT_PER_PACKED_BYTE if path.suffix in _PACKED_SUFFIXES else 1)
