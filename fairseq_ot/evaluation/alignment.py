"""Word alignments in Pharaoh format, and their error rate (Och and Ney 2003)."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fairseq_ot.errors import UserError

Link = tuple[int, int]
"""A source word's position and a target word's, from 0."""

_LINK = re.compile(r"([0-9]{1,9})([-p?])([0-9]{1,9})")


class Gold(NamedTuple):
    """One sentence pair's gold links. Every sure link is also possible."""

    sure: set[Link]
    possible: set[Link]


def format_links(links: set[Link]) -> str:
    return " ".join(f"{i}-{j}" for i, j in sorted(links))


def parse_links(lines: Iterable[str], name: str) -> list[Gold]:
    """`i-j` is a sure link, and `ipj` or `i?j` a possible one."""
    sentences = []
    for number, line in enumerate(lines, start=1):
        gold = Gold(set(), set())
        for text in line.split():
            if not (found := _LINK.fullmatch(text)):
                raise UserError(f"{name}, line {number}: {text!r:.40} is no link; write i-j or ipj")
            link = (int(found[1]), int(found[3]))
            gold.possible.add(link)
            if found[2] == "-":
                gold.sure.add(link)
        sentences.append(gold)
    return sentences


def parse_gold(lines: Iterable[str], name: str, first_index: int | None) -> list[Gold]:
    """Gold links, counted from 0. Without a `first_index`, a position 0 must show that they are."""
    sentences = parse_links(lines, name)
    if not any(gold.sure for gold in sentences):
        raise UserError(f"{name} has no sure link (i-j); give a file of gold links")
    return _from_zero(sentences, name, first_index, "--gold-first-index")


def parse_predicted(lines: Iterable[str], name: str, first_index: int | None) -> list[set[Link]]:
    """An aligner's links, counted from 0 by the rule of `parse_gold`."""
    sentences = _from_zero(parse_links(lines, name), name, first_index, "--links-first-index")
    return [links.possible for links in sentences]


def _from_zero(sentences: list[Gold], name: str, first_index: int | None, flag: str) -> list[Gold]:
    lowest = min((min(link) for each in sentences for link in each.possible), default=None)
    if first_index is None and lowest:
        raise UserError(f"{name} never links position 0; say {flag} 1, or 0")
    if first_index == 1 and lowest == 0:
        raise UserError(f"{name} links position 0; leave out {flag} 1")
    shift = first_index or 0
    return [
        Gold(*({(i - shift, j - shift) for i, j in links} for links in each)) for each in sentences
    ]


def looks_reversed(predicted: Sequence[set[Link]], gold: Sequence[Gold]) -> bool:
    """Whether the links fit the gold far better with source and target exchanged."""
    reverse = [{(j, i) for i, j in links} for links in predicted]
    return score_alignments(reverse, gold)["aer"] + 10 < score_alignments(predicted, gold)["aer"]


def check_gold(gold: Sequence[Gold], lengths: Sequence[tuple[int, int]], name: str) -> None:
    """Refuse links that point past the words of their pair."""
    for number, (links, (sources, targets)) in enumerate(zip(gold, lengths, strict=True), start=1):
        if any(i >= sources or j >= targets for i, j in links.possible):
            raise UserError(
                f"{name}, line {number}: a link points past the pair's {sources} and {targets} "
                "words; check the order of the languages, the tokenization and --gold-first-index"
            )


def score_alignments(predicted: Sequence[set[Link]], gold: Sequence[Gold]) -> dict[str, float]:
    """AER = 1 − (|A ∩ S| + |A ∩ P|) / (|A| + |S|), precision and recall, each from 0 to 100."""
    pairs = list(zip(predicted, gold, strict=True))
    sure_hits = sum(len(links & truth.sure) for links, truth in pairs)
    possible_hits = sum(len(links & truth.possible) for links, truth in pairs)
    links, sure = sum(map(len, predicted)), sum(len(truth.sure) for truth in gold)
    return {
        "aer": 100 * (1 - (sure_hits + possible_hits) / (links + sure)),
        "precision": 100 * possible_hits / (links or 1),
        "recall": 100 * sure_hits / sure,
    }
