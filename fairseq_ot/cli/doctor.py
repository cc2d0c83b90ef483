"""`fairseq-ot doctor`."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits with status 1 if anything is broken."


def run(args: argparse.Namespace) -> int:
    from fairseq_ot.installation.diagnosis import diagnose

    healthy = True
    for finding in diagnose():
        verdict = "ok" if finding.healthy else "BROKEN"
        print(f"{verdict:<7}{finding.subject:<15}{finding.text}", flush=True)
        healthy &= finding.healthy
    return 0 if healthy else 1
