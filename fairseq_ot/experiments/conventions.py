"""Choices that the runner makes once for a folder, so that all its models are trained alike.

They are the precision, and whether a batch counted in sentences is kept whole. A folder that holds
work goes on as it began, whatever this machine or this version would choose.
"""

from collections.abc import Sequence
from dataclasses import replace

from fairseq_ot.errors import UserError
from fairseq_ot.experiments import devices
from fairseq_ot.experiments.folder import Record, RunFolder, read_record
from fairseq_ot.experiments.plan import Run, first_stages, written_flags
from fairseq_ot.experiments.schema import Flags, Recipe

# With the least compute capability that has tensor cores for it.
_GPU_PRECISIONS = {"mixed": (7, 0), "tf32": (8, 0)}
_OWN_PRECISIONS = ("fp16", "bf16", "amp", "memory-efficient-fp16", "memory-efficient-bf16")
_MULTIPLE = "required-batch-size-multiple"


def settled(recipe: Recipe, folder: RunFolder, runs: Sequence[Run]) -> list[Run]:
    """The runs as this folder trains them."""
    begun = [read_record(model.settings) or {} for model in folder.models_with_work()]
    precision = _precision(recipe, [*first_stages(runs), *runs], begun)
    keep_whole = not any(_is_rounded(record.get("train", {})) for record in begun)

    def settle(run: Run) -> Run:
        whole = {_MULTIPLE: 1} if keep_whole and _is_rounded(run.flags) else {}
        first = settle(run.first_stage) if run.first_stage else None
        return replace(run, flags=run.flags | whole, precision=precision, first_stage=first)

    return [settle(run) for run in runs]


def check_hardware(run: Run) -> None:
    """Refuse to train in a precision that this machine lacks."""
    if run.precision in _GPU_PRECISIONS and not _supports(run.precision, [run]):
        major, minor = _GPU_PRECISIONS[run.precision]
        raise UserError(
            f"{run.label} trains in {run.precision} precision, which needs a GPU of compute "
            f"capability {major}.{minor} or more; use one, or set precision to float32 in a new "
            "--out"
        )


def precision_name(run: Run) -> str:
    """The runner's choice, or fairseq's flag where the recipe sets one itself."""
    own = [flag for flag in _OWN_PRECISIONS if run.flags.get(flag)]
    if not own:
        return run.precision
    return " with ".join(own if run.precision == "float32" else [*own, "tf32"])


def batch_warning(run: Run) -> str | None:
    if not _is_rounded(run.flags):
        return None
    size = run.flags["batch-size"]
    return (
        f"on one device, fairseq rounds a batch-size of {size} down to {size - size % 8}, as it "
        f"did for this folder's earlier models; a new --out would train on {size}"
    )


def _precision(recipe: Recipe, runs: Sequence[Run], begun: Sequence[Record]) -> str:
    written = [written_flags(recipe, run.method, run.swept) for run in runs]
    own = [flag for flags in written for flag in _OWN_PRECISIONS if flags.get(flag) is not None]
    earlier = begun[0].get("precision", "float32") if begun else None
    chosen = recipe.precision
    if chosen == "auto":
        chosen = earlier or ("mixed" if not own and _supports("mixed", runs) else "float32")
    if earlier not in (None, chosen):
        raise UserError(
            f"precision is {chosen}, but this folder's models train in {earlier}; set it to auto, "
            "or choose another --out"
        )
    if own and chosen == "mixed":
        raise UserError(
            f"the flag {own[0]} and mixed precision both choose the arithmetic; remove the flag, "
            "or set precision to tf32 or float32 in a new --out"
        )
    return chosen


def _supports(precision: str, runs: Sequence[Run]) -> bool:
    on_cpu = any(run.flags.get("cpu") for run in runs)
    return not on_cpu and devices.least_capability() >= _GPU_PRECISIONS[precision]


def _is_rounded(flags: Flags) -> bool:
    """By default, fairseq rounds a batch of over 8 sentences down to a multiple of 8."""
    size = flags.get("batch-size", 0)
    return _MULTIPLE not in flags and size > 8 and size % 8 != 0
