"""Finding out what a model does by running it on two sentences, and leaving no trace of that.

Numbers alone would mislead. A cap on the logits does nothing to a young model's, and a new gate or
adapter begins as the identity. So we also follow the operators, and the parameters that they reach.
"""

import logging
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import torch
from fairseq.models import BaseFairseqModel
from fairseq.modules import FairseqDropout, LayerDropModuleList
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

logger = logging.getLogger(__name__)

_LEAST_TOKENS, _MOST_TOKENS = 4, 16
_FINDINGS: WeakKeyDictionary[nn.Module, dict[Hashable, Any]] = WeakKeyDictionary()


class _Overflow(Exception):
    """The model's own result is not finite, which says nothing about ours."""


def unwrapped(model: Any) -> Any:
    """The model inside any wrappers for distributed training, which must not see a further call."""
    while not isinstance(model, BaseFairseqModel) and hasattr(model, "module"):
        model = model.module
    return model


def found_once(model: Any, question: Hashable, find: Callable[[], Any]) -> Any:
    """What `find` returns, once in training and once in validation. None if the model fails it."""
    known = _FINDINGS.setdefault(model, {})
    key = question, model.training, *map(id, model.decoder.children())
    if key not in known:
        try:
            with _leaving_no_trace(model):
                known[key] = find()
        except _Overflow:  # Any way will do for this batch.
            return True
        except torch.cuda.OutOfMemoryError:
            raise
        except Exception:  # A model may fail in any way at what it was not written for.
            logger.debug("the trial of %s failed", question, exc_info=True)
            known[key] = None
        if not known[key]:
            name = getattr(question, "__name__", question)
            logger.info("the fast %s does not match this model, so a slower way is taken", name)
    return known[key]


def two_sentences(net_input: dict[str, Any], key: str) -> dict[str, Any]:
    """The first and last of a batch, the longest and shortest, with a few tokens under `key`."""
    count = len(net_input[key])
    few = {
        name: torch.cat([each[:1], each[-1:]]) if is_by_sentence(each, count) else each
        for name, each in net_input.items()
    }
    tokens = few[key][:, :_MOST_TOKENS]
    return few | {key: tokens.repeat(1, -(-_LEAST_TOKENS // tokens.size(1)))}


def is_by_sentence(value: Any, count: int) -> bool:
    return isinstance(value, Tensor) and value.shape[:1] == (count,)


@contextmanager
def _leaving_no_trace(model: nn.Module) -> Iterator[None]:
    """The modules' attributes and buffers and the random generators are as they were afterwards."""
    before = {module: dict(vars(module)) for module in model.modules()}
    device = next(model.parameters()).device
    try:
        for module in before:
            _replace(module, "_buffers", Tensor.clone)
        with (
            torch.random.fork_rng([device] if device.type == "cuda" else []),
            torch.autocast(device.type, enabled=False),
            torch.inference_mode(False),
            torch.enable_grad(),
        ):
            yield
    finally:
        for module, attributes in before.items():
            vars(module).clear()
            vars(module).update(attributes)


@contextmanager
def made_exact(model: nn.Module) -> Iterator[None]:
    """Within `found_once`: no dropout or other noise, and stand-ins of float32 for the weights."""
    weights = {
        weight: nn.Parameter(widened(weight.data), weight.is_floating_point())
        for weight in model.parameters()
    }
    for module in model.modules():
        _replace(module, "_parameters", weights.__getitem__)
        _replace(module, "_buffers", widened)
        if isinstance(module, FairseqDropout | nn.Dropout | LayerDropModuleList):
            module.p = 0.0
        elif isinstance(module, nn.RNNBase):
            module.dropout = 0.0
        elif isinstance(module, nn.Linear | nn.Embedding):  # for their quantization noise
            module.training = False
    with _WithoutDropout():
        yield


def widened(value: Any) -> Any:
    is_half = isinstance(value, Tensor) and value.dtype in (torch.float16, torch.bfloat16)
    return value.float() if is_half else value


def _replace(module: nn.Module, table: str, change: Callable[[Any], Any]) -> None:
    items = vars(module)[table].items()
    vars(module)[table] = {name: None if each is None else change(each) for name, each in items}


class _WithoutDropout(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0] if func is functional.dropout else func(*args, **(kwargs or {}))


def agree(own: Tensor, ours: Tensor, *others: Tensor) -> bool:
    """Whether all equal the model's `own` result, and `ours` trains each weight that it does."""
    if not own.isfinite().all():
        raise _Overflow
    tolerance = 1e-4 if own.is_cpu else 1e-2  # A GPU may multiply in TF32.
    return _weights_behind(own) <= _weights_behind(ours) and all(
        each.shape == own.shape and bool((each - own).norm() <= tolerance * own.norm())
        for each in (ours, *others)
    )


def _weights_behind(result: Tensor) -> set[int]:
    seen, waiting = set(), [result.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += (earlier for earlier, _ in node.next_functions)
    return {id(node.variable) for node in seen if hasattr(node, "variable")}


class LogitsTrace(TorchFunctionMode):
    """Follows the first product of the `features` with a weight, and all that is done with it."""

    def __init__(self, features: Callable[[], Tensor | None]) -> None:
        super().__init__()
        self._features = features
        self._layer: tuple[Tensor, Tensor | None] | None = None
        self._logits: list[Tensor] = []
        self._lprobs: Tensor | None = None
        self._is_plain = True

    def layer_behind(self, lprobs: Tensor) -> tuple[Tensor, Tensor | None] | None:
        """Its weight and bias, if `lprobs` are the log-softmax of that product and no more."""
        are_stored = all(isinstance(each, nn.Parameter | None) for each in self._layer or ())
        return self._layer if self._is_plain and are_stored and lprobs is self._lprobs else None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result, name = func(*args, **kwargs), getattr(func, "__name__", "")
        given = [*args, *kwargs.values()]
        if func is functional.linear and given[0] is self._features() and self._layer is None:
            self._layer, self._logits = (given[1], (given[2:] or [None])[0]), [result]
        elif self._follows(given):
            is_logits = self._lprobs is None and self._follows(given[:1])
            if is_logits and _keeps_values(name, given[0], result):
                self._logits.append(result)
            elif is_logits and name == "log_softmax" and _dim(args, kwargs) in (-1, 2):
                self._lprobs = result
            elif name not in ("size", "dim", "__len__", "__get__") or isinstance(result, Tensor):
                self._is_plain = False
        return result

    def _follows(self, values: Any) -> bool:
        return any(
            self._follows(each)
            if isinstance(each, list | tuple)
            else each is not None and any(each is own for own in (*self._logits, self._lprobs))
            for each in values
        )


def _keeps_values(name: str, tensor: Tensor, result: Any) -> bool:
    return name in ("float", "to", "contiguous") and result.dtype in (tensor.dtype, torch.float32)


def _dim(args: Any, kwargs: dict[str, Any]) -> Any:
    return args[1] if len(args) > 1 else kwargs.get("dim")
