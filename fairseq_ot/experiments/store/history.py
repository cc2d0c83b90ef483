"""What a folder's first models settle for the later ones, so that all are trained alike.

That is their precision, their use of CUDA graphs, their rounding of batches, their rule for
repeats and their sentence marks.
"""

from collections.abc import Sequence
from dataclasses import replace

from fairseq_ot.errors import UserError
from fairseq_ot.experiments.launch import devices
from fairseq_ot.experiments.launch.command import BATCH_MULTIPLE
from fairseq_ot.experiments.recipe.flags import OUR_CRITERIONS, System, decoding, filled
from fairseq_ot.experiments.recipe.schema import Flags, Recipe
from fairseq_ot.experiments.repeats import EVERY_REPEAT
from fairseq_ot.experiments.store.folder import Record, read_record
from fairseq_ot.experiments.store.model import OWN_PRECISIONS, Model


def in_folder(recipe: Recipe, kept: Record, models: Sequence[Model]) -> Recipe:
    """The last step of loading a recipe. Nothing changes it after this.

    Summaries get marks between their sentences, unless the `models` were trained otherwise.
    """
    recipe = recipe.keeping(kept)
    marks = recipe.summarize
    for model in models[:1]:
        marks = (read_record(model.settings) or {}).get("data", {}).get("sentence_marks")
    if not marks or recipe.data.sentence_marks is not None:
        return recipe
    return replace(recipe, data=replace(recipe.data, sentence_marks=True))


class History:
    """`models` are those that the folder has recorded."""

    def __init__(self, recipe: Recipe, models: Sequence[Model]) -> None:
        self.recipe = recipe
        self.models = models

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

    def cuda_graphs(self, systems: Sequence[System]) -> bool:
        """Whether the methods may capture their updates. Either all may, or none.

        A plugin's criterion is captured only if the recipe asks, since a replay skips its Python.
        """
        asked, on_cpu = self.recipe.cuda_graphs, [each.settings.get("cpu") for each in systems]
        earlier = self.models[0].cuda_graphs if self.models else None
        if earlier is not None and asked is None:
            return earlier
        if all(on_cpu) or not devices.visible_gpus():
            return bool(earlier)
        if earlier not in (None, asked):
            raise UserError(
                f"cuda_graphs is {str(asked).lower()}, but this folder's models train "
                f"{'with' if earlier else 'without'} them; remove it, or choose another --out"
            )
        are_ours = all(each.settings["criterion"] in OUR_CRITERIONS for each in systems)
        return are_ours and not any(on_cpu) if asked is None else asked


def _is_rounded(flags: Flags) -> bool:
    """By default, fairseq rounds a batch of over 8 sentences down to a multiple of 8."""
    size = flags.get("batch-size", 0)
    return BATCH_MULTIPLE not in flags and size > 8 and size % 8 != 0
