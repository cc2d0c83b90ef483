"""`fairseq-ot exposure`: the gap between free-running and teacher-forced states, by position."""

import argparse
from pathlib import Path

from fairseq_ot.cli.arguments import add_data_argument, add_user_dir_argument, require_quiet_fairseq


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", type=Path, metavar="CHECKPOINT")
    add_data_argument(parser)
    add_user_dir_argument(parser)
    add("--split", default="valid", help="a split in that folder (default: valid)")
    add("--out", type=Path, metavar="FILE", help="also write the figures as JSON")
    add("--cpu", action="store_true", help="stay on the CPU even if there is a GPU")


def run(args: argparse.Namespace) -> None:
    require_quiet_fairseq(args.user_dir)
    from fairseq_ot.analysis.exposure import measure_exposure
    from fairseq_ot.analysis.loading import load_model
    from fairseq_ot.errors import UserError
    from fairseq_ot.reporting.results import Exposure
    from fairseq_ot.reporting.table import Cell, Table
    from fairseq_ot.reporting.terminal import print_table

    trained = load_model(args.checkpoint, args.data, cpu=args.cpu)
    if args.out and args.out.is_dir():
        raise UserError(f"{args.out} is a folder; give --out the name of a file")
    if args.out and args.out.exists() and args.out.samefile(args.checkpoint):
        raise UserError("--out would overwrite the checkpoint; choose another file")
    gap = measure_exposure(trained, args.split)
    if args.out:
        Exposure(*gap).save(args.out)
    rows = [
        [Cell(str(position)), Cell(f"{distance:.3f}"), Cell(f"{count:,}")]
        for position, (distance, count) in enumerate(zip(*gap[:2], strict=True), start=1)
    ]
    notes = [f"Mean cosine between {side} states: {cos:.3f}." for side, cos in gap.cosines.items()]
    print_table(Table("Exposure gap", ["Position", "Distance", "Sentences"], 1, [rows], notes), {})
