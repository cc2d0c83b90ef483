"""More decodings of trained models: the trials of `sweep_generate`, and a system's ensemble."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from urllib.parse import quote

from fairseq_ot.corpora import sha256
from fairseq_ot.experiments.recipe.flags import given, switched, system_name
from fairseq_ot.experiments.recipe.schema import Flags, Recipe
from fairseq_ot.experiments.store.folder import Below, read_record
from fairseq_ot.experiments.store.model import Model
from fairseq_ot.reporting.systems import grouped


@dataclass(frozen=True, eq=False)
class Trial(Model):
    """A model whose validation set is decoded with the `tried` values, in a folder of its own."""

    tried: Flags = field(default_factory=dict)

    result = Below("outputs/score.json")

    @property
    def label(self) -> str:
        return f"{super().label} with {' '.join(self._names)}"

    @property
    def root(self) -> Path:
        return super().root.joinpath(Model.trials, *(quote(each, "=") for each in self._names))

    @property
    def checkpoint(self) -> Path:
        """All of a model's trials share an average, which is not the one among its outputs."""
        return super().root / (Model.trial_average if self.averaged else Model.best)

    def score(self, recipe: Recipe) -> float | None:
        """None until it is decoded and scored as the recipe now asks."""
        record = {} if self.stale_outputs else read_record(self.result) or {}
        return record["score"] if record.get("measure") == measure(recipe) else None

    @property
    def _names(self) -> list[str]:
        return [f"{flag}={value}" for flag, value in sorted(self.tried.items())]


@dataclass(frozen=True, eq=False)
class Ensemble(Model):
    """A system's seeds, decoded together. It has the `seed` of its first member."""

    members: Sequence[Model] = ()

    @property
    def label(self) -> str:
        return f"the ensemble of {self.system}"

    @property
    def root(self) -> Path:
        return super().root.with_name("ensemble")

    @property
    def checkpoint(self) -> Path:
        """As fairseq's --path lists several."""
        return Path(":".join(str(member.checkpoint) for member in self.members))

    @property
    def is_trained(self) -> bool:
        return all(member.is_trained for member in self.members)


def measure(recipe: Recipe) -> str:
    """What trials are judged by: the first of the metrics, as the verdict is."""
    return repr(replace(recipe.score, metrics=list(recipe.score.metrics[:1])))


def trials(recipe: Recipe, model: Model) -> list[Trial]:
    """One for each combination of the swept values."""
    sweep = recipe.sweep_generate
    combinations = (dict(zip(sweep, v, strict=True)) for v in itertools.product(*sweep.values()))
    return [
        Trial(**vars(_with(model, tried)), tried=tried) for tried in (combinations if sweep else ())
    ]


def trial_scores(recipe: Recipe, models: Sequence[Model]) -> dict[str, list[tuple[Flags, float]]]:
    """For each system, each combination's mean over those seeds that have scores for all."""
    means = {}
    for system, seeds in grouped(models, lambda model: model.system).items():
        scores = [[each.score(recipe) for each in trials(recipe, m)] for m in seeds if m.is_trained]
        if whole := [each for each in scores if each and None not in each]:
            columns = zip(trials(recipe, seeds[0]), *whole, strict=True)
            means[system] = [(trial.tried, fmean(column)) for trial, *column in columns]
    return means


def best(scores: Sequence[tuple[Flags, float]]) -> Flags:
    """The first wins a tie."""
    return max(scores, key=lambda each: each[1])[0]


def choice_note(recipe: Recipe, models: Sequence[Model]) -> str | None:
    names = [system_name(name, best(each)) for name, each in trial_scores(recipe, models).items()]
    return f"Validation chose each system's decoding: {'; '.join(names)}." if names else None


def as_chosen(recipe: Recipe, models: Sequence[Model]) -> list[Model]:
    """Each with the values that are best for its system, as far as the trials have come."""
    scores = trial_scores(recipe, models)
    return [
        _with(model, best(scores[model.system])) if model.system in scores else model
        for model in models
    ]


def ensembles(models: Sequence[Model]) -> list[Ensemble]:
    """Of each system that has several seeds which did not diverge."""
    found = []
    for seeds in grouped((m for m in models if not m.divergence), lambda m: m.system).values():
        if len(seeds) > 1:
            # A member that is trained again makes the outputs stale.
            members = {f"seed {m.seed}": m.is_trained and sha256(m.trained) for m in seeds}
            first = replace(seeds[0], decoding=seeds[0].decoding | {"members": members})
            found.append(Ensemble(**vars(first), members=seeds))
    return found


def _with(model: Model, tried: Flags) -> Model:
    generate = given(model.decoding["generate"] | switched(tried))
    return replace(model, decoding=model.decoding | {"generate": generate})
