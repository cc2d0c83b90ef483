"""The keys of a recipe. They are a public interface; docs/recipes.md describes each."""

import itertools
import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from fairseq_ot.corpora import SCORED_SPLITS, DataConfig
from fairseq_ot.errors import UserError, hint
from fairseq_ot.evaluation.options import ScoreOptions

Flags = dict[str, Any]
"""fairseq flags without their dashes. True is a bare flag; False and None leave it out."""

# The sections that hold fairseq flags, and how many levels below them the flags are.
FLAG_DEPTHS = {
    **dict.fromkeys(("preprocess", "train", "first_stage", "generate", "sweep_generate"), 0),
    **dict.fromkeys(("method_flags", "sweep"), 1),
}
PRECISIONS = ("auto", "mixed", "tf32", "float32")
# Built-in methods by their former names.
RENAMED = {"recommended": "rdrop"}
MAX_SEED = 2**31 - 1  # fairseq adds the update count to it, and numpy takes 32 bits


@dataclass
class Layer:
    """One file, `smoke` section or --set, or what a run folder has kept from an earlier version.

    `is_own` says that the user wrote it. `blank` are its keys with nothing after the colon.
    """

    name: str
    values: dict[str, Any]
    kind: Literal["file", "smoke", "set", "kept"]
    is_own: bool
    blank: list[tuple[str, ...]] = field(default_factory=list)

    def section(self, *place: str) -> dict[str, Any]:
        found: Any = self.values
        for key in place:
            found = found.get(key) if isinstance(found, dict) else None
        return found if isinstance(found, dict) else {}


@dataclass
class Launch:
    """How one model's training is spread over processes."""

    processes: int | None = None  # on each node; by default one per GPU of the job
    nodes: int = 1
    rendezvous: str | None = None  # HOST:PORT on the first node
    prefix: list[str] = field(default_factory=list)  # starts a command once on each node

    def __post_init__(self) -> None:
        _at_least("launch.processes", self.processes, 1)
        _at_least("launch.nodes", self.nodes, 1)
        if self.nodes > 1 and not (self.rendezvous and self.prefix):
            raise UserError(
                "launch.nodes is above 1; also set launch.rendezvous to HOST:PORT and "
                "launch.prefix to a command that runs on every node, such as srun"
            )


@dataclass
class Sampling:
    """What to draw from a language model, and outside systems' samples to score beside it."""

    count: int = 10_000
    max_length: int = 100
    inverse_temperatures: list[float] = field(default_factory=lambda: [1.0])
    other_systems: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _at_least("sample.count", self.count, 2)
        _at_least("sample.max_length", self.max_length, 1)
        _distinct("sample.inverse_temperatures", [f"{a:g}" for a in self.inverse_temperatures])
        if not all(0 < alpha < math.inf for alpha in self.inverse_temperatures):
            raise UserError("sample.inverse_temperatures must be above 0; try 0.9 to 4")


@dataclass
class Teacher:
    """The finished run whose translations replace the training targets."""

    run: str = ""
    method: str | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        if not self.run:
            raise UserError("distill_from names no folder; set distill_from.run to a finished run")


@dataclass
class Paper:
    """Published scores: table -> "METHOD" or "METHOD FLAG=VALUE" -> split -> metric -> score."""

    name: str = "paper"
    convention: str = ""
    tables: dict[str, dict[str, dict[str, dict[str, float]]]] = field(default_factory=dict)


@dataclass(frozen=True)
class Recipe:
    """One experiment, after `extends`, `smoke` and the command line have been applied."""

    title: str = "Results"
    notes: dict[str, str | None] = field(default_factory=dict)
    data: DataConfig = field(default_factory=DataConfig)
    methods: list[str] = field(default_factory=list)
    seeds: list[int] = field(default_factory=lambda: [1])
    sweep: dict[str, dict[str, list[Any]]] = field(default_factory=dict)
    preprocess: Flags = field(default_factory=dict)
    train: Flags = field(default_factory=dict)
    method_flags: dict[str, Flags] = field(default_factory=dict)
    finetune_from: str | None = None
    launch: Launch = field(default_factory=Launch)
    average_last: int = 0
    splits: list[str] = field(default_factory=lambda: list(SCORED_SPLITS))
    generate: Flags = field(default_factory=dict)
    sample: Sampling = field(default_factory=Sampling)
    score: ScoreOptions = field(default_factory=ScoreOptions)
    paper: Paper | None = None
    first_stage: Flags = field(default_factory=dict)
    distill_from: Teacher | None = None
    remove_repeats: bool = False
    user_dir: str | None = None
    precision: str = "auto"
    cuda_graphs: bool | None = None
    summarize: bool | None = None
    sweep_generate: dict[str, list[Any]] = field(default_factory=dict)
    ensemble: bool = False
    # By method.
    method_seeds: dict[str, list[int]] = field(default_factory=dict)
    controls: dict[str, str | None] = field(default_factory=dict)
    descriptions: dict[str, str | None] = field(default_factory=dict)
    # No key: what the values above were merged from, the weakest first.
    layers: list[Layer] = field(default_factory=list, compare=False, repr=False)

    def keeping(self, kept: dict[str, Any]) -> "Recipe":
        """This recipe in a folder that keeps those settings, where the user has not given them.

        `flags.py` takes the kept flags of training and decoding from the layer that this adds.
        """
        if not kept:
            return self
        values: dict[str, Any] = {}
        for key, value in kept.items():
            if key in ("data", "preprocess", "generate", "sample"):
                values[key] = {k: each for k, each in value.items() if k not in self.own_keys(key)}
            elif isinstance(value, dict) or key not in self.own_keys():
                values[key] = value
        layer = Layer("run.json", values, "kept", is_own=False)
        return replace(
            self,
            data=replace(self.data, **layer.section("data")),
            preprocess=self.preprocess | layer.section("preprocess"),
            sample=replace(self.sample, **layer.section("sample")),
            average_last=values.get("average_last", self.average_last),
            remove_repeats=values.get("remove_repeats", self.remove_repeats),
            layers=[*self.layers, layer],
        )

    def kept(self, *place: str) -> dict[str, Any]:
        """A section of what its run folder keeps."""
        return next((each.section(*place) for each in self.layers if each.kind == "kept"), {})

    def own_keys(self, *place: str) -> set[str]:
        """The keys of a section that the user wrote."""
        return {key for layer in self.layers if layer.is_own for key in layer.section(*place)}

    @property
    def is_smoke(self) -> bool:
        return any(layer.kind == "smoke" for layer in self.layers)

    @property
    def has_own_flags(self) -> bool:
        """Whether any fairseq flag may come from the user, and not from a built-in recipe."""
        return not self.own_keys().isdisjoint([*FLAG_DEPTHS, "user_dir"])

    @property
    def scored_splits(self) -> list[str]:
        """`splits`, and then the further test sets."""
        return list(dict.fromkeys([*self.splits, *self.data.more_test_names]))

    @property
    def is_language_model(self) -> bool:
        return not self.data.source

    def __post_init__(self) -> None:
        for key in ("methods", "seeds", "splits"):
            _distinct(key, getattr(self, key))
        _at_least("average_last", self.average_last, 0)
        for method, seeds in self.method_seeds.items():
            _distinct(f"method_seeds.{method}", seeds)
        for seed in itertools.chain(self.seeds, *self.method_seeds.values()):
            if not 0 <= seed <= MAX_SEED:
                raise UserError(f"the seed {seed} is out of range; choose 0 to {MAX_SEED}")
        known = [*SCORED_SPLITS, *self.data.more_test_names]
        for split in self.splits:
            if split not in known:
                raise UserError(f"splits holds {split!r}; {hint(split, known)}")
        if self.precision not in PRECISIONS:
            raise UserError(f"precision is {self.precision!r}; {hint(self.precision, PRECISIONS)}")
        if self.first_stage and not self.first_stage.get("criterion"):
            raise UserError("first_stage has no criterion; add one, such as `criterion: nat_loss`")
        for key in ("distill_from", "remove_repeats", "summarize", "sweep_generate", "ensemble"):
            if self.is_language_model and getattr(self, key):
                raise UserError(f"{key} is for translations; remove it, or set data.source")
        for flag, values in self.sweep_generate.items():
            _distinct(f"sweep_generate.{flag}", values)
        self._check_methods()

    def _check_methods(self) -> None:
        defined = [method for method, flags in self.method_flags.items() if flags.get("criterion")]
        named = [*self.methods, *self.sweep, *self.method_flags, *self.method_seeds]
        controls = [*self.controls, *filter(None, self.controls.values())]
        for method in [*named, *controls, *self.descriptions]:
            if method not in defined:
                refuse_renamed(method)
                raise UserError(
                    f"unknown method {method!r}; {hint(method, defined)} "
                    "(A new method needs a criterion in method_flags.)"
                )
            if not re.fullmatch(r"\w[\w.+-]{0,63}", method):
                raise UserError(
                    f"the method {method!r} names a folder; use up to 64 letters, digits and _.+-"
                )
        for method, control in self.controls.items():
            if method == control:
                raise UserError(f"controls.{method} is that method itself; name another, or null")
        for method, flags in self.sweep.items():
            for flag, values in flags.items():
                _distinct(f"sweep.{method}.{flag}", values)


def set_for_summaries(layers: Sequence[Layer], section: str, keys: Collection[str]) -> bool:
    """Whether one of the `keys` is set, and not only by a recipe of ours for translation."""
    said = max(index for index, layer in enumerate(layers) if "summarize" in layer.values)
    meant = [layer for index, layer in enumerate(layers) if layer.is_own or index >= said]
    return any(layer.section(section).get(key) is not None for layer in meant for key in keys)


def refuse_renamed(method: str) -> None:
    if method in RENAMED:
        raise UserError(
            f"the method {method} is now called {RENAMED[method]}; write that, and a folder's "
            "trained models are found under the new name"
        )


def _at_least(key: str, value: int | None, least: int) -> None:
    if value is not None and value < least:
        raise UserError(f"{key} is {value}; make it {least} or more")


def _distinct(key: str, values: list[Any]) -> None:
    if not values:
        raise UserError(f"{key} is empty; list at least one")
    for index, value in enumerate(values):
        if value in values[:index]:
            raise UserError(f"{key} lists {value} twice; list it once")
