"""The sets that are scored: read whole, and written as the model's tokens and as references."""

import re
from collections.abc import Iterable
from pathlib import Path

from fairseq_ot.corpora.config import DataConfig
from fairseq_ot.corpora.files.columns import Row
from fairseq_ot.corpora.files.markup import unescape
from fairseq_ot.corpora.files.text import composed
from fairseq_ot.corpora.prepared import ENCODED_FILES, READABLE_FILES, row_writer
from fairseq_ot.corpora.sources.binarized import Binarized
from fairseq_ot.corpora.sources.source import Source
from fairseq_ot.corpora.tokens.codec import SENTENCE_MARK, Codec
from fairseq_ot.corpora.tokens.subwords import UNKNOWN
from fairseq_ot.errors import UserError

LOST_WORD = "LOSTWORD"
"""Stands in a reference for a word that fairseq-preprocess replaced, so that no output has it."""

_PIECES = re.compile(r"\w@@ |(^| )▁\w")
_MOSES_TOKEN = re.compile(r" @-@ | &apos;\w|(^| )&(apos|quot); ")


def tidy(row: Row, segmented: bool, config: DataConfig) -> Row:
    """Single spaces and composed accents. Tokens keep the accents that their dictionary has."""
    if config.sentence_marks and "\n" in row[-1] and not segmented:
        row = (*row[:-1], f" {SENTENCE_MARK} ".join(filter(str.strip, row[-1].split("\n"))))
    return tuple([" ".join(side.split()) for side in (row if segmented else map(composed, row))])


def scored_rows(name: str, source: Source, config: DataConfig) -> list[Row]:
    """The tidy examples of a source, with a warning for each change that matters."""
    rows, blank, changed = [], 0, 0
    for row in source:
        changed += not source.segmented and composed(row[-1]) != row[-1]
        if any(row := tidy(row, source.segmented, config)):
            rows.append(row)
        else:
            blank += 1
    if blank:
        source.warnings.append(f"skipped {blank:,} wholly blank {name} lines")
    if changed:
        source.warnings.append(
            f"composing accents (NFC) changed {changed:,} {name} references, so another scorer "
            "may give other scores on the original file"
        )
    return rows


def as_released(name: str, rows: list[Row], codec: Codec) -> list[Row]:
    """Write a further test set as its named corpus is written, whether it comes raw or not."""
    rows = [tuple(map(unescape, row)) for row in rows]
    ends = [re.search(r"\w( ?)[.!?]$", side) for row in rows for side in row]
    spaces = [bool(end[1]) for end in ends if end]
    if not codec.conventions.tokenized or 2 * sum(spaces) >= len(spaces):
        return rows
    if not codec.can_write_as_released:
        raise UserError(
            f"data.more_tests.{name} is ordinary text, but the corpus is tokenized by rules that "
            "we lack; give text that is tokenized alike"
        )
    return [tuple(codec.as_released(text, side) for side, text in enumerate(row)) for row in rows]


def write_scored(folder: Path, name: str, rows: Iterable[Row], codec: Codec, source: Source) -> int:
    """Write every row, at any cost, and return their number."""
    size = cut = shortened = lost = marked = escaped = 0
    show = codec.decode if source.segmented else codec.readable
    with (
        row_writer(folder, ENCODED_FILES[-codec.sides :], name) as write_encoded,
        row_writer(folder, READABLE_FILES[-codec.sides :], name) as write_readable,
    ):
        for row in rows:
            pieces = [side.split() for side in row] if source.segmented else codec.encode(row)
            if codec.source_cut and len(pieces[0]) > codec.source_cut:
                pieces[0], shortened = pieces[0][: codec.source_cut], shortened + 1
            if isinstance(source, Binarized) and UNKNOWN in pieces[-1]:
                row, lost = (*row[:-1], row[-1].replace(UNKNOWN, LOST_WORD)), lost + 1
            readable = [show(text, side) for side, text in enumerate(row)]
            write_encoded(" ".join(side[: codec.max_tokens]) for side in pieces)
            write_readable(readable)
            size += 1
            cut += any(len(side) > codec.max_tokens for side in pieces)
            marked += bool(_PIECES.search(readable[-1]))
            escaped += row[-1].endswith((" .", " ?", " !")) and bool(_MOSES_TOKEN.search(row[-1]))
    if marked > 0.2 * size and not source.segmented:
        raise UserError(
            f"the {name} references are subword pieces, on which scores mean nothing; give the "
            "text before it was cut, or for train, valid and test set data.segmented: true"
        )
    if escaped > 0.01 * size and codec.tokenizes and not source.segmented:
        raise UserError(
            f"the {name} references have been through Moses's tokenizer, which would now cut up "
            "its own &apos; and @-@; set data.tokenizer: none, or give the raw text"
        )
    if shortened:
        source.warnings.append(
            f"{shortened:,} of the {size:,} {name} sources are cut to {codec.source_cut:,} tokens, "
            "as data.cut_length asks; their references are whole"
        )
    if cut:
        source.warnings.append(
            f"the model sees only the first {codec.max_tokens:,} tokens of {cut:,} {name} "
            "examples; their references are whole"
        )
    if lost:
        source.warnings.append(
            f"{lost:,} {name} references were rebuilt from tokens and hold {UNKNOWN}, which counts "
            "as a word that every model missed; give the original text in data.more_tests"
        )
    return size
