"""Every patch of fairseq's non-autoregressive models and their task, each with its reason.

They hold whenever the plugin is loaded, whatever the criterion.
"""

import logging
import re
import sys
from typing import Any

import torch
from fairseq.dataclass.configs import GenerationConfig
from fairseq.models.nat import NATransformerDecoder, NATransformerModel
from fairseq.tasks.translation import TranslationTask
from fairseq.tasks.translation_lev import TranslationLevenshteinTask
from torch import Tensor

logger = logging.getLogger(__name__)

_stock_copy = NATransformerDecoder.forward_copying_source
_stock_generator = TranslationLevenshteinTask.build_generator


def _copy_source(decoder: Any, embeddings: Tensor, real: Tensor, real_target: Tensor) -> Tensor:
    """--src-embedding-copy counts from column 0, and so copies any padding on the left."""
    width = real.size(1)
    columns = (torch.arange(width, device=real.device) + real.byte().argmax(1, True)) % width
    shifted = embeddings.gather(1, columns[:, :, None].expand_as(embeddings))
    return _stock_copy(decoder, shifted, real, real_target)


def _valid_step(task: Any, sample: dict[str, Any], model: Any, criterion: Any) -> Any:
    """The task takes --eval-bleu and ignores it, since it never calls its parent's step."""
    sample["prev_target"] = task.inject_noise(sample["target"])
    loss, sample_size, logs = TranslationTask.valid_step(task, sample, model, criterion)
    # A young model may write nothing at all. With no word to count, fairseq would log no BLEU.
    if logs.get("_bleu_totals_0") == 0:
        logs["_bleu_totals_0"] = 1
    return loss, sample_size, logs


def _build_generator(task: Any, models: list[Any], args: Any, **unused: Any) -> Any:
    """By default a model reads its own output ten more times, even one that has never seen any."""
    generator = _stock_generator(task, models, args, **unused)
    is_default = generator.max_iter == GenerationConfig.iter_decode_max_iter
    # fairseq's config cannot tell its default from the same number given.
    is_given = re.search("iter[-_]decode[-_]max", " ".join(sys.argv))
    if is_default and not is_given and all(map(_is_single_pass, models)):
        logger.info("decoding in one pass, as the model was trained: --iter-decode-max-iter 0")
        generator.max_iter = 0
    return generator


def _is_single_pass(model: Any) -> bool:
    return type(model) is NATransformerModel and getattr(model.args, "noise", None) == "full_mask"


NATransformerDecoder.forward_copying_source = _copy_source
TranslationLevenshteinTask.valid_step = _valid_step
TranslationLevenshteinTask.build_generator = _build_generator
