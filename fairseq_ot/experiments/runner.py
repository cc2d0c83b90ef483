"""Running a recipe's stages in a folder, or printing the commands that they would start."""

import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fairseq_ot.corpora import PreparedCorpus
from fairseq_ot.errors import UserError
from fairseq_ot.experiments import commands, devices, preflight, summary
from fairseq_ot.experiments.context import Context
from fairseq_ot.experiments.devices import Slot
from fairseq_ot.experiments.folder import Record, RunFolder
from fairseq_ot.experiments.jobs import run_jobs
from fairseq_ot.experiments.plan import Run, plan_runs
from fairseq_ot.experiments.processes import CommandFailed, Supervisor
from fairseq_ot.experiments.progress import Display
from fairseq_ot.experiments.schema import Recipe
from fairseq_ot.experiments.stages import STAGES, generate, prepare, score, train
from fairseq_ot.installation.environment import fairseq_version, require_fairseq
from fairseq_ot.paths import expand_home
from fairseq_ot.reporting.examples import load_examples, save_examples
from fairseq_ot.reporting.results import Results


@dataclass(frozen=True)
class Request:
    """A recipe, and where and how to run it."""

    recipe: Recipe
    out: Path
    data_dir: Path | None = None
    stages: Collection[str] = STAGES
    jobs: int = 1
    smoke: bool = False
    check_flags: bool = False  # worth its seconds for flags that no test of ours has seen

    @property
    def folder(self) -> RunFolder:
        return RunFolder(expand_home(self.out).resolve())

    def wants(self, *stages: str) -> bool:
        return any(stage in self.stages for stage in stages)


def run_recipe(request: Request) -> Results | None:
    """Do what is not yet done. Returns the results if scoring or reporting was asked for."""
    runs, folder, display = plan_runs(request.recipe), request.folder, Display()
    if request.wants("prepare", "train", "generate"):
        require_fairseq()
        if request.check_flags:
            preflight.check_calls(preflight.calls_of(request.recipe, folder))
    _check_files(request, runs)
    with folder.claim() as lock, display.bars:
        context = Context(request.recipe, folder, Supervisor(lock), display)
        try:
            return _run_stages(request, context, runs)
        except CommandFailed as failure:
            if failure.tail:
                display.say(f"The end of the log:\n{failure.tail}")
            raise


def dry_run(request: Request) -> Iterator[str]:
    """The commands of a fresh run, as lines for a shell. Nothing is written."""
    recipe, folder, runs = request.recipe, request.folder, plan_runs(request.recipe)
    slots = _slots(request, len(runs))
    if request.check_flags and fairseq_version():
        preflight.check_calls(preflight.calls_of(recipe, folder))
    if request.wants("prepare"):
        yield f"# First the corpus is read, cleaned and cut into tokens, in {str(folder.text)!r}"
        yield shlex.join(commands.preprocess(recipe, folder))
    for run in runs if request.wants("train", "generate") else []:
        yield f"\n# {run.subfolder}"
        if request.wants("train"):
            yield shlex.join(commands.train(recipe, folder, run, slots[0]))
        if request.wants("generate"):
            yield from _generation_lines(recipe, folder, run)


def _check_files(request: Request, runs: Sequence[Run]) -> None:
    """Find now, not hours from now, that a file for a later stage is missing."""
    if request.wants("score"):
        score.read_other_systems(request.recipe)
    for run in runs if request.wants("train") else []:
        start = run.finetune_from
        if start and not start.is_file() and not request.folder.model(run).has_work():
            raise UserError(f"{start} is not a file; mend finetune_from")


def _run_stages(request: Request, context: Context, runs: Sequence[Run]) -> Results | None:
    results = None
    if request.wants("prepare"):
        prepare.prepare(context, request.data_dir)
    if request.wants("train", "generate", "score"):
        corpus, data = prepare.prepared_data(context)
        settings = {run.label: train.checked_settings(context, run, data) for run in runs}
        if request.wants("train", "generate"):
            _make_outputs(request, context, runs, corpus, settings)
        if request.wants("score"):
            results = _score(request, context, runs, corpus, data)
    if request.wants("report"):
        results = _report(context.folder)
    return results


def _make_outputs(
    request: Request,
    context: Context,
    runs: Sequence[Run],
    corpus: PreparedCorpus,
    settings: dict[str, Record],
) -> None:
    def work(run: Run, slot: Slot) -> None:
        if request.wants("train"):
            train.train(context, run, slot, settings[run.label])
        if request.wants("generate"):
            generate.generate(context, run, slot, corpus)

    unfinished = [run for run in runs if not generate.is_done(context, run)]
    if done := len(runs) - len(unfinished):
        context.display.say(f"Reusing {done} finished model(s) of {len(runs)}")
    if unfinished:
        run_jobs(context, unfinished, _slots(request, len(unfinished)), work)


def _score(
    request: Request, context: Context, runs: Sequence[Run], corpus: PreparedCorpus, data: Record
) -> Results:
    folder = context.folder
    for run in runs:
        generate.check_outputs(context, run)
    results = summary.describe(context, runs, corpus, data, request.smoke)
    examples = []
    with context.display.task("Scoring"):
        if context.recipe.is_language_model:
            score.score_samples(context, runs, corpus, results)
        else:
            examples = score.score_translations(context, runs, corpus, results)
    save_examples(examples, folder.examples)
    results.save(folder.results)
    if others := set(folder.models_with_work()) - {folder.model(run) for run in runs}:
        names = sorted(str(model.root.relative_to(folder.root)) for model in others)
        context.display.say(f"Kept, but not asked for and so not in the tables: {', '.join(names)}")
    return results


def _report(folder: RunFolder) -> Results:
    from fairseq_ot.reporting.report import write_report  # matplotlib takes a second to import

    if not folder.results.exists():
        raise UserError(f"{folder.root} has no results yet; add score to --stages")
    results = Results.load(folder.results)
    write_report(results, folder.root, load_examples(folder.examples))
    return results


def _slots(request: Request, runs: int) -> list[Slot]:
    if request.jobs > 1 and request.recipe.launch.nodes > 1:
        raise UserError("jobs on several nodes would meet at one rendezvous; use --jobs 1")
    gpus = [] if request.recipe.train.get("cpu") else devices.visible_gpus()
    return devices.share(gpus, devices.usable_cores(), min(request.jobs, runs))


def _generation_lines(recipe: Recipe, folder: RunFolder, run: Run) -> Iterator[str]:
    if recipe.average_last:
        yield f"# The last {recipe.average_last} checkpoints are averaged into average.pt"
    yield shlex.join(commands.exposure(recipe, folder, run))
    if recipe.is_language_model:
        yield shlex.join(commands.sample(recipe, folder, run, recipe.sample.inverse_temperatures))
    else:
        for split in recipe.splits:
            yield shlex.join(commands.generate(recipe, folder, run, split))
