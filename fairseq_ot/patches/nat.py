"""Patches of fairseq's non-autoregressive models and their task, whatever the criterion."""

import logging
from argparse import ArgumentParser
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
from fairseq.dataclass.configs import GenerationConfig
from fairseq.models.nat import NATransformerModel
from fairseq.tasks.translation import TranslationTask
from torch import Tensor

logger = logging.getLogger(__name__)

_PASSES, _DEFAULT_PASSES = "iter_decode_max_iter", GenerationConfig.iter_decode_max_iter
_passes_were_given = ContextVar("passes_were_given", default=False)


def copy_source(
    stock: Callable[..., Tensor], decoder: Any, embeddings: Tensor, real: Tensor, target: Tensor
) -> Tensor:
    """fairseq counts from column 0."""
    width = real.size(1)
    columns = (torch.arange(width, device=real.device) + real.byte().argmax(1, True)) % width
    shifted = embeddings.gather(1, columns[:, :, None].expand_as(embeddings))
    return stock(decoder, shifted, real, target)


def validate_with_bleu(
    stock: Callable[..., Any], task: Any, sample: dict[str, Any], model: Any, criterion: Any
) -> Any:
    """The task never calls its parent's step."""
    sample["prev_target"] = task.inject_noise(sample["target"])
    loss, sample_size, logs = TranslationTask.valid_step(task, sample, model, criterion)
    # A young model may write nothing at all. With no word to count, fairseq would log no BLEU.
    if logs.get("_bleu_totals_0") == 0:
        logs["_bleu_totals_0"] = 1
    return loss, sample_size, logs


def note_passes(stock: Callable[..., Any], parser: ArgumentParser, *args: Any, **kw: Any) -> Any:
    """Parse with no default for the number of passes, to learn whether it is given."""
    if (default := parser.get_default(_PASSES)) is None:
        _passes_were_given.set(False)
        return stock(parser, *args, **kw)
    parser.set_defaults(**{_PASSES: None})
    try:
        result = stock(parser, *args, **kw)
    finally:
        parser.set_defaults(**{_PASSES: default})
    parsed: Any = vars(result[0] if isinstance(result, tuple) else result)
    _passes_were_given.set(parsed.get(_PASSES) is not None)
    if parsed.get(_PASSES, default) is None:
        parsed[_PASSES] = default
    return result


def decode_as_trained(
    stock: Callable[..., Any], task: Any, models: list[Any], args: Any, **unused: Any
) -> Any:
    generator = stock(task, models, args, **unused)
    is_default = generator.max_iter == _DEFAULT_PASSES and not _passes_were_given.get()
    if is_default and all(map(_is_single_pass, models)):
        logger.info("decoding in one pass, as the model was trained: --iter-decode-max-iter 0")
        generator.max_iter = 0
    return generator


def _is_single_pass(model: Any) -> bool:
    return type(model) is NATransformerModel and getattr(model.args, "noise", None) == "full_mask"
