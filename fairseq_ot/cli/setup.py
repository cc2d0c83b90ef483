"""`fairseq-ot setup`."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--archive",
        type=Path,
        metavar="FILE",
        help="a local fairseq-0.12.2.tar.gz, in place of the download",
    )
    parser.add_argument(
        "--force", action="store_true", help="replace a fairseq that is already installed"
    )


def run(args: argparse.Namespace) -> None:
    from fairseq_ot.installation.install import install_fairseq

    install_fairseq(args.archive, force=args.force, say=lambda line: print(line, flush=True))
