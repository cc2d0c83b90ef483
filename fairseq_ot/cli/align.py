"""`fairseq-ot align`: OT matrices, word alignments and their error rate."""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from fairseq_ot.analysis.alignment.pairs import read_in_step, split_pairs
from fairseq_ot.cli.arguments import add_data_argument, positive, require_quiet_fairseq
from fairseq_ot.cli.texts import warn
from fairseq_ot.errors import UserError
from fairseq_ot.evaluation import alignment
from fairseq_ot.files import write_text

if TYPE_CHECKING:
    from fairseq_ot.analysis.alignment.aligner import AlignedPair

Scores = dict[str, dict[str, float]]

_MOST_UNKNOWN_SHARE = 0.2
_EPSILONS = {"embedding": 0.05, "hidden": 0.05, "lexical": 1.0}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoints", type=Path, nargs="*", metavar="CHECKPOINT", help="translation models")
    add(
        "--pairs",
        type=Path,
        nargs="+",
        metavar="FILE",
        help="one file of `source ||| target` lines, or a source file and a target file",
    )
    add("--out", type=Path, metavar="DIR", help="gets NAME.pharaoh and pair-N.svg")
    add_data_argument(parser)
    add(
        "--features",
        choices=list(_EPSILONS),
        default="embedding",
        help="the vectors that are compared; lexical gives lexical_ot's plan (default: embedding)",
    )
    add(
        "--mass",
        choices=["word", "token"],
        default="word",
        help="what has equal mass; the Sinkhorn paper's is token (default: word)",
    )
    add("--epsilon", type=positive(float), help="lower is sharper (default: 0.05; lexical: 1)")
    add("--plot", type=positive(int), nargs="*", metavar="N", help="lines to draw (default: 1)")
    add("--gold", type=Path, metavar="FILE", help="gold links, i-j sure and ipj possible")
    add("--gold-first-index", type=int, choices=[0, 1], help="the number of its first word")
    add("--links", type=Path, metavar="FILE", help="score this Pharaoh file, in place of models")
    add("--links-first-index", type=int, choices=[0, 1], help="the number of its first word")
    add("--json", action="store_true", help="print the error rates as JSON")


def run(args: argparse.Namespace) -> None:
    if args.links_first_index is not None and not args.links:
        raise UserError("--links-first-index describes the file of --links; give that, or neither")
    if args.links and args.gold and not (args.checkpoints or args.pairs):
        scores = _score_file(args)
    elif args.checkpoints and args.out and len(args.pairs or ()) in (1, 2) and not args.links:
        scores = _align(args)
    else:
        raise UserError(
            "give checkpoints with --pairs (one or two files) and --out, or --links with --gold"
        )
    if args.json:
        systems = [{"name": name, "scores": values} for name, values in scores.items()]
        print(json.dumps({"systems": systems}, indent=2))
        return
    for name, values in scores.items():
        rates = "AER {aer:.1f}, precision {precision:.1f}, recall {recall:.1f}".format(**values)
        print(f"{name}: {rates}")


def _score_file(args: argparse.Namespace) -> Scores:
    rows, gold_lines = read_in_step([args.links], args.gold, warn)
    gold = alignment.parse_gold(gold_lines, str(args.gold), args.gold_first_index)
    lines = (row[0] for row in rows)
    links = alignment.parse_predicted(lines, str(args.links), args.links_first_index)
    return {str(args.links): _score(str(args.links), links, gold)}


def _score(
    name: str, links: list[set[alignment.Link]], gold: list[alignment.Gold]
) -> dict[str, float]:
    if alignment.looks_reversed(links, gold):
        raise UserError(f"the links of {name} fit the gold far better as j-i; put the source first")
    return alignment.score_alignments(links, gold)


def _align(args: argparse.Namespace) -> Scores:
    rows, gold_lines = read_in_step(args.pairs, args.gold, warn)
    pairs = split_pairs(rows, str(args.pairs[0]))
    gold = args.gold and alignment.parse_gold(gold_lines, str(args.gold), args.gold_first_index)
    drawable = [n for n, pair in enumerate(pairs, start=1) if all(map(str.strip, pair))]
    plotted = drawable[:1] if args.plot is None else args.plot
    if missing := set(plotted) - set(drawable):
        raise UserError(f"line {min(missing)} holds no sentence pair; choose another for --plot")

    scores: Scores = {}
    drawn: dict[str, list[AlignedPair]] = {}
    for name, checkpoint in _named(args.checkpoints).items():
        aligned = _align_with(checkpoint, pairs, gold, args)
        links = [pair.links() for pair in aligned]
        if gold:
            scores[name] = _score(name, links, gold)
        _write(args.out / f"{name}.pharaoh", [alignment.format_links(each) for each in links])
        drawn[name] = [aligned[number - 1] for number in plotted]

    from fairseq_ot.reporting.heatmaps import Matrix, heat_maps

    for index, number in enumerate(plotted):
        panels = [
            Matrix(name, *each[index].tokens(), each[index].plan) for name, each in drawn.items()
        ]
        _write(args.out / f"pair-{number}.svg", [heat_maps(panels)])
    return scores


def _align_with(
    checkpoint: Path,
    pairs: list[tuple[str, str]],
    gold: list[alignment.Gold] | None,
    args: argparse.Namespace,
) -> "list[AlignedPair]":
    require_quiet_fairseq()
    from fairseq_ot.analysis.alignment.aligner import Aligner, Settings
    from fairseq_ot.analysis.alignment.words import require_words
    from fairseq_ot.analysis.loading import load_model

    settings = Settings(
        args.features, args.mass == "word", args.epsilon or _EPSILONS[args.features]
    )
    aligner = Aligner(load_model(checkpoint, args.data), settings)
    aligned = aligner.split(pairs)
    require_words(pairs, [(pair.source, pair.target) for pair in aligned])
    if gold:
        lengths = [(len(pair.source), len(pair.target)) for pair in aligned]
        alignment.check_gold(gold, lengths, str(args.gold))
    if (share := aligner.unknown_share(aligned)) > _MOST_UNKNOWN_SHARE:
        raise UserError(
            f"{checkpoint} lacks {share:.0%} of the tokens; give it text in its languages, cut as "
            "its training data was"
        )
    aligner.solve(aligned)
    if count := sum(not pair.converged for pair in aligned):
        raise UserError(f"the plans of {count:,} pairs did not converge; raise --epsilon")
    return aligned


def _named(checkpoints: list[Path]) -> dict[str, Path]:
    """Each under the part of its path that tells it from the others."""
    paths = list(dict.fromkeys(Path(os.path.normpath(path.absolute())) for path in checkpoints))
    parts = [list(path.with_suffix("").parts) for path in paths]
    for end in (0, -1):
        while min(map(len, parts)) > 1 and len({each[end] for each in parts}) == 1:
            for each in parts:
                del each[end]
    names = ["-".join(each) for each in parts]
    if len(set(names)) < len(names):
        names = [f"{number}-{name}" for number, name in enumerate(names, start=1)]
    return dict(zip(names, paths, strict=True))


def _write(path: Path, lines: list[str]) -> None:
    write_text(path, "".join(f"{line}\n" for line in lines))
    _say(f"wrote {path}")


def _say(text: str) -> None:
    print(f"fairseq-ot: {text}", file=sys.stderr)
