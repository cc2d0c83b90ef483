"""What a run folder has settled, so that all its models are trained and decoded alike.

Any folder keeps its precision, its rounding of batches and its rule for repeats. One that another
version began also keeps whatever our defaults and built-in recipes said then. What the user wrote
is never overruled: if it differs from a record, the stages refuse it.
"""

import dataclasses
from collections.abc import Collection, Sequence

from fairseq_ot.corpora import DataConfig
from fairseq_ot.errors import UserError
from fairseq_ot.experiments.launch import devices
from fairseq_ot.experiments.launch.command import BATCH_MULTIPLE
from fairseq_ot.experiments.recipe import flags as recipe_flags
from fairseq_ot.experiments.recipe.flags import FIRST_STAGE, System, filled, given, switched
from fairseq_ot.experiments.recipe.schema import Flags, Recipe
from fairseq_ot.experiments.repeats import EVERY_REPEAT
from fairseq_ot.experiments.store.folder import Record, RunFolder, read_record
from fairseq_ot.experiments.store.model import OWN_PRECISIONS, Model, decisive

# Where these differ, it is another recipe, and no new default.
_IDENTITY = ("arch", "task", "corpus", "source", "target", "train", "valid", "test")


class History:
    """`kept` lists the recorded values that were taken over today's, by their keys in a recipe."""

    def __init__(self, recipe: Recipe, folder: RunFolder) -> None:
        self.recipe = recipe
        self.folder = folder
        self.models = Model.recorded(folder)
        self.kept: Record = {}
        self._is_older = folder.is_older
        self._records = [read_record(model.settings) or {} for model in self.models]

    def data(self) -> DataConfig:
        config = self.recipe.data
        record = read_record(self.folder.prepared) or next(iter(self._records), {})
        if "data" not in record or not self._is_older:
            return config
        config, blank = config.following(record["data"]), DataConfig()
        changes = self._changes(record["data"], config.record(), self.recipe.own_keys("data"))
        changes = {
            key: getattr(blank, key) if value is None else value
            for key, value in changes.items()
            if hasattr(blank, key)
        }
        config = dataclasses.replace(config, **changes)
        if not self.models and config.record() != record["data"]:  # it will be prepared anew
            return self.recipe.data
        self._keep("data.", changes)
        return config

    def preprocess(self) -> Flags:
        flags = self.recipe.preprocess
        if (record := read_record(self.folder.prepared)) is None:
            return flags
        own = {*self.recipe.own_keys("preprocess"), "workers"}
        changes = self._changes(record["preprocess"], given(flags), own)
        return flags | self._keep("preprocess.", changes)

    def flags(self, system: System, seed: int) -> Flags:
        """Those of its recorded seeds, or for a new method, what the recorded ones share."""
        flags = filled(self.recipe, system.settings, system.name, seed)
        peers = [model for model in self.models if model.system == system.name]
        if peers:
            changes = self._training_changes(system, min(peers, key=lambda m: m.seed != seed))
        elif system.method == FIRST_STAGE:
            changes = self._first_stage_changes(system)
        else:
            changes = self._shared_changes(system, flags)
        self._keep("first_stage." if system.method == FIRST_STAGE else "train.", switched(changes))
        flags = given(flags | changes)
        if _is_rounded(flags) and not any(_is_rounded(model.flags) for model in self.models):
            flags[BATCH_MULTIPLE] = 1
        return flags

    def decoding(self, today: Record, name: str, seed: int) -> Record:
        decoded = [model for model in self.models if model.decoding]
        if not decoded:
            return today
        old = min(decoded, key=lambda model: (model.system != name, model.seed != seed)).decoding
        sections = ("generate", "sample")
        changes = self._changes(old, today, {*self.recipe.own_keys(), *sections})
        record = today | self._keep("", changes)
        for section in today.keys() & old.keys() & set(sections):
            changes = self._changes(old[section], today[section], self.recipe.own_keys(section))
            record[section] = given(today[section] | self._keep(f"{section}.", changes))
        if today.get("remove_repeats") and old.get("remove_repeats") is EVERY_REPEAT:
            record["remove_repeats"] = EVERY_REPEAT
        return given(record)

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

    def _changes(self, recorded: Record, today: Record, own: Collection[str]) -> Record:
        """The recorded values, or None for unset ones, wherever only we have changed our mind."""
        keys = [key for key in recorded | today if key not in own and key not in _IDENTITY]
        differing = {key: recorded.get(key) for key in keys if recorded.get(key) != today.get(key)}
        return differing if self._is_older else {}

    def _keep(self, prefix: str, changes: Record) -> Record:
        self.kept |= {prefix + key: value for key, value in changes.items()}
        return changes

    def _training_changes(self, system: System, model: Model) -> Flags:
        """An override that did not reach the method then does not count as a change now."""
        today, written = (
            decisive(filled(self.recipe, settings, system.name, model.seed))
            for settings in (system.settings, system.written)
        )
        own = {flag for flag in system.own if written.get(flag) != model.flags.get(flag)}
        if "max-update" in own:
            own.add("total-num-update")
        return self._changes(model.flags, today, {*own, *system.swept, BATCH_MULTIPLE})

    def _first_stage_changes(self, system: System) -> Flags:
        """Its own folder may have been deleted, but each model that continued it has its flags."""
        for model, record in zip(self.models, self._records, strict=True):
            if flags := record.get("first_stage"):
                return self._training_changes(system, dataclasses.replace(model, flags=flags))
        return {}

    def _shared_changes(self, system: System, flags: Flags) -> Flags:
        """What all the recorded methods take from `train`, where today's `train` differs."""
        peers = [
            (model, recipe_flags.system(self.recipe, model.method, model.swept))
            for model in self.models
            if model.method in self.recipe.method_flags
        ]
        shared: Flags = {}
        for model, peer in peers:
            for flag, value in self._training_changes(peer, model).items():
                sharing = [other for other, its in peers if flag not in its.particular]
                is_alike = all(other.flags.get(flag) == value for other in sharing)
                is_as_long = model.flags.get("max-update") == flags.get("max-update")
                if model in sharing and is_alike and (flag != "total-num-update" or is_as_long):
                    shared[flag] = value
        return {
            flag: value
            for flag, value in shared.items()
            if flag not in system.particular and not flag.startswith("ot-")
        }


def _is_rounded(flags: Flags) -> bool:
    """By default, fairseq rounds a batch of over 8 sentences down to a multiple of 8."""
    size = flags.get("batch-size", 0)
    return BATCH_MULTIPLE not in flags and size > 8 and size % 8 != 0
