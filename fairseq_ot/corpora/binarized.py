"""Finding the splits and dictionaries in a folder that `fairseq-preprocess` wrote."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from fairseq_ot.corpora.config import SPLITS, DataConfig, Row, languages
from fairseq_ot.corpora.parallel import zip_sides
from fairseq_ot.corpora.reading import Reading
from fairseq_ot.errors import UserError
from fairseq_ot.paths import expand_home

BinaryReader = Callable[[Path, Path], Iterator[str]]
"""From the path of a .bin and .idx file less that ending, and a dictionary, to lines of tokens."""

_ROLES = (("src", "tgt"), ("src", "trg"), ("source", "target"))


def open_binarized(config: DataConfig, folder: Path, read: BinaryReader | None) -> Reading:
    """The splits that the recipe does not give otherwise. Only reading them needs `read`."""
    folder = folder / expand_home(str(config.binarized))
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder; correct data.binarized or --data-dir")
    dictionaries, endings = _file_names(config, folder)
    reading = Reading(dictionaries=[folder / name for name in dictionaries])
    for split in SPLITS:
        if getattr(config, split) is not None:
            continue
        shards = [[folder / (split + ending) for ending in endings]]
        # fairseq trains on train1, train2 and so on as well.
        while split == "train" and (folder / f"train{len(shards)}{endings[0]}.idx").exists():
            shards.append([folder / f"train{len(shards)}{ending}" for ending in endings])
        files = [Path(f"{p}.{kind}") for shard in shards for p in shard for kind in ("idx", "bin")]
        for path in [*reading.dictionaries, *files]:
            if not path.is_file():
                optional = split != "train" and path in files
                cure = f"set data.{split} to files or a number" if optional else "restore it"
                raise UserError(f"{path} does not exist; {cure}")
        reading.files[split] = files
        reading.splits[split] = _rows(shards, reading.dictionaries, read)
        reading.segmented.add(split)
    return reading


def _file_names(config: DataConfig, folder: Path) -> tuple[list[str], list[str]]:
    """For each side, its dictionary's name and what follows the split in its files' names."""
    if not config.source and (folder / "train.idx").exists():
        return ["dict.txt"], [""]
    for sides in (languages(config), *_ROLES) if config.source else ():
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


def _rows(
    shards: list[list[Path]], dictionaries: list[Path], read: BinaryReader | None
) -> Iterator[Row]:
    if read is None:
        raise UserError("only fairseq reads data.binarized; prepare it with `fairseq-ot run`")
    for shard in shards:
        sides = [read(*side) for side in zip(shard, dictionaries, strict=True)]
        yield from zip_sides(sides, [f"{prefix}.bin" for prefix in shard])
