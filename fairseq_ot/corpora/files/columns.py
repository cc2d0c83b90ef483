"""Telling which of a table's columns, or of a record's fields, are the source and the target."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from fairseq_ot.corpora.files.text import composed
from fairseq_ot.errors import UserError
from fairseq_ot.languages import code_in, varieties

Row = tuple[str, ...]
"""One example: (source, target), or (target,) for a language model."""

_SOURCE_NAMES = ("source", "src")
_TARGET_NAMES = ("target", "tgt", "trg")


@dataclass(frozen=True)
class Columns:
    """What a recipe's `data:` says of a file's sides. `requested` is its `columns`."""

    languages: Row
    requested: Row | None = None
    quoted: bool | None = None
    check_languages: bool = True

    @property
    def numbers(self) -> list[int] | None:
        """The positions from 0, if the columns were asked for by number."""
        if self.requested and all(name.isdecimal() and int(name) > 0 for name in self.requested):
            return [int(name) - 1 for name in self.requested]
        return None

    @property
    def names(self) -> Row:
        """Those that were asked for, or else the languages."""
        return self.requested if self.requested and not self.numbers else self.languages

    def find(self, header: Sequence[str]) -> list[int] | None:
        """The position of each side in `header`, or None if this row does not name them all."""
        return _find(self, tuple(header))

    def is_name(self, cell: str) -> bool:
        """Whether a cell is what a header would call one of the sides."""
        label = _label(cell)
        is_language = " " not in label and code_in(label, self.languages)
        return bool(is_language) or label in (*_SOURCE_NAMES, *_TARGET_NAMES, "text")

    def missing(self, place: str, found: Sequence[str]) -> UserError:
        return UserError(
            f"{place}: the columns {listed(self.requested or self.languages)} are not among "
            f"{listed(found)}; set data.columns to the right names, or for a table without a "
            "header to numbers from 1"
        )


def listed(cells: Sequence[str]) -> str:
    """The first few, shortened, for an error's message."""
    return ", ".join(repr(cell[:30]) for cell in cells[:8])


@lru_cache(maxsize=64)
def _find(columns: Columns, header: Row) -> list[int] | None:
    labels = [_label(cell) for cell in header]
    for naming in _namings(columns):
        sides = [[at for at, label in enumerate(labels) if label in names] for names in naming]
        if all(sides):
            break
    else:
        if columns.names != columns.languages:
            return None
        codes = [code_in(label, columns.languages) for label in labels]
        sides = [varieties(language, codes) for language in columns.languages]
        if not all(sides) or (len(sides) == 2 and sides[0] == sides[1]):
            return None
    for side in sides:
        if len(side) > 1 and not columns.numbers:
            raise UserError(
                f"the columns {listed([header[at] for at in side])} all fit one side; "
                "name or number the source's and the target's in data.columns"
            )
    return [side[0] for side in sides]


def _namings(columns: Columns) -> list[list[Row]]:
    """The exact names under which each side may stand, the likeliest naming first."""
    names = [_label(name) for name in columns.names]
    # As in the Hugging Face hub's translation data sets.
    namings: list[list[Row]] = [
        [(f"{prefix}{name}",) for name in names] for prefix in ("", "translation.")
    ]
    if columns.requested and not columns.numbers:
        return namings
    if len(names) == 1:
        return [*namings, [("text",)], [_TARGET_NAMES]]
    roles: list[list[Row]] = [[_SOURCE_NAMES, _TARGET_NAMES]]
    return roles if names[0] == names[1] else namings + roles


def _label(name: str) -> str:
    return " ".join(composed(str(name)).strip('" ').split()).casefold()
