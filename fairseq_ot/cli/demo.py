"""`fairseq-ot demo`: the whole job on a built-in synthetic corpus, without the network."""

import argparse
from pathlib import Path

from fairseq_ot.cli.run import run_and_print


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="a run goes on where this stopped"
    )


def run(args: argparse.Namespace) -> None:
    from fairseq_ot.experiments.demo import demo_request, first_translations

    request = demo_request(args.out)
    run_and_print(request)
    print("\nSample translations, of the first test sentences:")
    for sentence in first_translations(request):
        print()
        for name, text in sentence.items():
            print(f"  {name:<10} {text}")
