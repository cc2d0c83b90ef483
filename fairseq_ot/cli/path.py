"""`fairseq-ot path`."""

import argparse

from fairseq_ot.installation.environment import user_dir


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = 'Use it as: fairseq-train --user-dir "$(fairseq-ot path)" ...'


def run(args: argparse.Namespace) -> None:
    print(user_dir())
