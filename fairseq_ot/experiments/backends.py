"""Which implementation of the transport solvers a training ran on."""

import functools
import os
import subprocess

from fairseq_ot.experiments.devices import Slot
from fairseq_ot.experiments.schema import Flags
from fairseq_ot.experiments.training_log import TrainingLog
from fairseq_ot.installation.environment import python_command

_WITHOUT_TRANSPORT = {
    *("cross_entropy", "label_smoothed_cross_entropy", "nat_loss"),
    *("scheduled_sampling", "raml", "mixer", "spg"),
}
_ASK_CUDA = (
    "from fairseq_ot.transport.kernels import describe_backends; print(describe_backends()['cuda'])"
)


def transport_backend(flags: Flags, slot: Slot, log: TrainingLog) -> str | None:
    """In the words of `describe_backends`, or None for a training that solves no transport."""
    if flags["criterion"] in _WITHOUT_TRANSPORT or flags.get("ot-plan") == "identity":
        return None
    if log.transport_fallback:
        return log.transport_fallback
    if flags.get("ot-unbalanced"):
        return "the PyTorch path, since the transport is unbalanced"
    if slot.gpus and not flags.get("cpu"):
        return _on_gpu(slot)
    from fairseq_ot.transport.kernels import describe_backends

    return describe_backends()["cpu"]


@functools.cache
def _on_gpu(slot: Slot) -> str:
    """Asked in a process of its own, so that the runner holds no memory on a GPU."""
    asked = subprocess.run(
        python_command(_ASK_CUDA),
        env={**os.environ, **slot.environment()},
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    return asked.stdout.strip() or "unknown"
