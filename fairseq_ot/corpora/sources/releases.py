"""A named corpus, found in a folder of its archives or files, however they were unpacked."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from fairseq_ot.corpora.config import DataConfig
from fairseq_ot.corpora.files.columns import Row
from fairseq_ot.corpora.files.markup import read_released, unescape, zip_sides
from fairseq_ot.corpora.files.text import File, composed, is_archive, member_names, unpacked_name
from fairseq_ot.corpora.selection import length_fault
from fairseq_ot.corpora.sources.catalog import CORPORA, Corpus, Layout, Part
from fairseq_ot.corpora.sources.download import describe, matches
from fairseq_ot.corpora.sources.source import Source
from fairseq_ot.corpora.tokens.codec import moses_tokenize
from fairseq_ot.errors import UserError

SEARCH_DEPTH = 5
UNOFFICIAL = "not the official corpus: "
"""How a warning begins that the report shows beside the scores."""
# A training set below this share of the release's is an excerpt.
_EXCERPT_SHARE = 0.01

# In IWSLT14's test set, counted from 0: English line 1793 translates German lines 1793 and
# 1794, and German line 1864 is English lines 1863 and 1864. The pairs between are off by one.
_TEST_SIZE = 6750
_SPLIT_GERMAN = 1793
_SPLIT_ENGLISH = 1863


_Found = list[tuple[Part | None, list[Path]]]
"""The files of each part of a split. Plain training files belong to no part."""


class Released(Source):
    """One split of a named corpus, from the files of `listing`."""

    official = True

    def __init__(self, config: DataConfig, split: str, listing: "Listing") -> None:
        super().__init__([])
        self._config = config
        self._split = split
        self._listing = listing
        self._corpus = listing.corpus
        self._found = self._find_training() if split == "train" else self._find()
        self.files += dict.fromkeys(path for _, paths in self._found for path in paths)

    def __iter__(self) -> Iterator[Row]:
        rows: Iterable[Row] = self._read_counted()
        if self._corpus.name == "iwslt14" and self._split == "test":
            rows = _mend_iwslt14(rows, self._config.mend, self.warnings)
        elif self._corpus.name == "iwslt14":
            rows = _clean_iwslt14(rows, self.dropped)
        step = 1 if self._config.languages == self._corpus.languages else -1
        unknown = self._corpus.conventions.unknown
        for row in rows:
            yield tuple([unescape(side).replace("<unk>", unknown) for side in row[::step]])

    def _find(self) -> _Found:
        found: _Found = []
        folder = self._listing.origin
        for part in self._corpus.splits[self._split]:
            if (names := self._listing.find_part(part)) is None:
                files = " and ".join(Path(name).name for name in part.layouts[0])
                raise UserError(
                    f"{self._corpus.name} needs {files}, which {folder} lacks; "
                    f"download {describe(part.mirrors[0])} into that folder"
                )
            found.append((part, [folder / name for name in names]))
        return found

    def _find_training(self) -> _Found:
        """The release's files or, if those are missing or a mere excerpt, plain ones."""
        parts = self._corpus.splits["train"]
        if all(map(self._listing.find_part, parts)) and not self._is_excerpt(found := self._find()):
            return found
        names = self._listing.find_plain_training_files()
        if names is None or names == self._listing.find_part(parts[0]):
            return self._find()
        self._warn_unofficial(
            f"{' and '.join(names)} stood in for the training files of {self._corpus.name}"
        )
        return [(None, [self._listing.origin / name for name in names])]

    def _is_excerpt(self, found: _Found) -> bool:
        paths = [paths[0] for _, paths in found]
        if any(map(is_archive, paths)):
            return False
        enough = self._corpus.sizes["train"] * _EXCERPT_SHARE
        lines = (line for path in paths for line in File(path).lines())
        return not any(number >= enough for number, _ in enumerate(lines))

    def _read_counted(self) -> Iterator[Row]:
        count = 0
        archives: dict[Path, Listing] = {}
        for part, paths in self._found:
            files = [File(path) for path in paths]
            if part and is_archive(archive := paths[0]):
                archives[archive] = archives.get(archive) or self._open_archive(archive, part)
                if (names := archives[archive].find(part.layouts)) is None:
                    raise UserError(
                        f"{archive} does not hold {' and '.join(part.layouts[0])}; "
                        f"replace it with {describe(part.mirrors[0])}"
                    )
                files = [File(archive, name) for name in names]
            for row in zip_sides([read_released(file) for file in files], files):
                count += 1
                yield tuple([" ".join(composed(side).split()) for side in row])
        expected = self._corpus.sizes[self._split]
        slack = self._corpus.slack if self._split == "train" else 0
        if abs(count - expected) > slack * expected:
            size = f"about {expected:,}" if slack else f"{expected:,}"
            self._warn_unofficial(
                f"read {count:,} {self._split} examples; {self._corpus.name} has {size}"
            )

    def _open_archive(self, archive: Path, part: Part) -> "Listing":
        """A user may have repacked an archive, so a wrong checksum here is no error."""
        for remote in (mirror[0] for mirror in part.mirrors):
            if remote.name == archive.name and not matches(archive, remote.checksum):
                warn = self._warn_unofficial if remote.confirmed else self.warnings.append
                warn(f"{archive.name} does not have the checksum reported for {remote.url}")
        return Listing(archive, member_names(archive), self._corpus)

    def _warn_unofficial(self, fact: str) -> None:
        self.official = False
        self.warnings.append(UNOFFICIAL + fact)


class Listing:
    """The files below `origin`, a folder or an archive, as paths relative to it."""

    def __init__(self, origin: Path, names: Sequence[str], corpus: Corpus) -> None:
        self.origin = origin
        self._names = sorted(names)
        self.corpus = corpus

    @classmethod
    def of_folder(cls, folder: Path, corpus: Corpus) -> "Listing":
        """List a folder, leaving out subfolders that are hidden or named after another corpus."""
        if not folder.is_dir():
            raise UserError(f"{folder} is not a folder; give --data-dir the folder of the corpus")
        return cls(folder, list(_walk(folder, corpus)), corpus)

    def find_part(self, part: Part) -> list[str] | None:
        """The part's text files, or else an archive that holds them."""
        archives = [(m[0].name,) for m in part.mirrors if is_archive(m[0].name)]
        return self.find([*part.layouts, *archives])

    def find_plain_training_files(self) -> list[str] | None:
        """train.de and train.en or their like; for one language, any train*.txt or train*.en."""
        codes = self.corpus.languages
        if len(codes) == 2:
            layout = tuple(f"train.{code}" for code in codes)
            return self.find([layout]) if len(set(codes)) == 2 else None
        pattern = rf"train.*\.(txt|{codes[0]})"
        paths = [PurePosixPath(n) for n in self._names if re.fullmatch(pattern, unpacked_name(n))]
        if not paths:
            return None
        # The folder is chosen first, or another corpus's file could win by its name.
        folder = self._choose(list({path.parent for path in paths}), PurePosixPath("train*"))
        return [str(next(path for path in paths if path.parent == folder))]

    def find(self, layouts: Sequence[Layout]) -> list[str] | None:
        """The files of the first layout whose files are all in one folder, compressed or not."""
        for layout in layouts:
            wanted = [unpacked_name(name) for name in layout]
            folders: dict[PurePosixPath, dict[str, str]] = {}
            for name in self._names:
                if (plain := unpacked_name(name)) in wanted:
                    folders.setdefault(PurePosixPath(name).parent, {}).setdefault(plain, name)
            complete = [folder for folder, files in folders.items() if len(files) == len(wanted)]
            if complete:
                files = folders[self._choose(complete, PurePosixPath(layout[0]))]
                return [files[name] for name in wanted]
        return None

    def _choose(self, folders: list[PurePosixPath], wanted: PurePosixPath) -> PurePosixPath:
        """Prefer a folder named as in the release, then after the corpus, then near the top."""

        def rank(folder: PurePosixPath) -> tuple[bool, bool, bool, int]:
            path = str(folder).lower()
            return (
                not (folder.name and folder.name == wanted.parent.name),
                self.corpus.name not in path,
                self.corpus.family not in path,
                len(folder.parts),
            )

        best, *others = sorted(folders, key=rank)
        if others and rank(others[0]) == rank(best):
            raise UserError(
                f"{self.origin} has {wanted.name} in both {best} and {others[0]}; "
                "move one away, or give --data-dir a folder with only the right one"
            )
        return best


def _walk(top: Path, corpus: Corpus) -> Iterator[str]:
    foreign = {other.family for other in CORPORA.values()} - {corpus.family}

    def is_wanted(name: str) -> bool:
        is_foreign = corpus.family not in name and any(family in name for family in foreign)
        return not (name.startswith((".", "__macosx")) or is_foreign)

    for folder, subfolders, files in os.walk(top, followlinks=True):
        relative = Path(folder).relative_to(top)
        deep = len(relative.parts) >= SEARCH_DEPTH
        subfolders[:] = [] if deep else [name for name in subfolders if is_wanted(name.lower())]
        yield from ((relative / name).as_posix() for name in files)


def _clean_iwslt14(rows: Iterable[Row], dropped: Counter[str]) -> Iterator[Row]:
    """Drop and count the (German, English) pairs that fairseq's example drops.

    This runs whatever the recipe's tokenizer is, since the valid split is every 23rd survivor.
    """
    for german, english in rows:
        tokens = moses_tokenize(german, "de"), moses_tokenize(english, "en")
        if fault := length_fault([len(side) for side in tokens], 175, 1.5):
            dropped[fault] += 1
        else:
            yield german, english


def _mend_iwslt14(rows: Iterable[Row], mend: bool, warnings: list[str]) -> list[Row]:
    """Straighten the apostrophes and, if asked, realign the 72 shifted pairs."""
    pairs = [tuple(side.replace("’", "'") for side in row) for row in rows]
    if not mend:
        return pairs
    german, english = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    if len(pairs) != _TEST_SIZE or english[_SPLIT_ENGLISH + 1].split() != ["century", "."]:
        warnings.append("this test set lacks IWSLT14's known misalignment, so none was mended")
        return pairs
    for lines, first in ((german, _SPLIT_GERMAN), (english, _SPLIT_ENGLISH)):
        lines[first : first + 2] = [" ".join(lines[first : first + 2])]
    return list(zip(german, english, strict=True))
