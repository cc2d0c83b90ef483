"""Models whose loss left all bounds. They are reported, and are neither decoded nor scored."""

from collections.abc import Sequence

from fairseq_ot.experiments.folder import RunFolder
from fairseq_ot.experiments.plan import Run
from fairseq_ot.experiments.training_log import read_training_log

CURE = "lower train.lr or the OT weight, or set train.clip-norm"


def divergence(folder: RunFolder, run: Run) -> str | None:
    """A sentence that says so, if the run's latest training diverged."""
    update = read_training_log(folder.model(run).log).diverged_at
    if update is None:
        return None
    return f"{run.label} diverged: by update {update:,} its loss was NaN or out of all bounds"


def healthy(folder: RunFolder, runs: Sequence[Run]) -> list[Run]:
    return [run for run in runs if not divergence(folder, run)]
