"""Flags that know their ranges, and whether anything has read them."""

import argparse
import math
from dataclasses import MISSING, dataclass, field, fields
from functools import cached_property, partial
from typing import Any, Optional

from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterionConfig
from fairseq.dataclass import ChoiceEnum

from fairseq_ot.errors import TrainingError
from fairseq_ot.objectives import Ipot, Sinkhorn
from fairseq_ot.transport.costs import COSTS
from fairseq_ot.transport.problem import UNBALANCED_RANGE, Method

# fairseq inspects these types to build the flags, and cannot read `float | None`.
OptionalFloat = Optional[float]  # noqa: UP045
OptionalInt = Optional[int]  # noqa: UP045
Cost: Any = ChoiceEnum(list(COSTS))
Features: Any = ChoiceEnum(["hidden", "embedding"])
Plan: Any = ChoiceEnum(["transport", "identity"])
Reduction: Any = ChoiceEnum(["sentence", "token"])


def option(
    default: Any,
    help: str = argparse.SUPPRESS,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    above: float | None = None,
    unused: str = "",
    harmless: bool = False,
    was: Any = MISSING,
) -> Any:
    """A flag. A number must be finite, from `low` or `above` a bound, and at most `high`.

    To withdraw an inherited flag, give no help, and say in `unused` why it "does not apply ...".
    A `harmless` flag leaves the objective alone, so it may change when a run resumes.
    A flag that is added with a new behaviour for its default says what it `was` before it existed.
    """
    if help != argparse.SUPPRESS and default is not None and default is not False:
        help = f"{help} (default: {default})"
    rules = {"range": (low, high, above), "unused": unused, "harmless": harmless}
    if was is not MISSING:
        rules["was"] = was
    return field(default=default, metadata={"help": help, **rules})


def diagnostics_interval() -> Any:
    return option(200, "updates between measurements; 0 makes none", 0, harmless=True)


@dataclass
class Config(LabelSmoothedCrossEntropyCriterionConfig):
    label_smoothing: float = option(0.0, "epsilon for label smoothing; 0 turns it off", 0, 1)
    ignore_prefix_size: int = option(0, "leading target tokens that are given and not scored", 0)
    report_accuracy: bool = option(False, "report the accuracy of the tokens", harmless=True)
    resume_with_changes: bool = option(
        False, "resume a checkpoint even if the criterion's flags have changed", harmless=True
    )
    cuda_graphs: bool = option(False, "replay forward and backward as CUDA graphs", harmless=True)
    no_cuda_graphs: bool = option(False, "use no CUDA graphs, even for rollouts", harmless=True)

    @classmethod
    def checked(cls, stored: Any) -> Any:
        """A plain copy of fairseq's config, whose lookups take tens of microseconds each."""
        values = {f.name: getattr(stored, f.name) for f in fields(cls)}
        values = {name: getattr(value, "value", value) for name, value in values.items()}
        defaults = vars(cls())
        given = {name for name in values if name != "_name" and values[name] != defaults[name]}
        # A cached property enters the instance at its first read, which is how `unread` tells.
        lazy = {name: cached_property(partial(_stored, name)) for name in given}
        cfg = type(cls.__name__, (cls,), lazy)(**values)
        cfg.given = given
        for each in fields(cls):
            _check_range(each.name, values[each.name], *each.metadata.get("range", ()))
            if reason := each.metadata.get("unused"):
                cfg.refuse(reason, each.name)
        if cfg.cuda_graphs:
            cfg.refuse("with --cuda-graphs", "no_cuda_graphs")
        cfg.check()
        cfg._values = {name: getattr(cfg, name) for name in values}
        for name in given - {"resume_with_changes", "cuda_graphs", "no_cuda_graphs"}:
            delattr(cfg, name)
        return cfg

    @property
    def unread(self) -> set[str]:
        """The flags that were given, and that nothing has read since they were checked."""
        return self.given - vars(self).keys()

    def objective_flags(self) -> dict[str, Any]:
        """The flags that a resumed run must keep. This does not count as reading them."""
        free = {"_name", *(each.name for each in fields(self) if each.metadata.get("harmless"))}
        return {name: value for name, value in self._values.items() if name not in free}

    def follow(self, stored: dict[str, Any]) -> dict[str, Any]:
        """Take up what flags `was`, where a checkpoint was trained so and the user is silent.

        Returns the checkpoint's flags, with any that it lacks at what they were.
        """
        before = {f.name: f.metadata["was"] for f in fields(self) if "was" in f.metadata}
        stored = before | dict(stored)
        for name, value in before.items():
            if name not in self.given and stored[name] == value:
                self._values[name] = value
                setattr(self, name, value)
        return stored

    def check(self) -> None:
        """Refuse flags that do not go together."""

    def refuse(self, reason: str, *names: str) -> None:
        """Refuse any of these flags that is not at its default."""
        for name in self.given.intersection(names):
            raise TrainingError(f"{flag(name)} does not apply {reason}; leave it out")


@dataclass
class OTConfig(Config):
    """The flags of any OT term. It solves by IPOT at its defaults, unless `solver` is replaced."""

    ot_weight: float = option(0.1, "weight of the OT term; 0 gives stock training", 0)
    ot_reduction: Reduction = option("sentence", "count each sentence's OT once, or once per token")
    ot_start_update: int = option(0, "train this many updates before adding the OT term", 0)
    ot_fade_updates: OptionalInt = option(0, "updates over which λ falls to 0; 0 keeps it", 0)
    ot_grad_share: float = option(0.0, "set the weight by the term's share of the gradient", 0)
    ot_diagnostics_interval: int = diagnostics_interval()
    ot_plan: Plan = option("transport", "identity compares equal positions, to show what OT adds")
    ot_cost: Cost = option("cosine", "ground cost between two token vectors")
    ot_center: bool = option(False, "subtract each side's mean over the batch before comparing")
    ot_detach_reference: bool = option(False, "send no gradient into the predictions' partner")
    ot_layer: int = option(-1, "Transformer layer to compare, from 1; -1 is the final features")
    rdrop_weight: float = option(0.0, "weight of R-Drop, which runs each batch twice", 0)

    def check(self) -> None:
        if self.ot_layer != -1:
            _check_range("ot_layer", self.ot_layer, 1)
        if self.ot_grad_share:
            self.refuse("with --ot-grad-share, which sets it", "ot_weight")
            _check_range("ot_diagnostics_interval", self.ot_diagnostics_interval, 1)
        if self.ot_plan == "identity":
            self.refuse("to --ot-plan identity, which solves nothing", *_SOLVER_FLAGS)

    def objective_flags(self) -> dict[str, Any]:
        flags = super().objective_flags()
        if flags["ot_grad_share"]:  # The measurements then set the weight.
            flags["ot_diagnostics_interval"] = self._values["ot_diagnostics_interval"]
        return flags

    def solver(self) -> Method:
        return Ipot()


@dataclass
class IPOTConfig(OTConfig):
    ot_step: float = option(0.5, "IPOT sharpens its plan by exp(-cost / step)", above=0)
    ot_iterations: int = option(50, "IPOT's iterations", 1)
    ot_order_weight: OptionalFloat = option(
        None, "reward for matching nearby positions (default: 0.1 for hidden features, else 0)", 0
    )

    def solver(self) -> Ipot:
        usual = 0.1 if getattr(self, "ot_features", None) == "hidden" else 0.0
        order_weight = usual if self.ot_order_weight is None else self.ot_order_weight
        return Ipot(self.ot_step, self.ot_iterations, order_weight)


@dataclass
class SinkhornConfig(OTConfig):
    ot_no_debias: bool = option(False, "leave out the two symmetric terms: the Sinkhorn distance")
    ot_epsilon: float = option(0.05, "weight of the entropy, in units of the cost", above=0)
    ot_tolerance: float = option(1e-4, "marginal error at which a sentence is solved", above=0)
    ot_unbalanced: OptionalFloat = option(
        None, "price of leaving a token unmatched (default: match them all)", *UNBALANCED_RANGE
    )

    def solver(self) -> Sinkhorn:
        debias = not self.ot_no_debias
        return Sinkhorn(self.ot_epsilon, self.ot_tolerance, debias, self.ot_unbalanced)


_SOLVER_FLAGS = {*IPOTConfig.__annotations__, *SinkhornConfig.__annotations__}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _stored(name: str, cfg: Any) -> Any:
    return cfg._values[name]


def _check_range(
    name: str,
    value: Any,
    low: float = -math.inf,
    high: float = math.inf,
    above: float | None = None,
) -> None:
    if not isinstance(value, int | float):
        return
    if not (math.isfinite(value) and low <= value <= high and (above is None or value > above)):
        bounds = {"at least": low, "above": above, "at most": high}.items()
        wanted = " and".join(f" {k} {x:g}" for k, x in bounds if x is not None and math.isfinite(x))
        raise TrainingError(f"{flag(name)} is {value:g}; give a finite value{wanted}")
