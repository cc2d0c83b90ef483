"""What `fairseq-generate` printed: the translations as tokens, their repeats, and the speed."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from fairseq_ot.evaluation.generate_output import parse_generate_output
from fairseq_ot.experiments import logs

_SPEED = re.compile(r"\| Translated .* \(([\d.]+) sentences/s")


def printed_lines(log: Path) -> Iterator[str]:
    with log.open(encoding="utf-8", errors="replace", newline="\n") as stream:
        yield from (line.rstrip("\n") for line in stream)


def read_translations(log: Path, count: int) -> list[str]:
    """In corpus order, as the model's tokens with spaces between them."""
    return parse_generate_output(printed_lines(log), str(log), count)


def without_repeats(tokens: str) -> str:
    """Drop each token that equals the one before it."""
    return " ".join(token for token, _ in itertools.groupby(tokens.split()))


def repeat_share(translations: Sequence[str]) -> float:
    """The share of all tokens that `without_repeats` drops."""
    total = sum(len(line.split()) for line in translations)
    kept = sum(len(without_repeats(line).split()) for line in translations)
    return (total - kept) / max(1, total)


def sentences_per_second(log: Path) -> float | None:
    """By fairseq's own clock, which leaves out loading the model and printing."""
    match = _SPEED.search(logs.read_end(log))
    return float(match[1]) if match else None
