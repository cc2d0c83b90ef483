"""The user's own files, as a recipe names them."""

from collections.abc import Iterator
from pathlib import Path

from fairseq_ot.corpora.config import DataConfig
from fairseq_ot.corpora.files.columns import Columns, Row, listed
from fairseq_ot.corpora.files.formats import by_language, prefix_and_code, read_examples
from fairseq_ot.corpora.files.text import unpacked_name
from fairseq_ot.corpora.sources.source import Source
from fairseq_ot.errors import UserError
from fairseq_ot.files import expand_home


class LocalFiles(Source):
    """The corpora under one key, such as `train` or `more_tests.news`, one after another."""

    def __init__(self, config: DataConfig, key: str, folder: Path) -> None:
        self.segmented = config.segmented and "." not in key
        self._corpora: list[tuple[list[Path], Columns]] = []
        for names, columns in config.corpora(key):
            found = [_file_or_prefix(folder / expand_home(name), key, columns) for name in names]
            if all(len(paths) == 1 for paths in found):
                found = [[path for (path,) in found]]
            self._corpora += [(paths, columns) for paths in found]
        super().__init__(path for paths, _ in self._corpora for path in paths)

    def __iter__(self) -> Iterator[Row]:
        for paths, columns in self._corpora:
            yield from read_examples(paths, columns, self.warnings.append)


def existing(path: Path, key: str) -> Path:
    """`path`, if it is a file. A resumed run reads its inputs again, so a pipe will not do."""
    if not path.exists():
        raise UserError(f"{path} does not exist; correct data.{key} or --data-dir")
    if not path.is_file():
        is_binary = key == "train" and any(path.glob("train*.idx"))
        cure = "give it as data.binarized" if is_binary else f"name a file in data.{key}"
        raise UserError(f"{path} is a folder or a pipe; {cure}")
    return path.absolute() if str(path) == "-" else path


def _file_or_prefix(path: Path, key: str, columns: Columns) -> list[Path]:
    """The file, or else the file of each side whose name goes on with its language's code."""
    languages = columns.languages
    if path.is_file() or not path.parent.is_dir() or len(set(languages)) < len(languages):
        return [existing(path, key)]
    names = sorted((each.name for each in path.parent.iterdir()), key=_plain_first)
    names = [name for name in names if prefix_and_code(name)[0] == path.name]
    if not any(sides := by_language(names, languages)):
        return [existing(path, key)]
    for side in sides:
        if len({prefix_and_code(name) for name in side}) > 1:
            raise UserError(f"{listed(side)} all fit one side; name the two files in data.{key}")
    files = [
        side[0] if side else f"{path.name}.{code}"
        for side, code in zip(sides, languages, strict=True)
    ]
    return [existing(path.with_name(name), key) for name in files]


def _plain_first(name: str) -> tuple[str, int]:
    """Plain text sorts before markup, and each before its compressed copies."""
    endings = (".gz", ".bz2", ".xz", ".zip", ".zst")
    rank = next((n for n, ending in enumerate(endings, 1) if name.endswith(ending)), 0)
    return unpacked_name(name.removesuffix(".zip")), rank
