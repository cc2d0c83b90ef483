"""Finding before the first update what would otherwise end a run hours later, or void it."""

import json
import statistics
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fairseq_ot.corpora import PreparedCorpus
from fairseq_ot.errors import UserError
from fairseq_ot.experiments.launch import devices
from fairseq_ot.experiments.launch.command import Command, split_batch
from fairseq_ot.experiments.launch.devices import Slot
from fairseq_ot.experiments.launch.supervisor import last_lines, rejected_arguments
from fairseq_ot.experiments.recipe.flags import MBART_TASK, OUR_CRITERIONS, PARALLEL_TASK, given
from fairseq_ot.experiments.recipe.schema import Flags, Launch, Recipe
from fairseq_ot.experiments.stages import distill, generate, prepare, score
from fairseq_ot.experiments.store import checkpoints, decodings, plugin
from fairseq_ot.experiments.store.folder import RunFolder, stored_lines
from fairseq_ot.experiments.store.model import Model, by_system
from fairseq_ot.experiments.store.study import Study
from fairseq_ot.installation.environment import python_command

# Other tasks add tokens of their own, such as language tags.
_PLAIN_TASKS = ("translation", PARALLEL_TASK, "language_modeling")
_CORPUS, _TEST_SET = "the corpus", "the test set"
_VOCABULARY_CURE = "set data.dictionary and data.subword_model to those of the checkpoint"


@dataclass(frozen=True)
class Parsed:
    """What fairseq made of a command: the flags that it knows, and which switches ended up on."""

    takes_value: dict[str, bool]
    switches: dict[str, bool]
    uses_plugin: bool = True
    parameters: int | None = None


def check_flags(study: Study, vocabulary: int | None = None) -> dict[str, Parsed]:
    """Refuse what fairseq refuses or reads otherwise. Returns what it made of each system.

    Given the size of the `vocabulary`, the models' parameters are counted too.
    """
    commands = distinct_commands(study)
    answers = parse([command for command, _ in commands.values()], study.plugin, vocabulary)
    parsed = dict(zip(commands, answers, strict=True))
    takes_value = {name: value for each in answers for name, value in each.takes_value.items()}
    idle, begun = {}, {model.system for model in study.all_models if model.has_work}
    begun |= {_CORPUS, _TEST_SET} if begun else set()
    for key, (_, settings) in commands.items():
        for name, value in settings.items():
            if isinstance(value, bool) and parsed[key].switches.get(name, value) != value:
                raise UserError(
                    f"the recipe says `{name}: {str(value).lower()}`, but fairseq would take it as "
                    f"{str(not value).lower()}; write null to accept the default, or choose an "
                    "architecture or plugin in which it is off by default"
                )
            # fairseq never sees it, so it cannot have changed what is already done.
            if value is False and takes_value.get(name, True) and key not in begun:
                idle[name] = name in takes_value
    for name, is_known in idle.items():
        cause = (
            "takes a value; give one, such as 0" if is_known else "is unknown; mend its spelling"
        )
        raise UserError(f"`{name}: false` does nothing, as that flag {cause}, or write null")
    study.stock_systems = {name for name in study.systems if not parsed[name].uses_plugin}
    study.graph_systems |= {n for n in study.systems if "cuda-graphs" in parsed[n].takes_value}
    return parsed


def distinct_commands(study: Study) -> dict[str, tuple[Command, Flags]]:
    """With the recipe's words for each. Seeds and splits make no other command here."""
    recipe, slot = study.recipe, Slot(gpus=(), threads=1)
    commands = {_CORPUS: (prepare.commands(study)[0], recipe.preprocess)}
    for name, model in by_system(study.all_models).items():
        command = model.train(study.training_data, Launch(), slot)
        commands[name] = command, study.systems[name].settings
    if not recipe.is_language_model:
        commands[_TEST_SET] = study.models[0].generate("test", slot), recipe.generate
    for trial in decodings.trials(recipe, study.models[0]):
        commands[trial.label] = trial.generate("valid", slot), trial.tried
    return commands


def parse(
    commands: Sequence[Command], user_dir: Path | None = None, vocabulary: int | None = None
) -> list[Parsed]:
    """Ask fairseq's own parsers. It takes one start of fairseq, some seconds."""
    calls = [(each.tool, each.with_flags({"user-dir": None}).arguments) for each in commands]
    with tempfile.TemporaryDirectory() as scratch:
        loader = user_dir and str(Path(scratch, "copy", plugin.LOADER))
        if user_dir:  # A copy, which is what the stages will load.
            plugin.install(user_dir, Path(scratch, "copy"))
        parsing = subprocess.run(
            python_command("from fairseq_ot.experiments.launch._parse_flags import main; main()"),
            input=json.dumps({"user_dir": loader, "calls": calls, "vocabulary": vocabulary}),
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
    if parsing.returncode != 0:
        raise _refusal(parsing.stderr, user_dir)
    return [Parsed(**each) for each in json.loads(parsing.stdout.splitlines()[-1])]


def missing_models(study: Study) -> Iterator[str]:
    """An error's message for the teacher, and for each starting checkpoint, that is not there."""
    teacher = study.recipe.distill_from
    if teacher and study.wants("prepare") and not study.folder.distillation.exists():
        try:
            distill.open_teacher(teacher)
        except UserError as error:
            yield str(error)
    for start in _starts(study):
        if not start.is_file():
            yield f"{start} is not a file; mend finetune_from"


def before_preparing(study: Study) -> None:
    for message in missing_models(study):
        raise UserError(message)
    training = study.to_train()
    for model in training if study.precision != "float32" else ():
        if model.flags.get("cpu") or not devices.supports(study.precision):
            major, minor = devices.GPU_PRECISIONS[study.precision]
            raise UserError(
                f"{model.label} trains in {study.precision} precision, which needs a GPU of "
                f"compute capability {major}.{minor} or more; use one, or set precision to float32 "
                "in a new --out"
            )
    _check_graphs(study)
    if study.wants("score"):
        score.read_other_systems(study.recipe)
        if training:
            score.check_metrics(study.recipe)


def check_task(recipe: Recipe, corpus: PreparedCorpus) -> None:
    """Ask before summaries are judged as translations. To have chosen the metrics is an answer."""
    has_metrics = "rouge" in recipe.score.metrics or "metrics" in recipe.own_keys("score")
    if recipe.is_language_model or recipe.summarize is not None or has_metrics:
        return
    pairs = zip(
        *map(stored_lines, (corpus.sources("valid"), corpus.references("valid"))), strict=True
    )
    # Chinese takes few characters, and Tamil many bytes. No translation is short by both counts.
    share = statistics.median(
        max(len(target) / len(source), len(target.encode()) / len(source.encode())) if source else 1
        for source, target in pairs
    )
    if share < 0.5:
        raise UserError(
            f"the targets are only {share:.0%} as long as the sources, so are they summaries? Add "
            "`summarize: true` to the recipe for ROUGE, or `summarize: false` to keep BLEU"
        )


def before_training(study: Study) -> None:
    """What can be known once the tokens are."""
    for start, model in _starts(study).items():
        check_dictionaries(start, model.flags, study.folder)
    for model in study.models if study.wants("generate") else ():
        if model.is_trained and not (model.divergence or study.is_done(model)):
            generate.check_checkpoints(model)
    training = study.to_train()
    firsts = [model for model in training if model.is_first_stage]
    for together in (firsts, [model for model in study.models if not study.is_done(model)]):
        for model in by_system(model for model in together if model in training).values():
            _check_share(study, model, study.slots(len(together))[0].for_flags(model.flags))
    if study.recipe.is_language_model:
        return
    for model in by_system(training).values():
        if not model.flags.get("skip-invalid-size-inputs-valid-test"):
            _check_positions(model, model.flags, ["valid"])
    undecoded = by_system(model for model in study.models if not study.is_done(model))
    for model in undecoded.values() if study.wants("generate") else ():
        splits = [*study.recipe.scored_splits, *["valid"] * bool(study.recipe.sweep_generate)]
        _check_positions(model, model.decoding_flags, splits)


def check_dictionaries(start: Path, flags: Flags, folder: RunFolder) -> None:
    """Whether a training with `flags` can begin with the checkpoint `start`.

    A checkpoint holds no dictionary, only one embedding a token. The tokens can be compared where
    the checkpoint's own dictionaries are found.
    """
    trained_on = checkpoints.vocabulary(start)
    dictionaries = folder.dictionaries
    for side in (side for side in dictionaries if side in trained_on.sizes):
        rows, ours = trained_on.sizes[side], prepare.symbols(dictionaries[side])
        is_plain = flags.get("task", "translation") in _PLAIN_TASKS
        if rows < len(ours) or (is_plain and rows > len(ours)):
            raise UserError(
                f"{start} has embeddings for {rows:,} {side} tokens, but this run's dictionary "
                f"has {len(ours):,}; {_VOCABULARY_CURE}"
            )
        known = next(filter(Path.is_file, _dictionaries_of(start, trained_on, side)), None)
        theirs = prepare.symbols(known) if known else []
        if len(theirs) == len(ours) and theirs != ours:
            index = next(i for i, symbol in enumerate(ours) if symbol != theirs[i])
            raise UserError(
                f"{start} was trained with {known}, whose token {index:,} is {theirs[index]!r} "
                f"where this run has {ours[index]!r}; {_VOCABULARY_CURE}"
            )


def _check_graphs(study: Study) -> None:
    """A baseline without CUDA graphs would make every captured method look cheap."""
    for model in study.to_train() if study.cuda_graphs else ():
        is_baseline = model.method == study.models[0].method
        criterion = model.flags["criterion"]
        if study.recipe.cuda_graphs:
            is_refused = not model.is_first_stage and model.system not in study.graph_systems
        else:
            is_refused = is_baseline and criterion not in OUR_CRITERIONS
        if is_refused:
            place = ", in a new --out" if Model.recorded(study.folder) else ""
            raise UserError(
                f"{model.system} would train without the CUDA graphs that the other methods have, "
                f"as its criterion is {criterion}; set cuda_graphs to false{place}"
            )


def _check_share(study: Study, model: Model, slot: Slot) -> None:
    """Each device has a share of `max-tokens`, and fairseq skips any sentence that is longer."""
    flags = model.train(study.training_data, study.recipe.launch, slot).flags
    if (share := flags.get("max-tokens")) == model.flags.get("max-tokens"):
        return
    least = model.least_max_tokens(study.folder.distilled if study.recipe.distill_from else None)
    if flags["max-tokens"] < least:
        count, batch = flags["distributed-world-size"], model.flags | {"batch-size": None}
        most = max(
            n for n in range(1, count) if split_batch(given(batch), n)["max-tokens"] >= least
        )
        raise UserError(
            f"over {count} devices, each batch of {model.system} has {share:,} tokens, so "
            f"sentences of up to {least:,} would be skipped; use at most {most} for each model, by "
            "launch.processes or --jobs"
        )


def _starts(study: Study) -> dict[Path, Model]:
    """The checkpoints of `finetune_from` that are still needed, each with a model that needs it."""
    fresh = (model for model in study.to_train() if not model.has_work)
    return {model.finetune_from: model for model in fresh if model.finetune_from}


def _dictionaries_of(start: Path, trained_on: checkpoints.Vocabulary, side: str) -> Iterator[Path]:
    """Those of its run folder, those published beside it, and those in its recorded data folder."""
    names = [f"dict.{trained_on.languages.get(side)}.txt", "dict.txt"]
    for parent in start.parents:
        if (parent / RunFolder.marker).is_file() and start.parent.name in (
            "checkpoints",
            "outputs",
        ):
            yield from (parent / RunFolder.binary / name for name in names)
    yield from (start.with_name(name) for name in names)
    for path in [trained_on.data / name for name in names] if trained_on.data else []:
        if path.is_file() and path.stat().st_mtime <= start.stat().st_mtime:  # not made anew
            yield path


def _check_positions(model: Model, flags: Flags, splits: Sequence[str]) -> None:
    """Refuse a sentence that is too long for a command with these flags."""
    for side in ("source", "target"):
        flag = f"max-{side}-positions"
        can_truncate = side == "source" and flags.get("task") not in (PARALLEL_TASK, MBART_TASK)
        if not isinstance(flags.get(flag), int) or (can_truncate and flags.get("truncate-source")):
            continue
        for split in splits:
            tokens, line = model.folder.longest(split, side)
            if (needed := tokens + model.added_positions) > flags[flag]:
                section = "train" if split == "valid" else "generate"
                cure = f"set {section}.truncate-source to true" if can_truncate else "shorten it"
                raise UserError(
                    f"the {side} in line {line:,} of {split} needs {needed:,} positions, but "
                    f"train.{flag} is {flags[flag]:,}; raise that, or {cure}"
                )


def _refusal(output: str, own_plugin: Path | None) -> UserError:
    if rejection := rejected_arguments(output):
        return UserError(
            f"fairseq refuses the recipe's flags: {rejection}; mend the recipe or --set"
        )
    reason = last_lines(output).rpartition("\n")[2]
    if own_plugin and "import_user_module" in output:
        return UserError(
            f"user_dir: {own_plugin} cannot be loaded ({reason}); mend it, and import only from "
            "that folder and from installed packages"
        )
    return UserError(
        f"fairseq failed on the recipe's flags ({reason}); mend them, or run `fairseq-ot doctor`"
    )
