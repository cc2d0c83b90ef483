"""One training: its flags, its files, its state, and the commands that train and decode it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

from fairseq_ot.errors import UserError, hint
from fairseq_ot.experiments.launch.command import LANGUAGES, Command
from fairseq_ot.experiments.launch.devices import Slot
from fairseq_ot.experiments.recipe.flags import (
    BASELINES,
    FIRST_STAGE,
    MBART_TASK,
    PARALLEL_TASK,
    baseline_first,
    given,
    switched,
    system_name,
)
from fairseq_ot.experiments.recipe.schema import Flags, Launch, refuse_renamed
from fairseq_ot.experiments.store import plugin
from fairseq_ot.experiments.store.checkpoints import BEST, LAST
from fairseq_ot.experiments.store.folder import (
    SIDES,
    Below,
    Record,
    RunFolder,
    difference,
    read_record,
    stored_lines,
)
from fairseq_ot.experiments.store.log import TrainingLog, read_log
from fairseq_ot.experiments.store.logged_flags import logged_decoding
from fairseq_ot.experiments.store.marker import Marker
from fairseq_ot.files import expand_home
from fairseq_ot.installation.environment import user_dir
from fairseq_ot.installation.gpus import WITHOUT_CUDNN_ATTENTION

OWN_PRECISIONS = ("fp16", "bf16", "amp", "memory-efficient-fp16", "memory-efficient-bf16")
# These may change between attempts, since they leave the weights alone.
_INCIDENTAL = (
    *("log-interval", "num-workers", "data-buffer-size", "tensorboard-logdir", "wandb-project"),
    *("keep-last-epochs", "keep-interval-updates"),
)
# fairseq-generate takes these from its own command line, not from the checkpoint.
_TASK_FLAGS = (
    *("task", "max-source-positions", "max-target-positions", "truncate-source"),
    *("left-pad-source", "left-pad-target", "dataset-impl", "cpu", "langs", "prepend-bos"),
)
# Besides the end of the sentence, a task may add its start and a language tag.
MOST_ADDED_TOKENS = 3


@dataclass(frozen=True, eq=False)
class Model:
    """A `Study` makes these from its recipe, and `Model.recorded` from a folder alone.

    `flags` are for `fairseq-train`, as for a single device. `decoding` is all that decides the
    outputs: `average_last`, `generate` or `sample`, and any `summary_room` and `remove_repeats`.
    The model starts from nothing, from `finetune_from`, or from where its `first_stage` ended.
    """

    folder: RunFolder
    method: str
    swept: Flags
    seed: int
    flags: Flags
    decoding: Record
    precision: str = "float32"
    has_plugin: bool = False
    finetune_from: Path | None = None
    first_stage: "Model | None" = None
    marker: Marker = field(default_factory=Marker)
    cuda_graphs: bool = False

    settings = Below("settings.json")  # written before training starts
    trained = Below("trained.json")  # written when it has ended
    log_file = Below("train.log")
    checkpoints = Below("checkpoints")
    last = Below(f"checkpoints/{LAST}")
    best = Below(f"checkpoints/{BEST}")
    trials = Below("trials")
    trial_average = Below("trials/average.pt")
    outputs = Below("outputs")
    output_settings = Below("outputs/settings.json")
    average = Below("outputs/average.pt")
    exposure = Below("outputs/exposure.json")

    @classmethod
    def recorded(cls, folder: RunFolder, marker: Marker | None = None) -> list["Model"]:
        """All that cost training time, whatever a recipe asks for. Swept values stay text."""
        models, marker = [], marker or Marker.read(folder)
        for root in folder.model_roots():
            _, *names, seed = map(unquote, root.relative_to(folder.root).parts)
            if seed.removeprefix("seed-").isdecimal():
                method, *swept = names or [FIRST_STAGE]
                settings = read_record(root / cls.settings) or {}
                model = cls(
                    folder,
                    marker.method_in(method),
                    dict(each.partition("=")[::2] for each in swept),
                    int(seed.removeprefix("seed-")),
                    flags=settings.get("train", {}),
                    decoding=read_record(root / cls.output_settings) or {},
                    precision=settings.get("precision", "float32"),
                    has_plugin=folder.plugins.exists(),
                    marker=marker,
                    cuda_graphs=settings.get("cuda_graphs", False),
                )
                models += [model] if model.has_work else []
        return models

    @classmethod
    def finished(
        cls, root: Path | str, method: str | None = None, seed: int | None = None
    ) -> "Model":
        """One that has translated: by default of the baseline or the only method, the lowest seed.

        A swept method is named with its values, as in `tfot ot-weight=0.1`.
        """
        folder = RunFolder(expand_home(root).resolve())
        if not folder.marker.is_file():
            raise UserError(
                f"{root} is no run folder; name the --out of a finished `fairseq-ot run`"
            )
        models = [each for each in cls.recorded(folder) if each.is_trained and each.decoding]
        names = baseline_first(dict.fromkeys(model.system for model in models))
        if not models:
            raise UserError(f"{root} has no finished model; let its train and generate stages end")
        if "generate" not in models[0].decoding:
            raise UserError(
                f"{root} holds language models; draw from them with `fairseq-ot sample`"
            )
        if method is None and len(names) > 1 and names[0] not in BASELINES:
            raise UserError(f"{root} has several methods; name one of {', '.join(names)}")
        if (method := method or names[0]) not in names:
            refuse_renamed(method.partition(" ")[0])
            raise UserError(f"{root} has no finished model of {method}; {hint(method, names)}")
        seeds = {model.seed: model for model in models if model.system == method}
        if (model := seeds.get(min(seeds) if seed is None else seed)) is None:
            known = ", ".join(map(str, sorted(seeds)))
            raise UserError(f"{root} has no finished seed {seed} of {method}; choose from {known}")
        if not model.checkpoint.is_file():
            raise UserError(f"{model.checkpoint} is missing; restore it, or choose another model")
        return model

    # What it is

    @property
    def system(self) -> str:
        return system_name(self.method, self.swept)

    @property
    def label(self) -> str:
        return f"{self.system} seed {self.seed}"

    @property
    def is_autoregressive(self) -> bool:
        return self.flags.get("task") != PARALLEL_TASK

    @property
    def is_first_stage(self) -> bool:
        return self.method == FIRST_STAGE

    @property
    def averaged(self) -> int:
        """How many of its last checkpoints are averaged for decoding. With 0, the best is taken."""
        return 0 if self.is_first_stage else self.decoding["average_last"]

    @property
    def added_positions(self) -> int:
        """How many positions the task adds to a sentence, its end included."""
        marks = self.flags.get("task") in (PARALLEL_TASK, MBART_TASK)
        return 1 + marks + bool(self.flags.get("prepend-bos"))

    @property
    def precision_name(self) -> str:
        """The runner's choice, or fairseq's flag where the recipe sets one itself."""
        own = [flag for flag in OWN_PRECISIONS if self.flags.get(flag)]
        return (
            " with ".join(own + ["tf32"] * (self.precision != "float32")) if own else self.precision
        )

    # Where it is

    @property
    def root(self) -> Path:
        if self.is_first_stage:
            return self.folder.root / "first-stage" / f"seed-{self.seed}"
        swept = (quote(f"{flag}={value}", safe="=") for flag, value in self.swept.items())
        method = self.marker.method_folder(self.folder, self.method)
        return method.joinpath(*swept, f"seed-{self.seed}")

    @property
    def start(self) -> Path | None:
        """The checkpoint whose weights it begins with."""
        return self.first_stage.last if self.first_stage else self.finetune_from

    @property
    def checkpoint(self) -> Path:
        """The one that is decoded."""
        return self.average if self.averaged else self.best

    def hypotheses(self, split: str, with_repeats: bool = False) -> Path:
        return self.outputs / ("with-repeats" if with_repeats else "") / f"{split}.txt"

    def generation_log(self, split: str) -> Path:
        return self.outputs / f"generate-{split}.log"

    def samples(self, inverse_temperature: float) -> Path:
        return self.outputs / f"alpha-{inverse_temperature:g}.txt"

    # How far it has come

    @property
    def is_trained(self) -> bool:
        return self.trained.exists()

    @property
    def outcome(self) -> Record:
        """What was recorded when its training ended, or nothing before that."""
        return read_record(self.trained) or {}

    @property
    def has_work(self) -> bool:
        """Whether anything here cost training time."""
        return self.is_trained or any(self.checkpoints.glob("checkpoint*.pt"))

    @property
    def stale_outputs(self) -> str | None:
        """How `decoding` differs from what made the outputs, if it does."""
        old = read_record(self.output_settings)
        return None if old is None else difference(old, self.decoding)

    @property
    def log(self) -> TrainingLog:
        return read_log(self.log_file)

    @property
    def divergence(self) -> str | None:
        """A sentence that says so, if its latest training diverged."""
        if (update := self.log.diverged_at) is None:
            return None
        return f"{self.label} diverged: by update {update:,} its loss was NaN or out of all bounds"

    def least_max_tokens(self, data: Path | None = None) -> int:
        """With a lower `max-tokens`, fairseq would skip training pairs that its own lets through.

        `data` is the folder of its training tokens, if that is not the corpus's.
        """
        needed = 0
        for side in SIDES:
            longest = self.folder.longest("train", side, data)[0] + self.added_positions
            needed = max(needed, min(longest, self.flags.get(f"max-{side}-positions", longest)))
        return min(needed, self.flags["max-tokens"])

    # What decided it, defaults included. fairseq's logs say what the defaults were at the time.

    @property
    def effective_training(self) -> Flags:
        return switched(decisive(self.flags)) | self.log.effective_flags

    @property
    def effective_decoding(self) -> Flags:
        """fairseq's flags or the sampler's, and then the recipe's keys, such as `average_last`."""
        keys = {k: value for k, value in self.decoding.items() if not isinstance(value, dict)}
        if "sample" in self.decoding:
            return self.decoding["sample"] | keys
        logs = map(stored_lines, sorted(self.outputs.glob("generate-*.log")))
        logged = next(filter(None, map(logged_decoding, logs)), {})
        return logged | switched(self.decoding_flags) | keys

    # Its commands. These are only made here: a stage runs them, or the dry run prints them.

    def train(self, data: Path, launch: Launch, slot: Slot) -> Command:
        flags = {
            "user-dir": self._loader or user_dir(),
            **({"task": "language_modeling"} if "sample" in self.decoding else LANGUAGES),
            **self.keeping_flags,
            **self.marker.default_flags("train", self.flags.get("criterion")),
            **self.flags,
            **given({"fp16": self.precision == "mixed"}),
            "seed": self.seed,
            "finetune-from-model": self.start,
            "save-dir": self.checkpoints,
            "log-format": "json",
        }
        if flags.get("fp16") and flags.get("zero-sharding") == "os":  # It refuses them flattened.
            flags["fp16-no-flatten-grads"] = True
        # fairseq has no flag for TF32, but torch reads this at its start.
        tf32 = {} if self.precision == "float32" else {"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1"}
        command = Command("train", data, flags, tf32 | _variables(slot)).spread(launch, slot)
        limit = command.flags.get("max-tokens-valid", command.flags.get("max-tokens"))
        return command.with_flags(self._room("max-tokens-valid", limit, "valid"))

    def generate(self, split: str, slot: Slot) -> Command:
        flags = {
            "user-dir": self._loader or user_dir(),
            **LANGUAGES,
            **self.decoding_flags,
            **self._room("max-tokens", self.decoding["generate"].get("max-tokens"), split),
            "path": self.checkpoint,
            "gen-subset": split,
        }
        return Command("generate", self.folder.binary, flags, _variables(slot))

    def sample(self, inverse_temperatures: Sequence[float], slot: Slot) -> Command:
        flags = {
            "data": self.folder.binary,
            "count": self.decoding["sample"]["count"],
            "max-length": self.decoding["sample"]["max_length"],
            "seed": self.seed,
            "out": self.outputs,
            "user-dir": self._loader,
            "inverse-temperatures": tuple(f"{alpha:g}" for alpha in inverse_temperatures),
        }
        return Command("sample", self.checkpoint, flags, _variables(slot))

    def measure_exposure(self, slot: Slot) -> Command:
        flags = {"data": self.folder.binary, "out": self.exposure, "user-dir": self._loader}
        return Command("exposure", self.checkpoint, flags, _variables(slot))

    @property
    def keeping_flags(self) -> Flags:
        """Those that keep the checkpoints to be averaged and no more, unless `flags` differ."""
        kept = self.averaged
        keeps_epochs = kept > 1 or "keep-last-epochs" in self.flags
        epochs = {"keep-last-epochs": kept} if keeps_epochs else {"no-epoch-checkpoints": True}
        return {**epochs, "keep-interval-updates": max(1, kept)}

    @property
    def decoding_flags(self) -> Flags:
        task = {flag: self.flags.get(flag) for flag in _TASK_FLAGS}
        defaults = self.marker.default_flags("generate", task["task"])
        return given(task) | defaults | self._summary_lengths | self.decoding["generate"]

    @property
    def _summary_lengths(self) -> Flags:
        """A limit that follows the validation set's summaries, once the corpus is prepared."""
        room = self.decoding.get("summary_room")
        if not room or not (longest := self.folder.longest("valid", "target")[0]):
            return {}
        return {"max-len-a": 0, "max-len-b": math.ceil(room * longest)}

    @property
    def _loader(self) -> Path | None:
        """The `--user-dir` that loads the user's plugin and ours."""
        return self.folder.plugins / plugin.LOADER if self.has_plugin else None

    def _room(self, flag: str, limit: object, split: str) -> Flags:
        """A limit for batches that holds the split's longest sentence, if `limit` may not."""
        needed = MOST_ADDED_TOKENS + max(self.folder.longest(split, s)[0] for s in SIDES)
        return {flag: needed} if isinstance(limit, int) and needed > limit else {}


def by_system(models: Iterable[Model]) -> dict[str, Model]:
    """One seed of each, for whatever does not depend on the seed."""
    return {model.system: model for model in models}


def decisive(flags: Flags) -> Flags:
    """Those that decide the weights, and so are recorded."""
    return {flag: value for flag, value in flags.items() if flag not in _INCIDENTAL}


def _variables(slot: Slot) -> dict[str, str]:
    return dict(WITHOUT_CUDNN_ATTENTION) if slot.gpus else {}
