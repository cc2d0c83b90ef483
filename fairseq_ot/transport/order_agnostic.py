"""Cross-entropy after the best reordering of the reference, for models that predict in parallel."""

import math
import numbers
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_ot.transport.convergence import warn_unless_converged
from fairseq_ot.transport.problem import (
    InputError,
    Ipot,
    check_batch,
    check_ipot_settings,
    check_size,
    checked_mask,
    real_pairs,
    working_dtype,
)
from fairseq_ot.transport.solvers import solve_ipot

# The plan must be sharp. A step of 1 left it far from the assignment where costs were large.
STEP = 4.0
ITERATIONS = 200
MAX_NGRAMS = 8

# What the solver sees in place of a larger cost, such as that of a token of probability 0.
_LARGEST_COST = 1e4
_MISSED = (
    f"the matching did not converge for some sentences (marginal error above {Ipot.tolerance}); "
    "raise step or iterations, and check that lprobs holds no NaN"
)


@dataclass(frozen=True)
class Matching:
    """How positions are paired with reference tokens. `identity` pairs each with its own."""

    floor: float = 0.0
    ngrams: int = 1
    step: float = STEP
    iterations: int = ITERATIONS
    identity: bool = False

    def __post_init__(self) -> None:
        check_ipot_settings(self.step, self.iterations)
        if not (isinstance(self.floor, numbers.Real) and 0 <= self.floor < 1):
            raise InputError(f"floor must be a probability from 0 to below 1, not {self.floor!r}")
        if not (isinstance(self.ngrams, numbers.Integral) and 1 <= self.ngrams <= MAX_NGRAMS):
            raise InputError(f"ngrams must be an integer, 1 to {MAX_NGRAMS}, not {self.ngrams!r}")

    @property
    def largest_kept_cost(self) -> float:
        return -math.log(self.floor) if self.floor else math.inf


class Matched(NamedTuple):
    """For each sentence, (B,): the loss, and what the matching of single tokens did."""

    value: Tensor
    converged: Tensor
    moved: Tensor  # positions that were matched with another word than their own
    dropped: Tensor  # positions whose match fell under the floor


def order_agnostic_loss(
    lprobs: Tensor,
    target: Tensor,
    mask: Tensor | None = None,
    *,
    floor: float = 0.0,
    ngrams: int = 1,
    step: float = STEP,
    iterations: int = ITERATIONS,
) -> Tensor:
    """n · ⟨P, C⟩, where C[i, j] = −log p(reference token j | position i) and P is optimal.

    With the identity for P this would be cross-entropy. With an exact assignment it is OaXE
    (Du, Tu and Jiang, 2021). IPOT finds P for the whole batch on its device, and the gradient
    holds P fixed.

    Args:
        lprobs: (B, T, V) log-probabilities, one distribution for each position.
        target: (B, T) reference token ids.
        mask: (B, T) bool, True at the n positions that take part. The others may hold anything.
        floor: a matched pair whose probability is under this adds nothing to the loss.
        ngrams: runs of 1, ..., `ngrams` neighbouring tokens are each matched on their own, and
            the losses are averaged. A run costs the mean of its tokens' costs. Longer runs keep
            words in their local order.
        step, iterations: as in `ipot_distance`.

    Returns:
        (B,) losses in nats, summed over tokens; float64 for float64 input, otherwise float32.
        A `ConvergenceWarning` says if a plan is far from its marginals.

    >>> lprobs = torch.tensor([[[0.9, 0.1], [0.1, 0.9]]]).log()
    >>> round(order_agnostic_loss(lprobs, torch.tensor([[1, 0]])).item(), 3)  # −2 log 0.9
    0.211
    """
    matching = Matching(floor, ngrams, step, iterations)
    check_batch("lprobs", lprobs, "(batch, positions, vocabulary)")
    _check_target(target, lprobs)
    mask = checked_mask("mask", mask, lprobs)
    target = target.long().where(mask, 0)
    # On a GPU this check would make the host wait, and there `gather` refuses such an id itself.
    if target.is_cpu and ((target < 0) | (target >= lprobs.size(2))).any():
        raise InputError("target has an id outside the vocabulary; mask the padding, such as -100")
    matched = match(token_costs(lprobs, target), target, mask, matching)
    warn_unless_converged(matched.converged, _MISSED)
    return matched.value


def token_costs(lprobs: Tensor, target: Tensor) -> Tensor:
    """C, (B, T, T). Its diagonal is the cross-entropy, so one read of `lprobs` serves both."""
    batch, length = target.shape
    check_size(batch, length, length)
    picked = lprobs.gather(2, target[:, None, :].expand(batch, length, length))
    return -picked.to(working_dtype(lprobs))


def match(costs: Tensor, target: Tensor, mask: Tensor, matching: Matching) -> Matched:
    """`order_agnostic_loss` from `token_costs`, with flags and counts in place of a warning."""
    costs = costs.where(real_pairs(mask, mask), 0)
    value, converged, plan = _match_runs(costs, mask, matching)
    # Swapping two copies of one word moves nothing.
    moved = plan.where(target[:, :, None] != target[:, None, :], 0).sum((1, 2))
    dropped = plan.where(costs > matching.largest_kept_cost, 0).sum((1, 2))

    sums, whole = costs, mask
    for extra in range(1, min(matching.ngrams, mask.size(1))):
        sums, whole = sums[:, :-1, :-1] + costs[:, extra:, extra:], whole[:, :-1] & mask[:, extra:]
        more, also_converged, _ = _match_runs(sums / (extra + 1), whole, matching)
        value, converged = value + more, converged & also_converged
    return Matched(value / matching.ngrams, converged, moved, dropped)


def _match_runs(costs: Tensor, mask: Tensor, matching: Matching) -> tuple[Tensor, Tensor, Tensor]:
    """The loss, the convergence flags, and the plan scaled so that each real row sums to 1."""
    if matching.identity:
        plan, converged = torch.diag_embed(mask.to(costs.dtype)), mask.new_ones(len(mask))
    else:
        bounded = costs.detach().clamp(max=_LARGEST_COST)
        solution = solve_ipot(
            bounded, mask, mask, step=matching.step, iterations=matching.iterations
        )
        plan, converged = solution.plan * mask.sum(1)[:, None, None], solution.converged
    # A pair without mass must not turn an infinite cost into NaN. A NaN cost stays one.
    unused = (plan < torch.finfo(plan.dtype).eps) | (costs > matching.largest_kept_cost)
    return (plan * costs.masked_fill(unused, 0)).sum((1, 2)), converged, plan


def _check_target(target: Tensor, lprobs: Tensor) -> None:
    is_ids = isinstance(target, Tensor) and target.dtype in (torch.int32, torch.int64)
    if not is_ids or target.shape != lprobs.shape[:2] or target.device != lprobs.device:
        raise InputError(
            f"target must be an integer tensor of token ids, of shape {tuple(lprobs.shape[:2])} "
            f"and on {lprobs.device}, like lprobs"
        )
    if lprobs.size(2) == 0:
        raise InputError("lprobs has a vocabulary of 0; give it one entry for each token id")
