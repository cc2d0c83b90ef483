"""`fairseq-ot sample`: sentences from a language model, at one or several temperatures."""

import argparse
from pathlib import Path

from fairseq_ot.cli.arguments import (
    add_data_argument,
    add_user_dir_argument,
    positive,
    require_quiet_fairseq,
)
from fairseq_ot.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", type=Path, metavar="CHECKPOINT")
    add("--out", type=Path, required=True, metavar="DIR", help="gets alpha-A.txt for each A")
    add_data_argument(parser)
    add_user_dir_argument(parser)
    add("--count", type=positive(int), default=10_000, help="sentences a file (default: 10000)")
    add(
        "--inverse-temperatures",
        type=positive(float),
        nargs="+",
        default=[1.0],
        metavar="A",
        help="factors of the logits; higher is safer and less diverse (default: 1)",
    )
    add("--max-length", type=positive(int), default=60, help="in tokens (default: 60)")
    add("--seed", type=int, default=1, help="each file starts from it (default: 1)")
    add("--cpu", action="store_true", help="stay on the CPU even if there is a GPU")


def run(args: argparse.Namespace) -> None:
    files = {f"alpha-{alpha:g}.txt": alpha for alpha in args.inverse_temperatures}
    if len(files) < len(set(args.inverse_temperatures)):
        raise UserError(
            "two --inverse-temperatures agree to six digits and would share a file; drop one"
        )
    require_quiet_fairseq(args.user_dir)
    import torch

    from fairseq_ot.analysis.loading import load_model
    from fairseq_ot.analysis.sampling import sample_sentences
    from fairseq_ot.files import atomic_path

    trained = load_model(args.checkpoint, args.data, cpu=args.cpu)
    for name, alpha in files.items():
        torch.manual_seed(args.seed % 2**63)
        path = args.out / name
        with atomic_path(path) as partial, partial.open("w", encoding="utf-8") as file:
            for sentence in sample_sentences(trained, args.count, alpha, args.max_length):
                print(sentence, file=file)
        print(path, flush=True)
