"""`fairseq-ot run`: prepare, train, generate, score and report a recipe."""

import argparse
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from fairseq_ot.errors import UserError
from fairseq_ot.experiments import STAGES

if TYPE_CHECKING:
    from fairseq_ot.experiments.store.study import Study
    from fairseq_ot.reporting import Results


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
    from fairseq_ot.experiments.dry_run import dry_run
    from fairseq_ot.experiments.launch.progress import Display
    from fairseq_ot.experiments.recipe.loading import load_recipe
    from fairseq_ot.experiments.runner import run_study
    from fairseq_ot.experiments.store.study import Study

    if args.jobs < 1:
        raise UserError(f"--jobs is {args.jobs}; make it 1 or more")
    chosen = {"methods": args.methods, "seeds": args.seeds}
    overrides = [f"{key}={json.dumps(values)}" for key, values in chosen.items() if values]
    recipe = load_recipe(args.recipe, args.set + overrides, args.smoke, Display().warn, args.out)
    study = Study(recipe, args.out, args.data_dir, args.stages, args.jobs)
    if args.dry_run:
        for line in dry_run(study):
            print(line, flush=True)
    elif results := run_study(study):
        show_results(study, results, args.out)


def show_results(study: "Study", results: "Results", out: Path) -> None:
    """Where the files are, the tables, and last the verdict. Fail if a score is missing."""
    from fairseq_ot.reporting.terminal import show, terminal_report

    print(f"Results: {out / 'results.json'}")
    if study.wants("report"):
        print(f"Report:  {out / 'report.html'}")
    print(flush=True)
    show(terminal_report(results))
    if results.failures and study.wants("score"):
        first, *others = results.failures
        sys.stdout.flush()
        raise UserError(first + (f" (and {len(others)} more, as listed above)" if others else ""))
