"""The memory of the measurements: what the logs show, the warnings, and λ for --ot-grad-share.

Every worker updates it from the same summed logs, and so holds the same λ.
"""

import logging
import math
from dataclasses import asdict, fields
from typing import Any

from torch import distributed

from fairseq_ot.log_keys import DIAGNOSTICS
from fairseq_ot.objectives.diagnostics import SKETCH, Probe
from fairseq_ot.transport.problem import InputError

logger = logging.getLogger(__name__)

Logs = dict[str, Any]

NEGLIGIBLE_SHARE = 0.01
COLLAPSED_COSINE = 0.5
# All states are alike until a model has learnt more than the frequencies of words.
PATIENCE_UPDATES = 1000
# A smaller gradient at λ = 1 is roundoff, which no λ should magnify.
LEAST_RATIO = 1e-6
# Under a gradient share, the eighth try comes at the term's 128th update.
MOST_TRIES = 8


def log_total(logs: list[Logs], key: str) -> float:
    return float(sum(log.get(key, 0) for log in logs))


def step_logs(probe: Probe, update: int, weight: float, strength: float = 1.0) -> Logs:
    """What a micro-batch tells `Monitor.observe`. The probe's OT gradient is at λ = 1.

    `strength` is what a delay or a fade has left of λ.
    """
    step = {"update": float(update), "weight": float(weight), "strength": strength}
    sums = {**asdict(probe), "batches": 1.0, **step}
    sums |= {f"gradient_{i}": number for i, number in enumerate(sums.pop("gradients"))}
    return {f"probe_{name}": value for name, value in sums.items()}


class Monitor:
    def __init__(self) -> None:
        # Checkpoints store these keys: add to them, and never change what one means.
        self.memory: dict[str, float] = {"format": 1}
        self._tries = 0  # Not stored, so that a resume tries anew.

    def store_in(self, optimizer: Any) -> None:
        """Keep the memory in the optimizer's state, or take up the one that a resume put there."""
        self.memory = next(iter(optimizer.param_groups)).setdefault("fairseq_ot", self.memory)

    def weight_for(self, share: float) -> float:
        """The λ that gives the term this share of the gradient; 0 until there is a measurement."""
        if "ratio" not in self.memory and self._tries >= MOST_TRIES:
            raise InputError(
                f"the gradient share cannot be set, since {MOST_TRIES} measurements of the OT term "
                "ran out of memory, overflowed or found no gradient; use smaller batches, or a "
                "fixed --ot-weight"
            )
        return share / self.memory.get("ratio", math.inf)

    def observe(self, logs: list[Logs]) -> dict[str, float]:
        """Take in the logs of an update's micro-batches. Returns λ and the latest measurements."""
        if not (batches := log_total(logs, "probe_batches")):
            return {}
        probe = Probe([], *(log_total(logs, f"probe_{each.name}") for each in fields(Probe)[1:]))
        keys = "probe_update", "probe_weight", "probe_strength"
        update, weight, strength = (log_total(logs, key) / batches for key in keys)
        if not strength:  # The last measurements no longer describe the loss.
            return {"ot_weight": 0.0}
        if probe.tries:
            self.memory["tried"] = update
            self._tries += 1
            probe.gradients = [log_total(logs, f"probe_gradient_{i}") for i in range(2 * SKETCH)]
        if probe.out_of_memory:
            self._warn_once(
                "memory",
                "measuring the OT term ran out of memory, so its diagnostics are missing and "
                "--ot-grad-share cannot adapt; use smaller batches, or --ot-diagnostics-interval 0",
            )
        if (ratio := probe.ratio) is not None:
            self._note_gradients(ratio, weight, strength, update)
        if probe.sentences:
            self._note_states(probe, update)
        latest = {name: self.memory[name] for name in DIAGNOSTICS if name in self.memory}
        return {name: float(f"{x:.4g}") for name, x in {"ot_weight": weight, **latest}.items()}

    def _note_gradients(self, ratio: float, weight: float, strength: float, update: float) -> None:
        if ratio >= LEAST_RATIO:
            # The geometric mean with the past halves the effect of an odd batch.
            self.memory["ratio"] = math.sqrt(ratio * self.memory.get("ratio", ratio))
            if not weight:  # the first update under --ot-grad-share
                return
        share = self.memory["ot_grad_share"] = weight * ratio
        cure = "raise --ot-weight or set --ot-grad-share"
        if ratio < LEAST_RATIO:
            cure = "give the costs and the solver's settings the same scale"
        if self._has_lasted("negligible", share < NEGLIGIBLE_SHARE * strength, update):
            self._warn_once(
                "negligible",
                f"the OT term is negligible: its gradient is {share:.2%} of the cross-entropy's, "
                f"and has been under {NEGLIGIBLE_SHARE:.0%} for {PATIENCE_UPDATES:,} updates; for "
                f"it to matter, {cure}",
            )

    def _note_states(self, probe: Probe, update: float) -> None:
        for name in ("cosine", "partner_cosine", "own", "other"):
            self.memory[f"ot_{name}"] = getattr(probe, name) / probe.sentences
        cosine = min(probe.cosine, probe.partner_cosine) / probe.sentences
        if self._has_lasted("collapsed", cosine > COLLAPSED_COSINE, update):
            self._warn_once(
                "collapsed",
                f"the compared vectors have collapsed: their mean cosine is {cosine:.2f}, and has "
                f"been over {COLLAPSED_COSINE} for {PATIENCE_UPDATES:,} updates, so OT is small "
                "without any matching; weaken it, or use --ot-center on states or embeddings",
            )

    def _has_lasted(self, name: str, holds: bool, update: float) -> bool:
        """Whether every measurement of the last PATIENCE_UPDATES has found that it holds."""
        if not holds:
            self.memory.pop(f"{name}_since", None)
            return False
        return update - self.memory.setdefault(f"{name}_since", update) >= PATIENCE_UPDATES

    def _warn_once(self, name: str, message: str) -> None:
        is_first = not (distributed.is_initialized() and distributed.get_rank())
        if is_first and f"{name}_warned" not in self.memory:
            logger.warning(message)
        self.memory[f"{name}_warned"] = 1
