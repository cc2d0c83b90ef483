"""The exposure gap: how far a decoder's states drift once it reads its own tokens."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from statistics import fmean
from typing import Any, NamedTuple

import torch
from fairseq.models import FairseqMultiModel
from fairseq.models.nat import FairseqNATModel
from fairseq.utils import apply_to_sample
from torch import Tensor
from torch.nn import functional

from fairseq_ot.analysis.loading import TrainedModel, require_finite
from fairseq_ot.decoding.rollout.loop import roll_out
from fairseq_ot.decoding.rollout.policy import Draw
from fairseq_ot.decoding.states import (
    FINAL_LAYER,
    ForwardPass,
    Tokens,
    require_rerunnable,
    run_model,
)
from fairseq_ot.errors import TrainingError, UserError
from fairseq_ot.objectives.tokens import mean_cosine

MOST_SENTENCES = 1000
_BATCH_TOKENS = 4096


class Gap(NamedTuple):
    """By position, the mean distance and the sentences that reach it; by side, the mean cosine."""

    distances: list[float]
    sentences: list[int]
    cosines: dict[str, float]


@torch.no_grad()
def measure_exposure(trained: TrainedModel, split: str) -> Gap:
    """1 − cos between the greedy and the teacher-forced state at each position.

    The mean teacher-forced state is subtracted from both, or a model whose states all point one
    way would seem to have no gap.
    """
    if isinstance(trained.model, FairseqMultiModel):
        raise UserError("this checkpoint holds a model per language pair; give a single model")
    if isinstance(trained.model, FairseqNATModel):
        raise UserError(
            "a non-autoregressive model never reads its own tokens one by one, so it has no "
            "exposure gap; give an autoregressive model"
        )
    require_rerunnable(trained.model)
    if any(getattr(trained.settings, flag, False) for flag in ("left_pad_target", "add_bos_token")):
        raise UserError("a rollout cannot follow --left-pad-target or --add-bos-token")
    batches, pad = _batches(trained, split), trained.task.target_dictionary.pad()
    centre, cosines = _geometry(_teacher_forced(trained, batches))
    totals = centre.new_zeros(2, max(batch["target"].size(1) for batch in batches))
    for forward, forced in _teacher_forced(trained, batches):
        free = roll_out(forward, forced.mask, Draw(forward.inputs, pad, temperature=0))
        similarity = functional.cosine_similarity(free.states - centre, forced.vectors - centre, -1)
        distances = (1 - similarity).clamp(min=0).where(free.mask, 0)
        totals[:, : free.mask.size(1)] += torch.stack([distances.sum(0), free.mask.sum(0)])
    require_finite(totals, torch.tensor(list(cosines.values())))
    sums, counts = totals[:, totals[1] > 0]
    return Gap((sums / counts).tolist(), counts.long().tolist(), cosines)


def _batches(trained: TrainedModel, split: str) -> list[dict[str, Any]]:
    """At most MOST_SENTENCES that the model can take, spread evenly over the split."""
    try:
        trained.task.load_dataset(split)
    # fairseq reports a missing, damaged, empty or uneven split with many types.
    except Exception as error:
        raise UserError(
            f"cannot read the split {split!r} in {trained.settings.data} "
            f"({' '.join(str(error).split()) or type(error).__name__:.200}); "
            "change --split or --data, or run fairseq-preprocess again"
        ) from error
    dataset = trained.task.dataset(split)
    count = min(len(dataset), MOST_SENTENCES)
    spread = torch.linspace(0, len(dataset) - 1, count).round().long().numpy()
    indices, _ = dataset.filter_indices_by_size(spread, trained.model.max_positions())
    if not len(indices):
        raise UserError(f"{split!r} has no sentence that fits the model; change --split")
    indices = sorted(indices, key=dataset.num_tokens)
    limit = max(_BATCH_TOKENS, dataset.num_tokens(indices[-1]))
    groups = dataset.batch_by_size(indices, max_tokens=limit)
    batches = [dataset.collater([dataset[index] for index in group]) for group in groups]
    if batches[0].get("target") is None:
        raise UserError(f"{split!r} has no references; change --split")
    return batches


def _teacher_forced(
    trained: TrainedModel, batches: list[dict[str, Any]]
) -> Iterator[tuple[ForwardPass, Tokens]]:
    for batch in batches:
        batch = apply_to_sample(lambda tensor: tensor.to(trained.device), batch)
        forward = run_model(trained.model, batch["net_input"])
        mask = batch["target"].ne(trained.task.target_dictionary.pad())
        yield forward, Tokens(forward.decoder_states(FINAL_LAYER), mask)


def _geometry(passes: Iterator[tuple[ForwardPass, Tokens]]) -> tuple[Tensor, dict[str, float]]:
    """The mean decoder state, and each side's mean cosine within a batch."""
    sums, count, cosines = [], 0, defaultdict(list)
    for forward, forced in passes:
        sums.append(forced.vectors[forced.mask].sum(0))
        count += int(forced.mask.sum())
        if forward.source is not None:
            with suppress(TrainingError):  # an encoder of a kind that hides its states
                encoded = forward.encoder_states(FINAL_LAYER)
                cosines["encoder"].append(mean_cosine(encoded).item())
        cosines["decoder"].append(mean_cosine(forced).item())
    return torch.stack(sums).sum(0) / count, {side: fmean(each) for side, each in cosines.items()}
