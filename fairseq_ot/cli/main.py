"""Dispatch to one command. Only that command's module is imported, which keeps `--help` quick.

A command is a module here with `add_arguments(parser)` and `run(args)`, which returns the exit
status or None.
"""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from importlib import metadata
from typing import NoReturn

from fairseq_ot.errors import UserError

COMMANDS = {
    "setup": "install the repaired fairseq into this environment",
    "doctor": "say what is installed, which kernels run, and how to mend what is broken",
    "path": "print the value for fairseq's --user-dir",
    "demo": "train and compare four methods on a built-in synthetic corpus",
    "run": "run a recipe: prepare, train, generate, score, report",
    "translate": "translate or summarize new text with a model of a finished run",
    "export": "write a finished run's model as a folder that fairseq alone can load",
    "score": "score systems against references, with significance",
    "diversity": "BLEU, Self-BLEU and BLEU-F1 of generated samples",
    "sample": "draw sentences from a language-model checkpoint",
    "exposure": "how far a checkpoint's free-running states drift from its teacher-forced ones",
    "align": "OT matrices, word alignments and alignment error rate",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"fairseq-ot: error: {message} (see `{self.prog} --help`)\n")


def _build_parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = _Parser(prog="fairseq-ot", description="Optimal-transport training for fairseq.")
    parser.add_argument("--version", action="version", version=metadata.version("fairseq-ot"))
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name == chosen:
            module = importlib.import_module(f"fairseq_ot.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    argv = list(sys.argv[1:] if argv is None else argv)
    args = _build_parser(argv[0] if argv else None).parse_args(argv)
    try:
        return args.run(args) or 0
    except UserError as error:
        message = str(error)
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Keep Python from failing to flush at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        message = f"{place}{error.strerror or error}; check the path, its permissions and the disk"
    except MemoryError:
        message = "out of memory; give a smaller input, or let the command use more memory"
    except KeyboardInterrupt:
        print("fairseq-ot: interrupted", file=sys.stderr)
        return 130
    print(f"fairseq-ot: error: {message}", file=sys.stderr)
    return 1
