"""Finding a mistyped fairseq flag now, and not hours later when its command starts."""

import json
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fairseq_ot.errors import UserError
from fairseq_ot.experiments import commands, logs, plugin
from fairseq_ot.experiments.devices import Slot
from fairseq_ot.experiments.folder import RunFolder
from fairseq_ot.experiments.plan import first_stages, plan_runs, written_flags
from fairseq_ot.experiments.schema import Flags, Recipe
from fairseq_ot.experiments.stages import prepare
from fairseq_ot.installation.environment import python_command, user_dir


@dataclass(frozen=True)
class Call:
    """A fairseq tool, such as "train", its arguments, and the recipe's words for them."""

    tool: str
    arguments: list[str]
    written: Flags
    system: str | None = None  # the one that it trains


@dataclass(frozen=True)
class Parsed:
    """What fairseq made of a call: the flags that it knows, and which switches ended up on."""

    takes_value: dict[str, bool]
    switches: dict[str, bool]
    parameters: int | None = None


def calls_of(recipe: Recipe, folder: RunFolder) -> list[Call]:
    """The recipe's fairseq calls, less those that differ in the seed or the split alone."""
    recipe = replace(recipe, user_dir=None)  # `check_calls` loads the plugin once, for all
    runs = [run for run in plan_runs(recipe) if run.seed == recipe.seeds[0]]
    slot, data = Slot(gpus=(), threads=1), str(commands.training_data(recipe, folder))
    line = prepare.planned_commands(recipe, folder)[0]
    calls = [Call("preprocess", line[len(commands.program("preprocess")) :], recipe.preprocess)]
    for run in [*first_stages(runs), *runs]:
        line = commands.train(recipe, folder, run, slot)
        written = written_flags(recipe, run.method, run.swept)
        calls.append(Call("train", line[line.index(data) :], written, run.system))
    if not recipe.is_language_model:
        line = commands.generate(recipe, folder, runs[0], "test")
        calls.append(Call("generate", line[len(commands.program("generate")) :], recipe.generate))
    return calls


def check_calls(
    calls: Sequence[Call], own_plugin: Path | None = None, vocabulary: int | None = None
) -> list[Parsed]:
    """Refuse what fairseq refuses or reads otherwise. It takes one start of fairseq, some seconds.

    Given the size of the `vocabulary`, the models' parameters are counted too.
    """
    with tempfile.TemporaryDirectory() as scratch:
        plugins = user_dir()
        if own_plugin:  # A copy, which is what the stages will load.
            plugin.install(own_plugin, Path(scratch, "copy"))
            plugins = Path(scratch, "copy", plugin.LOADER)
        request = {
            "user_dir": str(plugins),
            "calls": [(call.tool, call.arguments) for call in calls],
            "vocabulary": vocabulary,
        }
        parsing = subprocess.run(
            python_command("from fairseq_ot.experiments._parse_flags import main; main()"),
            input=json.dumps(request),
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
    if parsing.returncode != 0:
        raise _refusal(parsing.stderr, own_plugin)
    parsed = [Parsed(**each) for each in json.loads(parsing.stdout.splitlines()[-1])]
    for call, each in zip(calls, parsed, strict=True):
        _check_switches(call, each)
    return parsed


def idle_flags(calls: Sequence[Call], parsed: Sequence[Parsed]) -> Iterator[str]:
    """A warning for each `false` that turns nothing off. fairseq never sees such a flag."""
    takes_value = {name: value for each in parsed for name, value in each.takes_value.items()}
    written = (call.written for call, _ in zip(calls, parsed, strict=False))
    for name in {name: None for flags in written for name in flags if flags[name] is False}:
        if name not in takes_value:
            yield f"`{name}: false` does nothing, as fairseq has no such flag; check its spelling"
        elif takes_value[name]:
            yield f"`{name}: false` leaves fairseq's default in force; give a value, such as 0"


def _check_switches(call: Call, parsed: Parsed) -> None:
    for name, value in call.written.items():
        if isinstance(value, bool) and parsed.switches.get(name, value) != value:
            raise UserError(
                f"the recipe says `{name}: {str(value).lower()}`, but fairseq would take it as "
                f"{str(not value).lower()}; write null to accept the default, or choose an "
                "architecture or plugin in which it is off by default"
            )


def _refusal(output: str, own_plugin: Path | None) -> UserError:
    if rejection := logs.rejected_arguments(output):
        return UserError(
            f"fairseq refuses the recipe's flags: {rejection}; mend the recipe or --set"
        )
    reason = logs.last_lines(output).rpartition("\n")[2]
    if own_plugin and "import_user_module" in output:
        return UserError(
            f"user_dir: {own_plugin} cannot be loaded ({reason}); mend it, and import only from "
            "that folder and from installed packages"
        )
    return UserError(
        f"fairseq failed on the recipe's flags ({reason}); mend them, or run `fairseq-ot doctor`"
    )
