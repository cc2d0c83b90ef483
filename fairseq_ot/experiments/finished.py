"""A decoded model of a run folder, opened from the folder's own records and without its recipe.

No record that is read here holds a path, so the folder may have been moved.
"""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from fairseq_ot.corpora import PreparedCorpus
from fairseq_ot.errors import UserError
from fairseq_ot.experiments import commands
from fairseq_ot.experiments.folder import ModelFolder, RunFolder, read_record
from fairseq_ot.experiments.outputs import without_repeats
from fairseq_ot.experiments.plan import BASELINES, baseline_first
from fairseq_ot.experiments.plugin import LOADER
from fairseq_ot.experiments.schema import Flags
from fairseq_ot.hints import hint
from fairseq_ot.paths import expand_home


@dataclass(frozen=True)
class FinishedModel:
    """All that is needed to decode as the run did.

    `flags` are for `fairseq-generate` or `fairseq-interactive`, through `commands.arguments`, with
    `folder.binary` as the data. They lack only `path`, which is `checkpoint`, and the input.
    """

    folder: RunFolder
    corpus: PreparedCorpus
    system: str
    seed: int
    checkpoint: Path
    flags: Flags
    remove_repeats: bool

    def cleaned(self, tokens: str) -> str:
        """A line of the model's output, as the run gave it to `corpus.decode`."""
        return without_repeats(tokens) if self.remove_repeats else tokens


def open_model(
    root: Path | str, method: str | None = None, seed: int | None = None
) -> FinishedModel:
    """By default the baseline or the only method, and its lowest seed.

    A swept method is named with its values, as in `tfot ot-weight=0.1`.
    """
    folder = RunFolder(expand_home(root).resolve())
    if read_record(folder.marker) is None:
        raise UserError(f"{root} is no run folder; name the --out of a finished `fairseq-ot run`")
    corpus = PreparedCorpus.load(folder.text)
    if not corpus.config.source:
        raise UserError(f"{root} holds language models; draw from them with `fairseq-ot sample`")
    systems = _decoded_models(folder)
    system = _choose_system(root, list(systems), method)
    seeds = systems[system]
    seed = min(seeds) if seed is None else seed
    if seed not in seeds:
        known = ", ".join(map(str, sorted(seeds)))
        raise UserError(f"{root} has no finished seed {seed} of {system}; choose from {known}")
    model = seeds[seed]
    training, decoding = (read_record(p) or {} for p in (model.settings, model.output_settings))
    checkpoint = model.chosen_checkpoint(decoding["average_last"])
    if not checkpoint.is_file():
        raise UserError(f"{checkpoint} is missing; restore it, or choose another model")
    plugin = folder.plugins / LOADER if folder.plugins.exists() else None
    flags = commands.decoding_flags(training.get("train", {}), decoding["generate"], plugin)
    remove_repeats = decoding.get("remove_repeats", False)
    return FinishedModel(folder, corpus, system, seed, checkpoint, flags, remove_repeats)


def _decoded_models(folder: RunFolder) -> dict[str, dict[int, ModelFolder]]:
    systems: dict[str, dict[int, ModelFolder]] = {}
    for model in folder.models_with_work():
        seed = model.root.name.removeprefix("seed-")
        if seed.isdecimal() and model.trained.exists() and model.output_settings.exists():
            parts = model.root.parent.relative_to(folder.root).parts[1:]
            systems.setdefault(" ".join(map(unquote, parts)), {})[int(seed)] = model
    return systems


def _choose_system(root: Path | str, systems: list[str], method: str | None) -> str:
    if not systems:
        raise UserError(f"{root} has no finished model; let its train and generate stages end")
    if method is None:
        first = baseline_first(systems)[0]
        if len(systems) > 1 and first not in BASELINES:
            raise UserError(f"{root} has several methods; name one of {', '.join(systems)}")
        return first
    if method not in systems:
        raise UserError(f"{root} has no finished model of {method}; {hint(method, systems)}")
    return method
