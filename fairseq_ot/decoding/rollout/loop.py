"""Free-running decoding whose states carry gradients."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fairseq_ot.decoding.rollout.policy import Draw, Policy, Step, fed_tokens
from fairseq_ot.decoding.rollout.steppers import (
    GeneralStepper,
    GeneratorStepper,
    OwnStepper,
    RecurrentStepper,
    Stepper,
)
from fairseq_ot.decoding.rollout.transformer.attention import without_cudnn_attention
from fairseq_ot.decoding.rollout.transformer.eager import TransformerStepper
from fairseq_ot.decoding.states import FINAL_LAYER, ForwardPass


class Rollout(NamedTuple):
    """`states[:, t]` predicted `tokens[:, t]`. `mask` ends at the EOS, which it includes."""

    tokens: Tensor
    mask: Tensor
    states: Tensor


def roll_out(
    forward: ForwardPass,
    reference_mask: Tensor,
    policy: Policy,
    *,
    rows: Tensor | None = None,
    layer: int = FINAL_LAYER,
    stop_at_eos: bool = True,
    stepper_type: Callable[[ForwardPass, Tensor, int], Stepper] | None = None,
) -> Rollout:
    """Decode from the first input token of `forward`, reusing its encoder output.

    Args:
        reference_mask: (B, T). No sample is longer than its reference.
        policy: a `Draw`, whose tables follow `rows`. Any other is called at each step.
        rows: the sentences to decode; all by default.
        stepper_type: overrides the choice of the fastest path for the architecture.

    Returns:
        Tensors of shape (len(rows), T, ...), in the order of `rows`.
    """
    lengths, width = reference_mask.sum(1), reference_mask.size(1)
    if rows is None:
        rows = torch.arange(len(lengths), device=lengths.device)
    # With the longest first, dropping finished sentences is a slice and not a copy.
    lengths, order = lengths[rows].sort(descending=True, stable=True)
    rows = rows[order]
    pad = forward.decoder.dictionary.pad()
    with without_cudnn_attention():
        stepper = (stepper_type or _fastest_stepper(forward))(forward, rows, width)
        sequence = None
        if isinstance(policy, Draw):
            policy = policy.drawn_ahead() if steps_all_rows(lengths) else policy
            policy = policy.with_tables(lambda _, table: table.index_select(0, order))
            sequence = stepper.decode_all(forward.inputs[rows, :1], policy)
        if sequence is None:
            sequence = _decode(forward, stepper, policy, rows, lengths, width, stop_at_eos)
        mask = torch.arange(width, device=lengths.device) < lengths.unsqueeze(1)
        if stop_at_eos:
            ends = sequence[:, 1:-1].eq(forward.decoder.dictionary.eos())
            mask[:, 1:] &= ends.cumsum(1).eq(0)
        # Older torch keeps autocast's casts of the weights even if they were made without a graph.
        # A later pass would take those, and lose its gradients without a word.
        torch.clear_autocast_cache()
        # Even a sentence without a reference keeps its start token: padding alone would give NaN.
        inputs = torch.cat([sequence[:, :1], sequence[:, 1:-1].masked_fill(~mask[:, 1:], pad)], 1)
        restore = order.argsort()
        if isinstance(stepper, OwnStepper):  # `forward` knows these states by their identity.
            states = forward.call_again(inputs[restore], rows[restore], layer)
        else:
            states = stepper.states(inputs, layer)
            if states.size(1) < width:
                states = functional.pad(states, (0, 0, 0, width - states.size(1)))
            states = states.index_select(0, restore)
        if not torch.is_grad_enabled():
            torch.clear_autocast_cache()
    return Rollout(sequence[:, 1:].masked_fill(~mask, pad)[restore], mask[restore], states)


def _fastest_stepper(forward: ForwardPass) -> type[Stepper]:
    kinds = TransformerStepper, RecurrentStepper, GeneralStepper, GeneratorStepper
    return next((kind for kind in kinds if kind.fits(forward)), OwnStepper)


def _decode(
    forward: ForwardPass,
    stepper: Stepper,
    policy: Policy,
    rows: Tensor,
    lengths: Tensor,
    width: int,
    stop_at_eos: bool,
) -> Tensor:
    """The start token and the chosen tokens, (n, 1 + width); past a sentence's end, any tokens."""
    eos, pad = forward.decoder.dictionary.eos(), forward.decoder.dictionary.pad()
    sequence = forward.inputs[rows, :1].repeat(1, width + 1)
    count, drops_finished = len(rows), _reading_is_free(lengths)
    limits = lengths.tolist() if drops_finished else [width] * count
    for position in range(width):
        while count and limits[count - 1] <= position:
            count -= 1
        if count == 0:
            break
        prefix = sequence[:count, : position + 1]
        features = stepper.step(prefix)
        with torch.no_grad():
            is_own = isinstance(stepper, OwnStepper)
            logits = features if is_own else forward.decoder.output_layer(features)
            chosen = policy(Step(position, rows[:count], prefix[:, 1:], logits))
        fed = sequence[:count, position + 1] = fed_tokens(chosen, pad, eos)
        if drops_finished and stop_at_eos:
            limits = [
                0 if token == eos else n for n, token in zip(limits, fed.tolist(), strict=False)
            ]
    return sequence


def steps_all_rows(tensor: Tensor) -> bool:
    """Whether a rollout on this tensor's device keeps every sentence to the last step."""
    return not _reading_is_free(tensor)


def _reading_is_free(tensor: Tensor) -> bool:
    """On a GPU, a read stalls the launch queue for longer than the finished rows take."""
    return tensor.device.type == "cpu"
