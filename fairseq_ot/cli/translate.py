"""`fairseq-ot translate`: raw text in, a finished run's translations out, line for line."""

import argparse
import os
import sys
from pathlib import Path

from fairseq_ot.cli.arguments import add_finished_model
from fairseq_ot.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_finished_model(parser)
    add = parser.add_argument
    add("file", nargs="?", default="-", metavar="FILE", help="one sentence a line (default: stdin)")
    add("--out", type=Path, metavar="FILE", help="write here (default: standard output)")
    add("--cpu", action="store_true", help="do not use a GPU")
    add(
        "--as-corpus",
        action="store_true",
        help="for a tokenized corpus: read text as its files have it, and write it as it is scored",
    )


def run(args: argparse.Namespace) -> None:
    from fairseq_ot.corpora import read_sentences
    from fairseq_ot.experiments.launch.progress import Display
    from fairseq_ot.experiments.store.model import Model
    from fairseq_ot.experiments.translation import translate
    from fairseq_ot.files import write_text
    from fairseq_ot.installation.environment import require_fairseq

    display = Display()
    model = Model.finished(args.folder, args.method, args.seed)
    require_fairseq()
    if args.out:
        _check_destination(args.out, args.file)
    if args.file == "-" and sys.stdin.isatty():
        display.say("Type one sentence on each line, and then Ctrl-D.")
    lines = read_sentences(args.file, lambda text: display.say(f"fairseq-ot: warning: {text}"))
    outputs = translate(model, lines, display, raw=not args.as_corpus, cpu=args.cpu)
    text = "".join(f"{line}\n" for line in outputs)
    if args.out:
        write_text(args.out, text)
    else:
        sys.stdout.buffer.write(text.encode())
        sys.stdout.flush()


def _check_destination(out: Path, file: str) -> None:
    """Before the work, so that none of it is lost."""
    if out.exists() and not out.is_file():
        raise UserError(f"--out {out} is not a file; name one, or leave --out off to print")
    if out.exists() and Path(file).exists() and out.samefile(file):
        raise UserError(f"--out would overwrite the input, {out}; choose another name")
    out.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(out.parent, os.W_OK):
        raise UserError(f"cannot write into {out.parent}; give --out a file in another folder")
