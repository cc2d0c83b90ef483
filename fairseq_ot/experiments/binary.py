"""Reading the files that `fairseq-preprocess` writes."""

import logging
import struct
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from fairseq_ot.corpora import DICTIONARY_FILES, SPECIAL_SYMBOLS, read_dictionary
from fairseq_ot.errors import UserError

_END = SPECIAL_SYMBOLS.index("</s>")


def read_symbols(folder: Path) -> dict[str, list[str]]:
    """By side, the symbols of a run's binary folder in the order of their ids."""
    names = dict(zip(("source", "target"), DICTIONARY_FILES, strict=True))
    if (folder / "dict.txt").exists():
        names = {"target": "dict.txt"}
    return {side: _symbols(folder / name) for side, name in names.items()}


def read_binary(prefix: Path, dictionary: Path) -> Iterator[str]:
    """The tokens of each sentence in PREFIX.bin and PREFIX.idx."""
    indexed_dataset = _import_quietly()
    symbols = _symbols(dictionary)
    cure = f"it is damaged, or was not made with {dictionary}; run fairseq-preprocess again"
    try:
        # fairseq's guess for its older format would cache the whole file before it reads a line.
        kind = str(indexed_dataset.infer_dataset_impl(str(prefix))).replace("cached", "lazy")
        dataset = indexed_dataset.make_dataset(str(prefix), kind, fix_lua_indexing=True)
        for index in range(len(dataset)):
            ids = dataset[index].tolist()
            if ids and ids[-1] == _END:
                ids.pop()
            yield " ".join([symbols[number] for number in ids])
    except (AssertionError, IndexError, KeyError, TypeError, ValueError, struct.error):
        raise UserError(f"cannot read {prefix}.bin: {cure}") from None


def _import_quietly() -> ModuleType:
    """Unless logging has a handler, importing fairseq makes every library print its INFO lines."""
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        from fairseq.data import indexed_dataset
    finally:
        logging.root.removeHandler(handler)
    return indexed_dataset


def _symbols(dictionary: Path) -> list[str]:
    return [*SPECIAL_SYMBOLS, *read_dictionary(dictionary)]
