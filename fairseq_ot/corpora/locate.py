"""Finding a release's files in a folder or an archive, however they were unpacked."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from fairseq_ot.corpora.archives import is_archive
from fairseq_ot.corpora.catalog import CORPORA, Corpus, Layout, Part
from fairseq_ot.errors import UserError

SEARCH_DEPTH = 5

_COMPRESSION = re.compile(r"\.(gz|bz2|xz)$")


class Listing:
    """The files below `origin`, a folder or an archive, as paths relative to it."""

    def __init__(self, origin: Path, names: Sequence[str], corpus: Corpus) -> None:
        self._origin = origin
        self._names = sorted(names)
        self._corpus = corpus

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
        codes = self._corpus.languages
        if len(codes) == 2:
            return (
                self.find([tuple(f"train.{code}" for code in codes)])
                if len(set(codes)) == 2
                else None
            )
        names = {_plain_name(name) for name in self._names}
        fitting = (
            name for name in sorted(names) if re.fullmatch(rf"train.*\.(txt|{codes[0]})", name)
        )
        return self.find([(name,) for name in fitting])

    def find(self, layouts: Sequence[Layout]) -> list[str] | None:
        """The files of the first layout whose files are all in one folder, compressed or not."""
        for layout in layouts:
            wanted = [_plain_name(name) for name in layout]
            folders: dict[PurePosixPath, dict[str, str]] = {}
            for name in self._names:
                if (plain := _plain_name(name)) in wanted:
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
                self._corpus.name not in path,
                self._corpus.family not in path,
                len(folder.parts),
            )

        best, *others = sorted(folders, key=rank)
        if others and rank(others[0]) == rank(best):
            raise UserError(
                f"{self._origin} has {wanted.name} in both {best} and {others[0]}; "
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


def _plain_name(path: str) -> str:
    return _COMPRESSION.sub("", path.rpartition("/")[2])
