"""Trying each combination of `sweep_generate` on the validation set, and on nothing else."""

from dataclasses import replace

from fairseq_ot.corpora import PreparedCorpus, read_lines
from fairseq_ot.evaluation.systems import score_systems
from fairseq_ot.experiments.launch.devices import Slot
from fairseq_ot.experiments.stages import generate, score
from fairseq_ot.experiments.store import decodings
from fairseq_ot.experiments.store.folder import write_record
from fairseq_ot.experiments.store.model import Model
from fairseq_ot.experiments.store.study import Study
from fairseq_ot.reporting.systems import VALID


def tune(study: Study, model: Model, slot: Slot, corpus: PreparedCorpus) -> None:
    """Decode and score the model's trials that have no score yet."""
    recipe, references = study.recipe, list(read_lines(corpus.references(VALID)))
    options = score.options_for(recipe, references)
    options = replace(options, metrics=options.metrics[:1])
    generate.require_trained(model)
    model.trial_average.unlink(missing_ok=True)  # A killed run may have averaged otherwise.
    for trial in study.missing_trials(model):
        generate.begin_outputs(study, trial)
        if not trial.hypotheses(VALID).exists():
            generate.make_average(model, trial.checkpoint)
            generate.translate(study, trial, slot, corpus, VALID)
        scored = score_systems(
            {trial.label: list(read_lines(trial.hypotheses(VALID)))},
            {"the valid reference": references},
            options,
            keep_going=True,
            device="cpu" if recipe.train.get("cpu") else None,
        )
        value = next(iter(scored.systems[trial.label].scores.values()))
        write_record(trial.result, {"measure": decodings.measure(recipe), "score": value})
    model.trial_average.unlink(missing_ok=True)
