"""What preparing a corpus will need, found without the network and without writing anything."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fairseq_ot.corpora.binarized import open_binarized
from fairseq_ot.corpora.catalog import CORPORA, Remote
from fairseq_ot.corpora.config import DataConfig, more_test_names
from fairseq_ot.corpora.download import corpus_cache, missing_downloads
from fairseq_ot.corpora.named import Release
from fairseq_ot.corpora.origins import check_data
from fairseq_ot.corpora.own import find_files, given_splits, open_more_test
from fairseq_ot.corpora.subwords import MBERT
from fairseq_ot.corpora.text import COMPRESSED_SUFFIXES
from fairseq_ot.errors import UserError

# Measured on Multi30k: the tokens as text and in binary against the raw text, and that against
# its gzip files.
_PREPARED_PER_BYTE = 2.5
_TEXT_PER_PACKED_BYTE = 3.3
_PACKED_SUFFIXES = (*COMPRESSED_SUFFIXES, ".tgz", ".parquet", ".bin")
_SYNTHETIC_BYTES = 1_200_000


@dataclass(frozen=True)
class Needs:
    """`problems` are one-line errors. `prepared_bytes` is rough, and counts no missing file."""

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


def data_needs(config: DataConfig, data_dir: Path | None = None) -> Needs:
    """Raises UserError only for settings that cannot work, whatever the files hold."""
    files, problems = _look_for_inputs(config, data_dir)
    downloads, cache, text_bytes = [], None, sum(map(_text_bytes, files))
    if corpus := CORPORA.get(config.corpus or ""):
        if data_dir is None:
            downloads, cache = missing_downloads(corpus), corpus_cache(corpus)
        counts = (min(n, getattr(config, f"max_{split}") or n) for split, n in corpus.sizes.items())
        text_bytes += sum(counts) * corpus.example_bytes
    elif config.corpus:
        text_bytes += _SYNTHETIC_BYTES
    prepared = round(text_bytes * _PREPARED_PER_BYTE)
    return Needs(problems, downloads, cache, prepared, config.subwords == "mbert")


def megabytes(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{max(1, round(size / 1e6))} MB"


def _look_for_inputs(config: DataConfig, data_dir: Path | None) -> tuple[list[Path], list[str]]:
    """The user's own files of text, and an error for each key whose files are not all there."""
    check_data(config)
    files: list[Path] = []
    problems: list[str] = []

    def attempt(find: Callable[..., object], *arguments: object) -> None:
        try:
            find(*arguments)
        except UserError as error:
            problems.append(str(error))

    for split in given_splits(config):
        attempt(lambda key: files.extend(find_files(config, key, data_dir)), split)
    for name in more_test_names(config):
        attempt(lambda key: files.extend(open_more_test(config, key, data_dir).inputs), name)
    for key in ("subword_model", "dictionary"):
        attempt(find_files, config, key, data_dir)
    if config.binarized:
        attempt(lambda: files.extend(open_binarized(config, data_dir or Path(), None).inputs))
    if config.corpus in CORPORA and data_dir is not None:
        attempt(Release, CORPORA[config.corpus], config, data_dir)
    return files, problems


def _text_bytes(path: Path) -> float:
    return path.stat().st_size * (_TEXT_PER_PACKED_BYTE if path.suffix in _PACKED_SUFFIXES else 1)
