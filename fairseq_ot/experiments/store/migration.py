"""Migrating a run folder that another version wrote, which is done once.

Our defaults and built-in recipes may have changed since. Wherever they now differ from the folder's
records, the recorded values go into its `Marker`. What the user wrote is left out: if that differs
from a record, the stages refuse it.
"""

from collections.abc import Collection, Sequence
from dataclasses import fields, replace

from fairseq_ot.corpora import DataConfig
from fairseq_ot.experiments.launch.command import BATCH_MULTIPLE
from fairseq_ot.experiments.recipe import flags as recipe_flags
from fairseq_ot.experiments.recipe.flags import FIRST_STAGE, TOTAL, System, filled, given, switched
from fairseq_ot.experiments.recipe.loading import parse_system
from fairseq_ot.experiments.recipe.schema import Flags, Recipe
from fairseq_ot.experiments.store.folder import Record, RunFolder, read_record
from fairseq_ot.experiments.store.marker import Marker
from fairseq_ot.experiments.store.model import Model, by_system, decisive
from fairseq_ot.reporting.results import Results

# Where these differ, it is another recipe, and no new default.
_IDENTITY = ("arch", "task", "corpus", "source", "target", "train", "valid", "test")


def migrated(marker: Marker, recipe: Recipe, folder: RunFolder) -> Marker:
    """The marker as this version would store it. Nothing is written."""
    if marker.is_current:
        return marker
    # A method of the user's own may have the name that one of ours once had.
    former = {new: old for new, old in marker.former.items() if old not in recipe.method_flags}
    marker = replace(marker, former=former)
    models = Model.recorded(folder, marker)
    if folder.results.exists() and Results.load(folder.results).smoke != recipe.is_smoke:
        return marker  # It is --smoke that differs, and the stages refuse that.
    kept = {
        "data": _data(recipe, folder, models),
        "preprocess": _preprocess(recipe, folder),
        **_training(recipe, models),
        **_decoding(recipe, models),
    }
    return replace(marker, kept={key: each for key, each in kept.items() if each != {}})


def _changes(recorded: Record, today: Record, own: Collection[str]) -> Record:
    """The recorded values, or None for unset ones, wherever only we have changed our mind."""
    keys = [key for key in recorded | today if key not in own and key not in _IDENTITY]
    return {key: recorded.get(key) for key in keys if recorded.get(key) != today.get(key)}


def _data(recipe: Recipe, folder: RunFolder, models: Sequence[Model]) -> Record:
    paths = [folder.prepared, *(model.settings for model in models[:1])]
    record = next(filter(None, map(read_record, paths)), {}).get("data")
    if record is None:
        return {}
    config, blank = recipe.data.following(record), DataConfig()
    for key, value in _changes(record, config.record(), recipe.own_keys("data")).items():
        if hasattr(blank, key):
            config = replace(config, **{key: getattr(blank, key) if value is None else value})
    if not models and config.record() != record:  # It will be prepared anew.
        return {}
    today = {each.name: getattr(recipe.data, each.name) for each in fields(config)}
    return {
        key: getattr(config, key)
        for key, value in today.items()
        if replace(config, **{key: value}).record() != config.record()
    }


def _preprocess(recipe: Recipe, folder: RunFolder) -> Flags:
    if (record := read_record(folder.prepared)) is None:
        return {}
    own = {*recipe.own_keys("preprocess"), "workers"}
    return _changes(record["preprocess"], given(recipe.preprocess), own)


def _training(recipe: Recipe, models: Sequence[Model]) -> Record:
    """Each recorded system keeps its own flags. A new one gets, as `train`, what they all share."""
    known = {
        name: (model, recipe_flags.system(recipe, *parse_system(name)))
        for name, model in by_system(models).items()
        if model.method in recipe.method_flags
    }
    systems = {
        name: _training_changes(recipe, s, m.flags, m.seed) for name, (m, s) in known.items()
    }
    shared: Flags = {}
    for name, changes in systems.items():
        for flag in changes:
            sharing = [model for model, system in known.values() if flag not in system.particular]
            is_alike = len({repr(model.flags.get(flag)) for model in sharing}) == 1
            if known[name][0] in sharing and is_alike and not flag.startswith("ot-"):
                shared[flag] = changes[flag]
    return {"train": shared, "method_flags": systems, "first_stage": _first_stage(recipe, models)}


def _first_stage(recipe: Recipe, models: Sequence[Model]) -> Flags:
    """Its own folder may have been deleted, but each model that continued it has its flags."""
    for model in models if recipe.first_stage else ():
        record = read_record(model.settings) or {}
        if flags := record.get("train" if model.is_first_stage else "first_stage"):
            system = recipe_flags.system(recipe, FIRST_STAGE, {})
            return _training_changes(recipe, system, flags, model.seed)
    return {}


def _training_changes(recipe: Recipe, system: System, recorded: Flags, seed: int) -> Flags:
    """As settings. An override that did not reach the method then is no change now."""
    today, written = (
        decisive(filled(recipe, settings, system.name, seed))
        for settings in (system.settings, system.written)
    )
    own = {flag for flag in system.own if written.get(flag) != recorded.get(flag)}
    if "max-update" in own:
        own.add(TOTAL)
    changes = _changes(recorded, today, {*own, *system.swept, BATCH_MULTIPLE})
    if TOTAL in changes:  # It holds only for a training of this length.
        changes["max-update"] = recorded.get("max-update")
    return switched(changes)


def _decoding(recipe: Recipe, models: Sequence[Model]) -> Record:
    model = next((each for each in models if each.decoding), None)
    if model is None:
        return {}
    old, today = model.decoding, recipe_flags.decoding(recipe, model.system, model.seed)
    own = {section: recipe.own_keys(section) for section in ("generate", "sample")}
    own["generate"] |= set(recipe.sweep_generate)
    own["generate"] |= recipe_flags.LENGTHS if "summary_room" in today else set()
    kept: Record = {
        section: switched(_changes(old[section], today[section], own[section]))
        for section in own
        if section in old and section in today
    }
    recorded = {
        "average_last": old["average_last"],
        "remove_repeats": bool(old.get("remove_repeats")),
    }
    return kept | _changes(recorded, {k: getattr(recipe, k) for k in recorded}, recipe.own_keys())
