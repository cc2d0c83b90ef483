"""Finding a mistyped fairseq flag now, and not hours later when its command starts."""

import json
import subprocess
from collections.abc import Sequence

from fairseq_ot.errors import UserError
from fairseq_ot.experiments import commands, logs
from fairseq_ot.experiments.devices import Slot
from fairseq_ot.experiments.folder import RunFolder
from fairseq_ot.experiments.plan import plan_runs
from fairseq_ot.experiments.schema import Recipe
from fairseq_ot.installation.environment import python_command

Call = tuple[str, list[str]]
"""A fairseq tool, such as "train", and its arguments."""


def calls_of(recipe: Recipe, folder: RunFolder) -> list[Call]:
    """The recipe's fairseq calls, less those that differ in the seed or the split alone."""
    runs = [run for run in plan_runs(recipe) if run.seed == recipe.seeds[0]]
    slot, data = Slot(gpus=(), threads=1), str(folder.binary)
    preprocess = commands.preprocess(recipe, folder)
    calls = [("preprocess", preprocess[len(commands.program("preprocess")) :])]
    lines = [("train", commands.train(recipe, folder, run, slot)) for run in runs]
    if not recipe.is_language_model:
        lines.append(("generate", commands.generate(recipe, folder, runs[0], "test")))
    return calls + [(tool, line[line.index(data) :]) for tool, line in lines]


def check_calls(calls: Sequence[Call]) -> None:
    """Refuse what fairseq's parsers refuse. This takes one start of fairseq, a few seconds."""
    parsing = subprocess.run(
        python_command("from fairseq_ot.experiments._parse_flags import main; main()"),
        input=json.dumps(calls),
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if parsing.returncode == 0:
        return
    if rejection := logs.rejected_arguments(parsing.stderr):
        raise UserError(
            f"fairseq refuses the recipe's flags: {rejection}; mend the recipe or --set"
        )
    reason = logs.last_lines(parsing.stderr).rpartition("\n")[2]
    raise UserError(
        f"fairseq failed on the recipe's flags ({reason}); mend them, or run `fairseq-ot doctor`"
    )
