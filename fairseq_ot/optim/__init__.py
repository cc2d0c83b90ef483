"""fairseq's own update in fewer GPU launches, for every criterion alike.

fairseq launches several operators for each parameter tensor: to copy it between precisions, to
scale and clip its gradient, and for Adam. Together they outnumber the forward and backward pass.
The methods below do the same arithmetic on the same state with torch's multi-tensor operators.
They leave the CPU, and anything unusual, to fairseq's own methods.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import fairseq
from fairseq.optim import FairseqOptimizer, FP16Optimizer
from fairseq.optim.adam import Adam

from fairseq_ot.optim import multi_tensor

__all__: list[str] = []

_REPLACED: list[tuple[type, str, Callable[..., Any]]] = [
    (FP16Optimizer, "_sync_fp16_grads_to_fp32", multi_tensor.widen_gradients),
    (FP16Optimizer, "_sync_fp32_params_to_fp16", multi_tensor.narrow_weights),
    (FairseqOptimizer, "multiply_grads", multi_tensor.multiply_gradients),
    (FairseqOptimizer, "clip_grad_norm", multi_tensor.clip_gradients),
    (Adam, "step", multi_tensor.adam_step),
]
_wanted = ContextVar("multi_tensor_operators", default=True)


@contextmanager
def stock_optimizers() -> Iterator[None]:
    """fairseq's own methods, for a test or a benchmark to compare with."""
    token = _wanted.set(False)
    try:
        yield
    finally:
        _wanted.reset(token)


def _before(stock: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def method(*args: Any, **kwargs: Any) -> Any:
        result = ours(*args, **kwargs) if _wanted.get() else NotImplemented
        return stock(*args, **kwargs) if result is NotImplemented else result

    return method


# Only in the fairseq that `setup` builds: a user's own may have changed these methods.
if "+ot" in fairseq.__version__:
    for _owner, _name, _ours in _REPLACED:
        setattr(_owner, _name, _before(getattr(_owner, _name), _ours))
