"""Reading the sentence pairs to align, and files that go line for line with them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from fairseq_ot.corpora import Warn, read_whole, zip_sides
from fairseq_ot.errors import UserError

SEPARATOR = "|||"


def read_in_step(
    files: Sequence[Path], companion: Path | None, warn: Warn | None = None
) -> tuple[list[list[str]], list[str]]:
    """The lines of `files` as rows, and the companion's line for each row.

    Rows that are blank in every file are dropped from the end only: elsewhere their place counts.
    """
    sides = [iter(read_whole(file, warn=warn)) for file in files]
    names = [str(file) for file in files]
    rows = [
        list(row)
        for row in (zip_sides(sides, names) if len(files) > 1 else zip(*sides, strict=True))
    ]
    if companion is not None:
        joined: Iterator[str] = (" ".join(row) for row in rows)
        lines = iter(read_whole(companion, warn=warn))
        matched = zip_sides([joined, lines], [names[0], str(companion)])
        others = [line for _, line in matched]
    else:
        others = [""] * len(rows)
    rows = rows[: len(others)]
    while rows and not ("".join(rows[-1]) + others[-1]).strip():
        del rows[-1], others[-1]
    if not rows:
        raise UserError(f"{names[0]} is empty; give a file with one sentence pair a line")
    return rows, others


def split_pairs(rows: list[list[str]], name: str) -> list[tuple[str, str]]:
    """Rows of two sides, or of one line `source ||| target`."""
    pairs = []
    for number, row in enumerate(rows, start=1):
        sides = row[0].split(SEPARATOR) if len(row) == 1 else row
        if not "".join(sides).strip():
            sides = ["", ""]
        if len(sides) != 2:
            raise UserError(
                f"{name}, line {number}: expected `source {SEPARATOR} target`; mend the line, or "
                "give --pairs a source file and a target file"
            )
        pairs.append((sides[0], sides[1]))
    return pairs
