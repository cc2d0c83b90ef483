"""Taking a study through its stages."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext

from fairseq_ot.corpora import PreparedCorpus
from fairseq_ot.errors import UserError
from fairseq_ot.experiments.launch.devices import Slot
from fairseq_ot.experiments.launch.supervisor import CommandFailed
from fairseq_ot.experiments.stages import check, distill, generate, prepare, score, train, tune
from fairseq_ot.experiments.store import decodings, plugin
from fairseq_ot.experiments.store.folder import Record
from fairseq_ot.experiments.store.log import latest_step
from fairseq_ot.experiments.store.model import Model
from fairseq_ot.experiments.store.study import Study
from fairseq_ot.installation.environment import require_fairseq
from fairseq_ot.reporting import Results


def run_study(study: Study) -> Results | None:
    """Do what is not yet done. Returns the results if scoring or reporting was asked for.

    A model that diverged or a metric that failed does not cost the other scores. It is named in
    the results' `failures`, or raised at the end where there are no results.
    """
    works = study.wants("prepare", "train", "generate")
    if study.wants("train", "generate", "score"):
        train.check_plugin(study)
    if works:
        require_fairseq()
        # It is worth its seconds for flags that no test of ours has seen, if any will be used.
        if study.recipe.has_own_flags and not all(map(study.is_done, study.models)):
            check.check_flags(study)
    check.before_preparing(study)
    # Scoring only reads finished models, so it may look in on a run that holds the folder.
    with study.folder.claim() if works else nullcontext() as lock, study.display.bars:
        study.supervisor.locks = [] if lock is None else [lock]
        if works and not Model.recorded(study.folder):
            study.marker.save(study.folder)
        if note := study.history_note():
            study.display.say(note)
        try:
            return _run_stages(study)
        except CommandFailed as failure:
            if failure.tail:
                study.display.say(f"The end of the log:\n{failure.tail}")
            raise


def _run_stages(study: Study) -> Results | None:
    results = None
    if study.wants("prepare"):
        prepare.prepare(study)
        if teacher := study.recipe.distill_from:
            distill.distill(study, teacher, prepare.prepared_data(study)[0])
    if study.wants("train", "generate", "score"):
        corpus, data = prepare.prepared_data(study)
        data |= distill.distilled_data(study)
        settings = {model: train.checked_settings(model, data) for model in study.all_models}
        check.check_task(study.recipe, corpus)
        if study.wants("score"):
            score.check_texts(study.recipe, corpus)
        if study.wants("train", "generate"):
            # Only now is it known that this is the recipe which the folder's models were made with.
            if not study.marker.is_current:
                study.marker.save(study.folder)
            check.before_training(study)
            _make_outputs(study, corpus, settings)
        if study.wants("score"):
            results = score.score(study, corpus, data)
        else:
            _refuse_diverged(study.models)
    return score.report(study.folder) if study.wants("report") else results


def _make_outputs(study: Study, corpus: PreparedCorpus, settings: dict[Model, Record]) -> None:
    def train_first_stage(model: Model, slot: Slot) -> None:
        train.train(study, model, slot.for_flags(model.flags), settings[model])
        _refuse_diverged([model])

    def work(model: Model, slot: Slot) -> None:
        slot = slot.for_flags(model.flags)
        if study.wants("train"):
            train.train(study, model, slot, settings[model])
        if model.divergence:
            study.display.warn(f"{model.divergence}; see {model.log_file}")
        elif study.wants("generate"):
            decode = tune.tune if study.recipe.sweep_generate else generate.generate
            decode(study, model, slot, corpus)

    def finish(decode: Callable[..., None], models: Sequence[Model]) -> None:
        waiting = [model for model in models if not (study.is_done(model) or model.divergence)]
        study.for_each(waiting, lambda m, slot: decode(study, m, slot.for_flags(m.flags), corpus))

    if study.plugin:
        plugin.install(study.plugin, study.folder.plugins)
    training = study.to_train()
    unfinished = [model for model in study.models if not study.is_done(model)]
    if done := len(study.models) - len(unfinished):
        study.display.say(f"Reusing {done} finished model(s) of {len(study.models)}")
    if advice := study.jobs_advice():
        study.display.say(advice)
    _expect(study, training)
    continued = [model.first_stage for model in training if model.first_stage]
    _refuse_diverged([model for model in continued if model not in training])
    study.for_each([model for model in study.first_stages if model in training], train_first_stage)
    study.for_each(unfinished, work)
    if study.wants("generate"):
        study.choose_decoding()
        if choice := decodings.choice_note(study.recipe, study.models):
            study.display.say(choice)
        finish(generate.generate, study.models)
        finish(generate.generate_together, study.ensembles)


def _expect(study: Study, training: Sequence[Model]) -> None:
    """Weigh the trainings by their updates, or else by their epochs, or else alike."""
    limits = ("max-update", "max-epoch")
    flag = next((f for f in limits if all(model.flags.get(f) for model in training)), "")
    done = {model: train.share_done(model, latest_step(model.log_file)) for model in training}
    study.display.expect({m.label: (m.flags.get(flag, 1), done[m] or 0) for m in training})


def _refuse_diverged(models: Sequence[Model]) -> None:
    for model in models:
        if model.divergence:
            raise UserError(f"{model.divergence}; {train.DIVERGENCE_CURE}")
