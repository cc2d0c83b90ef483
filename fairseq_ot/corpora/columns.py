"""Telling which of a table's columns are the source and the target."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from fairseq_ot.corpora.config import Row
from fairseq_ot.errors import UserError

_SOURCE_NAMES = ("source", "src")
_TARGET_NAMES = ("target", "tgt", "trg")


@dataclass(frozen=True)
class Columns:
    """The columns that the user asked for, if any, and the languages that name them otherwise."""

    requested: Sequence[str] | None
    languages: Row

    def find(self, header: Sequence[str]) -> list[int] | None:
        """The position of each side in `header`, or None if this row does not name them."""
        cells = [_label(cell) for cell in header]
        for names in self._namings():
            labels = [_label(name) for name in names]
            if all(label in cells for label in labels):
                return [cells.index(label) for label in labels]
        return None

    def positions(self) -> list[int] | None:
        """The positions from 0, if the columns were asked for by number."""
        numbers = [str(column) for column in self.requested or ()]
        if numbers and all(number.isdecimal() and int(number) > 0 for number in numbers):
            return [int(number) - 1 for number in numbers]
        return None

    def _namings(self) -> list[Sequence[str]]:
        if self.requested and not self.positions():
            return [self.requested, _nested(self.requested)]
        if len(self.languages) == 1:
            names = (*self.languages, "text", *_TARGET_NAMES, *_nested(self.languages))
            return [[name] for name in names]
        roles: list[Sequence[str]] = [[s, t] for s in _SOURCE_NAMES for t in _TARGET_NAMES]
        if len(set(self.languages)) == 1:
            return roles
        return [self.languages, _nested(self.languages), *roles]


def no_columns(place: str, columns: Columns, found: Sequence[str]) -> UserError:
    wanted = _quote([str(name) for name in columns.requested or columns.languages])
    return UserError(
        f"{place}: the columns {wanted} are not among {_quote(found)}; set data.columns to the "
        "right names, or for a TSV or CSV file without a header to numbers from 1"
    )


def _nested(names: Sequence[str]) -> list[str]:
    """As in the Hugging Face hub's translation data sets."""
    return [f"translation.{name}" for name in names]


def _quote(cells: Sequence[str]) -> str:
    return ", ".join(repr(cell[:30]) for cell in cells[:8])


def _label(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", str(name)).strip('" ').split()).casefold()
