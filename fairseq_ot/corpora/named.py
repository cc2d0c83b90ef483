"""Reading a named corpus from a folder of its archives or files."""

from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from fairseq_ot.corpora import iwslt14
from fairseq_ot.corpora.archives import is_archive, member_names, read_member
from fairseq_ot.corpora.catalog import Corpus, Part, Remote
from fairseq_ot.corpora.checksums import matches
from fairseq_ot.corpora.config import DataConfig, Row, languages
from fairseq_ot.corpora.download import describe
from fairseq_ot.corpora.locate import Listing
from fairseq_ot.corpora.markup import strip_markup, unescape
from fairseq_ot.corpora.parallel import zip_sides
from fairseq_ot.corpora.reading import Reading
from fairseq_ot.corpora.text import read_lines
from fairseq_ot.errors import UserError

# A training set below this share of the release's is an excerpt.
_EXCERPT_SHARE = 0.01

_Found = list[tuple[Part | None, list[Path]]]
"""The files of each part of a split. Plain training files belong to no part."""


class Release:
    """The files of a named corpus in one folder."""

    def __init__(self, corpus: Corpus, config: DataConfig, folder: Path) -> None:
        self._corpus = corpus
        self._config = config
        self._folder = folder
        self._listing = Listing.of_folder(folder, corpus)
        self._members = cache(self._open_archive)
        self.reading = Reading(conventions=corpus.conventions, hold_out_every=corpus.hold_out_every)
        self.reading.official = True
        for split in corpus.splits:
            found = self._find_training() if split == "train" else self._find(split)
            self.reading.files[split] = list(dict.fromkeys(p for _, paths in found for p in paths))
            self.reading.splits[split] = self._read_split(split, found)

    def _find(self, split: str) -> _Found:
        found: _Found = []
        for part in self._corpus.splits[split]:
            names = self._listing.find_part(part)
            if names is None:
                files = " and ".join(Path(name).name for name in part.layouts[0])
                raise UserError(
                    f"{self._corpus.name} needs {files}, which {self._folder} lacks; "
                    f"download {describe(part.mirrors[0])} into that folder"
                )
            found.append((part, [self._folder / name for name in names]))
        return found

    def _find_training(self) -> _Found:
        """The release's files or, if those are missing or a mere excerpt, plain ones."""
        parts = self._corpus.splits["train"]
        if all(self._listing.find_part(part) for part in parts):
            found = self._find("train")
            if not self._is_excerpt(found):
                return found
        names = self._listing.find_plain_training_files()
        if names is None or names == self._listing.find_part(parts[0]):
            return self._find("train")
        self._warn_unofficial(
            f"{' and '.join(names)} stood in for the training files of {self._corpus.name}"
        )
        return [(None, [self._folder / name for name in names])]

    def _is_excerpt(self, found: _Found) -> bool:
        paths = [paths[0] for _, paths in found]
        if any(is_archive(path.name) for path in paths):
            return False
        enough = self._corpus.sizes["train"] * _EXCERPT_SHARE
        lines = (line for path in paths for line in read_lines(path))
        return not any(number >= enough for number, _ in enumerate(lines))

    def _read_split(self, split: str, found: _Found) -> Iterator[Row]:
        rows: Iterable[Row] = self._read_counted(split, found)
        if self._corpus.name == "iwslt14" and split == "test":
            rows = iwslt14.clean_test(rows, self._config.mend, self.reading.warnings)
        elif self._corpus.name == "iwslt14":
            rows = iwslt14.clean_training(rows, self.reading.dropped)
        step = 1 if languages(self._config) == self._corpus.languages else -1
        unknown = self._corpus.conventions.unknown
        for row in rows:
            yield tuple(unescape(side).replace("<unk>", unknown) for side in row[::step])

    def _read_counted(self, split: str, found: _Found) -> Iterator[Row]:
        count = 0
        for part, paths in found:
            for row in self._read_part(part, paths):
                count += 1
                yield tuple(" ".join(side.split()) for side in row)
        expected = self._corpus.sizes[split]
        slack = self._corpus.slack if split == "train" else 0
        if abs(count - expected) > slack * expected:
            size = f"about {expected:,}" if slack else f"{expected:,}"
            self._warn_unofficial(
                f"read {count:,} {split} examples; {self._corpus.name} has {size}"
            )

    def _read_part(self, part: Part | None, paths: list[Path]) -> Iterator[Row]:
        if part is None or not is_archive(paths[0].name):
            sides = [strip_markup(read_lines(path), path.name) for path in paths]
            return zip_sides(sides, [str(path) for path in paths])
        archive = paths[0]
        names = self._members(archive, part.mirrors).find(part.layouts)
        if names is None:
            raise UserError(
                f"{archive} does not hold {' and '.join(part.layouts[0])}; "
                f"replace it with {describe(part.mirrors[0])}"
            )
        sides = [strip_markup(read_member(archive, name), Path(name).name) for name in names]
        return zip_sides(sides, [f"{name} in {archive}" for name in names])

    def _open_archive(self, archive: Path, mirrors: tuple[tuple[Remote, ...], ...]) -> Listing:
        """A user may have repacked an archive, so a wrong checksum here only warns."""
        for remote in (mirror[0] for mirror in mirrors):
            checked = remote.name == archive.name and remote.checksum
            if checked and not matches(archive, checked):
                warn = self._warn_unofficial if remote.confirmed else self.reading.warnings.append
                warn(f"{archive.name} does not have the checksum reported for {remote.url}")
        return Listing(archive, member_names(archive), self._corpus)

    def _warn_unofficial(self, fact: str) -> None:
        self.reading.official = False
        self.reading.warnings.append(f"not the official corpus: {fact}")
