"""`fairseq-ot run`: prepare, train, generate, score and report a recipe."""

import argparse
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from fairseq_ot.errors import UserError
from fairseq_ot.experiments.stages import STAGES

if TYPE_CHECKING:
    from fairseq_ot.experiments.runner import Request


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("recipe", metavar="RECIPE", help="a YAML file, or a built-in recipe such as multi30k")
    add("--out", type=Path, required=True, metavar="DIR", help="a run goes on where this stopped")
    add("--data-dir", type=Path, metavar="DIR", help="corpus files or archives that you have")
    add("--methods", nargs="+", metavar="METHOD", help="such as mle tfot sfot-c sd-hidden")
    add("--seeds", nargs="+", type=int, metavar="N", help="train each method once per seed")
    add(
        "--stages",
        nargs="+",
        choices=STAGES,
        default=STAGES,
        metavar="STAGE",
        help=f"only these of: {' '.join(STAGES)}",
    )
    add(
        "--set",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="change recipe keys, such as train.max-epoch=20",
    )
    add("--jobs", type=int, default=1, metavar="N", help="models at once, sharing cores or GPUs")
    add("--smoke", action="store_true", help="a tiny model on little data, to try the recipe out")
    add("--dry-run", action="store_true", help="show the cost and the commands; run nothing")


def run(args: argparse.Namespace) -> None:
    from fairseq_ot.experiments.progress import Display
    from fairseq_ot.experiments.recipes import has_own_flags, load_recipe
    from fairseq_ot.experiments.runner import Request, dry_run

    if args.jobs < 1:
        raise UserError(f"--jobs is {args.jobs}; make it 1 or more")
    chosen = {"methods": args.methods, "seeds": args.seeds}
    overrides = [f"{key}={json.dumps(values)}" for key, values in chosen.items() if values]
    recipe = load_recipe(args.recipe, args.set + overrides, args.smoke, Display().warn)
    request = Request(
        recipe,
        out=args.out,
        data_dir=args.data_dir,
        stages=args.stages,
        jobs=args.jobs,
        smoke=args.smoke,
        check_flags=has_own_flags(args.recipe, args.set),
    )
    if args.dry_run:
        for line in dry_run(request):
            print(line, flush=True)
    else:
        run_and_print(request)


def run_and_print(request: "Request") -> None:
    """Run the stages, then show the tables and where the files are. Fail if a score is missing."""
    from fairseq_ot.experiments.runner import run_recipe
    from fairseq_ot.reporting.terminal import show, terminal_report

    if results := run_recipe(request):
        show(terminal_report(results))
        print(f"\nResults: {request.out / 'results.json'}")
    if request.wants("report"):
        print(f"Report:  {request.out / 'report.html'}")
    if results and results.failures and request.wants("score"):
        first, *others = results.failures
        sys.stdout.flush()
        raise UserError(first + (f" (and {len(others)} more, as listed above)" if others else ""))
