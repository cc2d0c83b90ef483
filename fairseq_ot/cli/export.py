"""`fairseq-ot export`: a finished run's model, as a folder that fairseq alone can load."""

import argparse
from pathlib import Path

from fairseq_ot.cli.arguments import add_finished_model, require_quiet_fairseq


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_finished_model(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")


def run(args: argparse.Namespace) -> None:
    from fairseq_ot.experiments.export import CARD, export
    from fairseq_ot.experiments.store.model import Model
    from fairseq_ot.files import expand_home

    model = Model.finished(args.folder, args.method, args.seed)
    require_quiet_fairseq()
    export(model, expand_home(args.out).resolve())
    print(f"Exported {model.label}. {args.out / CARD} says how to load and call it.")
