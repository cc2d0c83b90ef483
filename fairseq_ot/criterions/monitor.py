"""The memory of the measurements: what the logs show, the warnings, and λ for --ot-grad-share.

A criterion without parameters has no place in a checkpoint, but fairseq's meters do. So the memory
is a set of meters. Every worker updates it from the same summed logs, and so holds the same λ.
"""

import logging
import math
from collections.abc import Callable
from dataclasses import asdict, fields

from fairseq import metrics
from fairseq.distributed.utils import get_global_rank

from fairseq_ot.criterions.base import Logs
from fairseq_ot.criterions.diagnostics import Probe

logger = logging.getLogger(__name__)

NEGLIGIBLE_SHARE = 0.01
COLLAPSED_COSINE = 0.5
# All states are alike until a model has learnt more than the frequencies of words.
PATIENCE_UPDATES = 1000

# Checkpoints store this name and those of its meters. fairseq's own "default" set would not do:
# after a resume, it is no longer the one that receives values.
_MEMORY = "fairseq_ot"
_RATIO = "gradient_ratio"
_SHOWN = ("ot_grad_share", "ot_cosine", "ot_partner_cosine", "ot_own", "ot_other")


def weight_for(share: float) -> float:
    """The λ that gives the term this share of the gradient; 0 until there is a measurement."""
    ratio = _recall(_RATIO)
    return share / ratio if ratio else 0.0


def step_logs(probe: Probe, update: int, weight: float) -> Logs:
    """What a micro-batch tells `reduce_metrics`. The probe's OT gradient is at λ = 1."""
    sums = {**asdict(probe), "batches": 1.0, "update": float(update), "weight": weight}
    return {f"probe_{name}": value for name, value in sums.items()}


def reduce_metrics(total: Callable[[str], float]) -> None:
    """Remember an update's measurements, if any, and show the latest. `total` sums a log key."""
    if not (batches := total("probe_batches")):
        return
    probe = Probe(**{field.name: total(f"probe_{field.name}") for field in fields(Probe)})
    update, weight = total("probe_update") / batches, total("probe_weight") / batches
    if probe.ce_gradient:
        _note_gradients(math.sqrt(probe.ot_gradient / probe.ce_gradient), weight, update)
    if probe.sentences:
        _note_states(probe, update)
    # With the weight 0, a meter shows its latest value and not a mean.
    metrics.log_scalar("ot_weight", weight, 0, round=6)
    for name in _SHOWN:
        if (value := _recall(name)) is not None:
            metrics.log_scalar(name, value, 0, round=6)


def _note_gradients(ratio: float, weight: float, update: float) -> None:
    if ratio:  # The geometric mean with the past halves the effect of an odd batch.
        _remember(_RATIO, math.sqrt(ratio * (_recall(_RATIO) or ratio)))
    if not weight:
        return
    share = weight * ratio
    _remember("ot_grad_share", share)
    _warn_if_lasting(
        "negligible",
        share < NEGLIGIBLE_SHARE,
        update,
        f"the OT term is negligible: its gradient is {share:.2%} of the cross-entropy's, and has "
        f"been under {NEGLIGIBLE_SHARE:.0%} for {PATIENCE_UPDATES:,} updates; for it to matter, "
        "raise --ot-weight or set --ot-grad-share",
    )


def _note_states(probe: Probe, update: float) -> None:
    for name in ("cosine", "partner_cosine", "own", "other"):
        _remember(f"ot_{name}", getattr(probe, name) / probe.sentences)
    cosine = min(probe.cosine, probe.partner_cosine) / probe.sentences
    _warn_if_lasting(
        "collapsed",
        cosine > COLLAPSED_COSINE,
        update,
        f"the compared vectors have collapsed: their mean cosine is {cosine:.2f}, and has been "
        f"over {COLLAPSED_COSINE} for {PATIENCE_UPDATES:,} updates, so OT is small without any "
        "matching; use --ot-center or a weaker term",
    )


def _warn_if_lasting(name: str, holds: bool, update: float, message: str) -> None:
    """Warn once in a run, when every measurement of PATIENCE_UPDATES has found the same."""
    earlier = _recall(f"{name}_since")
    since = min(update, math.inf if earlier is None else earlier) if holds else math.inf
    _remember(f"{name}_since", since)
    if update - since >= PATIENCE_UPDATES and not _recall(f"{name}_warned"):
        _remember(f"{name}_warned", 1.0)
        if get_global_rank() == 0:
            logger.warning(message)


def _remember(name: str, value: float) -> None:
    with metrics.aggregate(_MEMORY, new_root=True):
        metrics.log_scalar(name, value, 0)


def _recall(name: str) -> float | None:
    meter = metrics.get_meter(_MEMORY, name)
    return None if meter is None else meter.val
