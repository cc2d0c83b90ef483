"""Running a recipe's stages in a folder."""

from collections.abc import Sequence

from fairseq_ot.corpora import PreparedCorpus
from fairseq_ot.errors import UserError
from fairseq_ot.experiments import conventions, plugin, readiness, summary
from fairseq_ot.experiments.context import Context
from fairseq_ot.experiments.devices import Slot
from fairseq_ot.experiments.divergence import CURE, divergence, healthy
from fairseq_ot.experiments.dry_run import dry_run
from fairseq_ot.experiments.folder import Record, RunFolder
from fairseq_ot.experiments.jobs import run_jobs
from fairseq_ot.experiments.plan import FIRST_STAGE, Run, first_stages
from fairseq_ot.experiments.processes import CommandFailed, Supervisor
from fairseq_ot.experiments.progress import Display
from fairseq_ot.experiments.request import Request
from fairseq_ot.experiments.stages import distill, generate, prepare, score, train
from fairseq_ot.installation.environment import require_fairseq
from fairseq_ot.reporting.examples import load_examples, save_examples
from fairseq_ot.reporting.results import Results

__all__ = ["Request", "dry_run", "run_recipe"]


def run_recipe(request: Request) -> Results | None:
    """Do what is not yet done. Returns the results if scoring or reporting was asked for.

    A model that diverged or a metric that failed does not cost the other scores. It is named in
    the results' `failures`, or raised at the end where there are no results.
    """
    runs, folder, display = request.runs(), request.folder, Display()
    if request.wants("prepare", "train", "generate"):
        require_fairseq()
        if request.check_flags:
            readiness.check_flags(request, display)
    readiness.check_before_preparing(request, runs)
    with folder.claim() as lock, display.bars:
        context = Context(request.recipe, folder, Supervisor(lock), display)
        try:
            return _run_stages(request, context, runs)
        except CommandFailed as failure:
            if failure.tail:
                display.say(f"The end of the log:\n{failure.tail}")
            raise


def _run_stages(request: Request, context: Context, runs: list[Run]) -> Results | None:
    results = None
    if request.wants("prepare"):
        prepare.prepare(context, request.data_dir)
        if teacher := request.recipe.distill_from:
            corpus, _ = prepare.prepared_data(context)
            distill.distill(context, teacher, corpus, request.slots)
    if request.wants("train", "generate", "score"):
        corpus, data = prepare.prepared_data(context)
        data |= distill.distilled_data(context)
        settings = {
            run.label: train.checked_settings(context, run, data)
            for run in [*first_stages(runs), *runs]
        }
        if request.wants("train", "generate"):
            _make_outputs(request, context, runs, corpus, settings)
        if request.wants("score"):
            results = _score(request, context, runs, corpus, data)
        else:
            _refuse_diverged(context, runs)
    if request.wants("report"):
        results = _report(context.folder)
    return results


def _make_outputs(
    request: Request,
    context: Context,
    runs: list[Run],
    corpus: PreparedCorpus,
    settings: dict[str, Record],
) -> None:
    def fit_first_stage(run: Run, slot: Slot) -> None:
        train.train(context, run, slot.for_flags(run.flags), settings[run.label])
        _refuse_diverged(context, [run])

    def work(run: Run, slot: Slot) -> None:
        slot = slot.for_flags(run.flags)
        if request.wants("train"):
            train.train(context, run, slot, settings[run.label])
        if message := divergence(context.folder, run):
            context.display.warn(f"{message}; see {context.folder.model(run).log}")
        elif request.wants("generate"):
            generate.generate(context, run, slot, corpus)

    training = request.to_train(runs)
    readiness.check_prepared(request, context, runs, training)
    if request.plugin:
        plugin.install(request.plugin, context.folder.plugins)
    unfinished = [run for run in runs if not generate.is_done(context, run)]
    firsts = [run for run in training if run.method == FIRST_STAGE]
    if done := len(runs) - len(unfinished):
        context.display.say(f"Reusing {done} finished model(s) of {len(runs)}")
    if advice := request.jobs_advice(len(training) - len(firsts)):
        context.display.say(advice)
    for warning in filter(None, dict.fromkeys(map(conventions.batch_warning, training))):
        context.display.warn(warning)
    _refuse_diverged(context, [run for run in first_stages(training) if run not in firsts])
    if firsts:
        run_jobs(context, firsts, request.slots(len(firsts)), fit_first_stage)
    if unfinished:
        run_jobs(context, unfinished, request.slots(len(unfinished)), work)


def _refuse_diverged(context: Context, runs: Sequence[Run]) -> None:
    for run in runs:
        if message := divergence(context.folder, run):
            raise UserError(f"{message}; {CURE}")


def _score(
    request: Request, context: Context, runs: Sequence[Run], corpus: PreparedCorpus, data: Record
) -> Results:
    folder = context.folder
    scored = healthy(folder, runs)
    for run in scored:
        generate.check_outputs(context, run)
    results = summary.describe(context, runs, corpus, data, request.smoke)
    examples = []
    with context.display.task("Scoring"):
        if scored and context.recipe.is_language_model:
            score.score_samples(context, scored, corpus, results)
        elif scored:
            examples = score.score_translations(context, scored, runs[0].system, corpus, results)
    save_examples(examples, folder.examples)
    results.save(folder.results)
    asked_for = {folder.model(run) for run in [*first_stages(runs), *runs]}
    if others := set(folder.models_with_work()) - asked_for:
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
