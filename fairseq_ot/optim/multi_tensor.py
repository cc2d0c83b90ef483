"""Methods of fairseq's optimizers, on lists of tensors.

Each returns NotImplemented, having changed nothing, where it does not apply.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from fairseq.optim import FairseqOptimizer, FP16Optimizer
from fairseq.optim.adam import Adam
from torch import Tensor

# Adam takes this many tensors at a time, which bounds the memory of its denominators. CUDA's
# multi-tensor kernels take no more in one launch.
_AT_A_TIME = 48


# The views of each optimizer's flat float32 tensors. Making them takes longer than copying them.
_VIEWS: WeakKeyDictionary[Any, dict[int, list[Tensor]]] = WeakKeyDictionary()


@torch.no_grad()
def widen_gradients(optimizer: FP16Optimizer) -> Any:
    """Copy the half-precision gradients into those of the float32 weights."""
    masters = _masters(optimizer, lambda master: master.grad) if optimizer._needs_sync else None
    if masters is None:
        return NotImplemented
    pairs = list(zip(masters, (weight.grad for weight in optimizer.fp16_params), strict=True))
    found = [(master, gradient) for master, gradient in pairs if gradient is not None]
    if not _alike([gradient for _, gradient in found]):
        return NotImplemented
    torch._foreach_copy_([master for master, _ in found], [gradient for _, gradient in found])
    if unused := [master for master, gradient in pairs if gradient is None]:
        torch._foreach_zero_(unused)
    optimizer._needs_sync = False
    return None


@torch.no_grad()
def narrow_weights(optimizer: FP16Optimizer) -> Any:
    """Copy the updated float32 weights into the model."""
    masters = _masters(optimizer, lambda master: master)
    if masters is None:
        return NotImplemented
    torch._foreach_copy_(optimizer.fp16_params, masters)
    return None


def multiply_gradients(optimizer: FairseqOptimizer, c: float | Tensor) -> Any:
    gradients = _gradients(optimizer)
    if not _alike(gradients, torch.float32):
        return NotImplemented
    if isinstance(c, Tensor):
        torch._foreach_mul_(gradients, c.detach().to(gradients[0]).reshape(()))
    else:
        torch._foreach_mul_(gradients, c)
    return None


def clip_gradients(
    optimizer: FairseqOptimizer, max_norm: float, aggregate_norm_fn: Callable | None = None
) -> Any:
    """Returns the norm before clipping. A `max_norm` of 0 clips nothing."""
    gradients = _gradients(optimizer)
    has_experts = any(hasattr(weight, "expert") for weight in optimizer.params)
    if has_experts or not _alike(gradients, torch.float32):
        return NotImplemented
    norm = torch.stack(torch._foreach_norm(gradients)).norm()
    if aggregate_norm_fn is not None:
        norm = aggregate_norm_fn(norm)
    if max_norm > 0:
        multiply_gradients(optimizer, (float(max_norm) / (norm + 1e-6)).clamp_(max=1))
    return norm


def adam_step(optimizer: Adam, closure: Callable | None = None) -> Any:
    """Unlike torch's Adam, fairseq's adds ε before the bias correction."""
    groups = optimizer.param_groups
    trained = [
        [weight for weight in group["params"] if weight.grad is not None] for group in groups
    ]
    gradients = [weight.grad for weights in trained for weight in weights]
    if closure or any(g.get("amsgrad") for g in groups) or not _alike(gradients, torch.float32):
        return NotImplemented
    for group, weights in zip(groups, trained, strict=True):
        for start in range(0, len(weights), _AT_A_TIME):
            some = weights[start : start + _AT_A_TIME]
            _adam_update(some, [optimizer.state[weight] for weight in some], group)
    return None


def _adam_update(parameters: list[Any], states: list[dict], group: dict) -> None:
    weights, gradients = [p.data for p in parameters], [p.grad.data for p in parameters]
    for weight, state in zip(weights, states, strict=True):
        state["step"] = state.get("step", 0) + 1
        for name in "exp_avg", "exp_avg_sq":
            state[name] = state[name].to(weight) if name in state else torch.zeros_like(weight)
    means, squares = ([state[name] for state in states] for name in ("exp_avg", "exp_avg_sq"))
    (beta1, beta2), rate = group["betas"], group["lr"]

    torch._foreach_mul_(means, beta1)
    torch._foreach_add_(means, gradients, alpha=1 - beta1)
    torch._foreach_mul_(squares, beta2)
    torch._foreach_addcmul_(squares, gradients, gradients, value=1 - beta2)
    denominators = torch._foreach_sqrt(squares)
    torch._foreach_add_(denominators, group["eps"])
    if group["weight_decay"] != 0:
        torch._foreach_add_(weights, weights, alpha=-group["weight_decay"] * rate)
    steps = [state["step"] for state in states]
    sizes = [-rate * math.sqrt(1 - beta2**step) / (1 - beta1**step) for step in steps]
    torch._foreach_addcdiv_(weights, means, denominators, sizes)


def _masters(optimizer: FP16Optimizer, part: Callable[[Any], Any]) -> list[Tensor] | None:
    """For each weight of the model, this part of its float32 copy."""
    weights = optimizer.fp16_params
    if not (_alike(weights) and all(weight.requires_grad for weight in weights)):
        return None
    if optimizer.has_flat_params:
        (flat,) = optimizer.fp32_params.values()
        flat, known = part(flat).data, _VIEWS.setdefault(optimizer, {})
        if flat.data_ptr() not in known:
            if len(known) == 2:  # the weights and their gradients, one of which has moved
                known.clear()
            pairs = zip(flat.split([weight.numel() for weight in weights]), weights, strict=True)
            known[flat.data_ptr()] = [each.view_as(weight) for each, weight in pairs]
        return known[flat.data_ptr()]
    parts = [part(master) for master in optimizer.fp32_params]
    return None if any(each is None for each in parts) else [each.data for each in parts]


def _gradients(optimizer: FairseqOptimizer) -> list[Tensor]:
    return [weight.grad.data for weight in optimizer.params if weight.grad is not None]


def _alike(tensors: Sequence[Tensor], dtype: torch.dtype | None = None) -> bool:
    """Whether these are several dense tensors of one type, on one GPU."""
    if len(tensors) < 2 or not tensors[0].is_cuda:
        return False
    kind = tensors[0].device, dtype or tensors[0].dtype, torch.strided
    return all((each.device, each.dtype, each.layout) == kind for each in tensors)
