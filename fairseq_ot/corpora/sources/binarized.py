"""The splits and dictionaries in a folder that `fairseq-preprocess` wrote."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from fairseq_ot.corpora.config import DataConfig
from fairseq_ot.corpora.files.columns import Row
from fairseq_ot.corpora.files.markup import zip_sides
from fairseq_ot.corpora.sources.source import Source
from fairseq_ot.errors import UserError
from fairseq_ot.files import expand_home

BinaryReader = Callable[[Path, Path], Iterator[str]]
"""From the path of a .bin and .idx file less that ending, and a dictionary, to lines of tokens."""

_ROLES = (("src", "tgt"), ("src", "trg"), ("source", "target"))


class Binarized(Source):
    """Reading it needs `reader` to be set, since this package does without fairseq."""

    segmented = True
    reader: BinaryReader | None = None

    def __init__(self, config: DataConfig, split: str, folder: Path) -> None:
        folder = folder / expand_home(str(config.binarized))
        if not folder.is_dir():
            raise UserError(f"{folder} is not a folder; correct data.binarized or --data-dir")
        dictionaries, endings = _file_names(config, folder)
        self.dictionaries = [folder / name for name in dictionaries]
        shards = [split]
        # fairseq trains on train1, train2 and so on as well.
        while split == "train" and (folder / f"train{len(shards)}{endings[0]}.idx").exists():
            shards.append(f"train{len(shards)}")
        self._shards = [[folder / (shard + ending) for ending in endings] for shard in shards]
        prefixes = (prefix for shard in self._shards for prefix in shard)
        super().__init__(Path(f"{prefix}.{kind}") for prefix in prefixes for kind in ("idx", "bin"))
        for path in [*self.dictionaries, *self.files]:
            if not path.is_file():
                optional = split != "train" and path in self.files
                cure = f"set data.{split} to files or a number" if optional else "restore it"
                raise UserError(f"{path} does not exist; {cure}")

    def __iter__(self) -> Iterator[Row]:
        if self.reader is None:
            raise UserError("only fairseq reads data.binarized; prepare it with `fairseq-ot run`")
        for shard in self._shards:
            sides = [self.reader(*side) for side in zip(shard, self.dictionaries, strict=True)]
            yield from zip_sides(sides, [f"{prefix}.bin" for prefix in shard])


def _file_names(config: DataConfig, folder: Path) -> tuple[list[str], list[str]]:
    """For each side, its dictionary's name and what follows the split in its files' names."""
    if not config.source and (folder / "train.idx").exists():
        return ["dict.txt"], [""]
    for sides in (config.languages, *_ROLES) if config.source else ():
        for pair in ("-".join(sides), "-".join(sides[::-1])):
            if (folder / f"train.{pair}.{sides[0]}.idx").exists():
                return [f"dict.{s}.txt" for s in sides], [f".{pair}.{s}" for s in sides]
    names = (re.fullmatch(r"train\.(.+)\.[^.]+\.idx", path.name) for path in folder.iterdir())
    if pairs := sorted({match[1] for match in names if match}):
        raise UserError(
            f"{folder} holds {' and '.join(pairs)}; set data.source and data.target to those names"
        )
    if (folder / "train.idx").exists():
        raise UserError(f"{folder} holds one side only, for a language model; remove data.source")
    raise UserError(
        f"{folder} has no train*.idx file; set data.binarized to fairseq-preprocess's --destdir"
    )
