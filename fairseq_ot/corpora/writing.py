"""Writing a split as the model's tokens and, if it is scored, as readable text."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from fairseq_ot.corpora.codec import Codec
from fairseq_ot.corpora.config import Row
from fairseq_ot.corpora.prepared import ENCODED_FILES, READABLE_FILES
from fairseq_ot.corpora.subwords import UNKNOWN


def tidy(row: Row, segmented: bool = False) -> Row:
    """Single spaces and composed accents. Tokens keep the accents that their dictionary has."""
    sides = row if segmented else (unicodedata.normalize("NFC", side) for side in row)
    return tuple(" ".join(side.split()) for side in sides)


def scored_rows(
    split: str, rows: Iterable[Row], warnings: list[str], segmented: bool = False
) -> Iterator[Row]:
    """The tidy examples of a split that is scored, with a warning for each change that matters."""
    blank = composed = 0
    for row in rows:
        composed += not (segmented or unicodedata.is_normalized("NFC", row[-1]))
        if any(row := tidy(row, segmented)):
            yield row
        else:
            blank += 1
    if blank:
        warnings.append(f"skipped {blank:,} wholly blank {split} lines")
    if composed:
        warnings.append(
            f"composing accents (NFC) changed {composed:,} {split} references, so another scorer "
            "may give other scores on the original file"
        )


def write_scored(
    folder: Path,
    split: str,
    rows: Iterable[Row],
    codec: Codec,
    warnings: list[str],
    segmented: bool = False,
) -> int:
    """Write every row, at any cost, and return their number."""
    size = cut = unknown = 0
    with (
        row_writer(folder, ENCODED_FILES[-codec.sides :], split) as write_encoded,
        row_writer(folder, READABLE_FILES[-codec.sides :], split) as write_readable,
    ):
        for row in rows:
            pieces = [side.split() for side in row] if segmented else codec.encode(row)
            show = codec.decode if segmented else codec.readable
            write_encoded(tuple(" ".join(side[: codec.max_tokens]) for side in pieces))
            write_readable(tuple(show(text, side) for side, text in enumerate(row)))
            size += 1
            cut += any(len(side) > codec.max_tokens for side in pieces)
            unknown += segmented and UNKNOWN in pieces[-1]
    if cut:
        warnings.append(
            f"the model sees only the first {codec.max_tokens:,} tokens of {cut:,} {split} "
            "examples; their references are whole"
        )
    if unknown:
        warnings.append(
            f"{unknown:,} {split} references were rebuilt from tokens and hold {UNKNOWN}; for "
            "scores that compare with others', give the original text in data.more_tests"
        )
    return size


@contextmanager
def row_writer(
    folder: Path, patterns: tuple[str, ...], split: str
) -> Iterator[Callable[[Row], None]]:
    """Writes each side of a row to the file that its pattern names."""
    with ExitStack() as stack:
        paths = (folder / pattern.format(split) for pattern in patterns)
        files = [stack.enter_context(p.open("w", encoding="utf-8", newline="\n")) for p in paths]

        def write(row: Row) -> None:
            for file, text in zip(files, row, strict=True):
                file.write(text + "\n")

        yield write
