"""`fairseq-ot diversity`: BLEU, Self-BLEU and BLEU-F1 of generated samples."""

import argparse
import json
from itertools import pairwise

from fairseq_ot.cli.texts import read_texts, warn
from fairseq_ot.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("samples", metavar="SAMPLES", help="generated sentences, tokenized, one per line")
    add("--ref", required=True, help="real sentences, tokenized alike; any number of them")
    add("--order", type=int, default=5, metavar="N", help="the highest n-gram order (default: 5)")
    add("--as-given", action="store_true", help="score the runs between spaces, whatever they are")
    add("--json", action="store_true", help="print JSON in place of the table")


def run(args: argparse.Namespace) -> None:
    from fairseq_ot.evaluation.diversity import check_samples, measure_diversity
    from fairseq_ot.evaluation.inputs import sentence_set

    files = read_texts([args.samples, args.ref])
    samples, references = (sentence_set(files[name], name) for name in (args.samples, args.ref))
    references = [line for line in references if line.strip()]
    if not args.as_given:
        _refuse_separators(samples, args.samples)
        check_samples({args.samples: samples}, {args.ref: references})
    result = measure_diversity(samples, references, args.order, args.as_given)
    if empty := sum(not line.strip() for line in samples):
        warn(
            f"{empty:,} of the {len(samples):,} lines of {args.samples} are blank; "
            "they count as empty samples and score 0, as in Texygen"
        )

    kinds = {"bleu": result.bleu, "self_bleu": result.self_bleu, "bleu_f1": result.bleu_f1}
    orders = {n: {kind: each[n] for kind, each in kinds.items()} for n in result.bleu}
    if args.json:
        details = {"order": args.order, "orders": orders, "signature": result.signature}
        print(json.dumps(orders[args.order] | details, indent=2))
    else:
        _print_table(orders, result.signature)


def _refuse_separators(samples: list[str], name: str) -> None:
    """A blank line after each sample would halve the scores."""
    filled = [bool(line.strip()) for line in samples]
    if sum(filled) > 2 and not any(a and b for a, b in pairwise(filled)):
        raise UserError(
            f"{name} has a blank line after every sample, and each would score 0; remove them, "
            "or give --as-given if they are empty samples"
        )


def _print_table(orders: dict[int, dict[str, float]], signature: str) -> None:
    from fairseq_ot.reporting.table import Cell, Table, score_name
    from fairseq_ot.reporting.terminal import print_table

    rows = [
        [Cell(str(order)), *(Cell(f"{value:.4f}") for value in scores.values())]
        for order, scores in orders.items()
    ]
    header = ["Order", *map(score_name, orders[2])]
    note = "Lower Self-BLEU is more diverse. Compare only scores from sets of the same sizes."
    print_table(Table("Quality and diversity", header, 1, [rows], [note]), {"signature": signature})
