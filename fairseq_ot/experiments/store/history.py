"""What a folder's first models settle for the later ones, so that all are trained alike.

That is their precision, their rounding of batches, their rule for repeats and their sentence marks.
"""

from collections.abc import Sequence
from dataclasses import replace

from fairseq_ot.corpora import DataConfig
from fairseq_ot.errors import UserError
from fairseq_ot.experiments.launch import devices
from fairseq_ot.experiments.launch.command import BATCH_MULTIPLE
from fairseq_ot.experiments.recipe.flags import System, decoding, filled
from fairseq_ot.experiments.recipe.schema import Flags, Recipe
from fairseq_ot.experiments.repeats import EVERY_REPEAT
from fairseq_ot.experiments.store.folder import Record, read_record
from fairseq_ot.experiments.store.model import OWN_PRECISIONS, Model


class History:
    """`models` are those that the folder has recorded."""

    def __init__(self, recipe: Recipe, models: Sequence[Model]) -> None:
        self.recipe = recipe
        self.models = models

    def data(self) -> DataConfig:
        """Summaries get marks between their sentences, unless models were trained otherwise."""
        config, marks = self.recipe.data, self.recipe.summarize
        if config.sentence_marks is not None:
            return config
        for model in self.models[:1]:
            marks = (read_record(model.settings) or {}).get("data", {}).get("sentence_marks")
        return replace(config, sentence_marks=marks or None)

    def flags(self, system: System, seed: int) -> Flags:
        flags = filled(self.recipe, system.settings, system.name, seed)
        if _is_rounded(flags) and not any(_is_rounded(model.flags) for model in self.models):
            flags[BATCH_MULTIPLE] = 1
        return flags

    def decoding(self, system: System, seed: int) -> Record:
        record = decoding(self.recipe, system.name, seed)
        rules = (model.decoding.get("remove_repeats") for model in self.models)
        if self.recipe.remove_repeats and any(rule is EVERY_REPEAT for rule in rules):
            record["remove_repeats"] = EVERY_REPEAT
        return record

    def precision(self, systems: Sequence[System]) -> str:
        own = [f for each in systems for f in OWN_PRECISIONS if each.settings.get(f) is not None]
        earlier = self.models[0].precision if self.models else None
        chosen = self.recipe.precision
        if chosen == "auto":
            on_cpu = any(system.settings.get("cpu") for system in systems)
            is_free = not (earlier or own or on_cpu) and devices.supports("mixed")
            chosen = earlier or ("mixed" if is_free else "float32")
        if earlier not in (None, chosen):
            raise UserError(
                f"precision is {chosen}, but this folder's models train in {earlier}; set it to "
                "auto, or choose another --out"
            )
        if own and chosen == "mixed":
            raise UserError(
                f"the flag {own[0]} and mixed precision both choose the arithmetic; remove the "
                "flag, or set precision to tf32 or float32 in a new --out"
            )
        return chosen


def _is_rounded(flags: Flags) -> bool:
    """By default, fairseq rounds a batch of over 8 sentences down to a multiple of 8."""
    size = flags.get("batch-size", 0)
    return BATCH_MULTIPLE not in flags and size > 8 and size % 8 != 0
