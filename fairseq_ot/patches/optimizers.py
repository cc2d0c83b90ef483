"""Patches of fairseq's optimizers: fewer launches, and the whole state of mixed precision."""

import functools
from collections.abc import Callable
from typing import Any

import fairseq
import torch
from torch import Tensor

# In the optimizer's state, so that whatever strips a checkpoint of that takes this along.
_KEY = "fairseq_ot_precision"
_SCALER_COUNTS = ("_iter", "_last_overflow_iter", "_last_rescale_iter", "_overflows_since_rescale")


def where_it_applies(ours: Callable[..., Any]) -> Callable[..., Any]:
    """Call `ours`, and fairseq's method if that returns NotImplemented.

    Only in the fairseq that `setup` builds: a user's own may have changed these methods.
    """

    @functools.wraps(ours)
    def replacement(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        result = ours(*args, **kwargs) if "+ot" in fairseq.__version__ else NotImplemented
        return stock(*args, **kwargs) if result is NotImplemented else result

    return replacement


def save_precision(stock: Callable[..., dict[str, Any]], optimizer: Any) -> dict[str, Any]:
    scaler = optimizer.scaler
    if hasattr(scaler, "state_dict"):  # torch's, under --amp
        scaling = scaler.state_dict()
    else:
        scaling = {name: getattr(scaler, name) for name in _SCALER_COUNTS if scaler is not None}
    return stock(optimizer) | {_KEY: {"weights": _masters(optimizer), "scaler": scaling}}


def load_precision(
    stock: Callable[..., None], optimizer: Any, state_dict: Any, *args: Any, **kwargs: Any
) -> None:
    state = dict(state_dict)
    saved = state.pop(_KEY, None)
    stock(optimizer, state, *args, **kwargs)
    if saved is None:
        return
    if hasattr(optimizer.scaler, "load_state_dict"):
        if saved["scaler"]:
            optimizer.scaler.load_state_dict(saved["scaler"])
    elif optimizer.scaler is not None:
        vars(optimizer.scaler).update(saved["scaler"])
    masters = _masters(optimizer)
    if [each.shape for each in masters] == [each.shape for each in saved["weights"]]:
        for master, exact in zip(masters, saved["weights"], strict=True):
            exact, dtype = exact.to(master.device), optimizer.fp16_params[0].dtype
            # A weight that was changed in the checkpoint, as by averaging, stays as it is there.
            master.copy_(torch.where(exact.to(dtype).float() == master, exact, master))


def _masters(optimizer: Any) -> list[Tensor]:
    """The float32 copies of the weights, where it has any."""
    found = getattr(optimizer, "fp32_params", ())
    return [each.data for each in (found.values() if isinstance(found, dict) else found)]
