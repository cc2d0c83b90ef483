"""Whose training step can be captured, and whose is captured unasked."""

import re
from typing import Any

import fairseq
from fairseq.models import BaseFairseqModel, FairseqEncoder
from fairseq.models.nat import CMLMNATransformerModel, NATransformerModel
from fairseq.models.transformer import TransformerDecoderBase, TransformerEncoderBase
from fairseq.modules import LayerDropModuleList
from fairseq.tasks import FairseqTask
from fairseq.tasks.translation_lev import TranslationLevenshteinTask
from torch import nn

from fairseq_ot.decoding.states import has_hooks, is_checkpointed
from fairseq_ot.graphs.batches import Sample, is_text
from fairseq_ot.models.attention_lstm import BidirectionalEncoder
from fairseq_ot.models.attention_lstm_decoder import AttentionLSTMDecoder

_STEPS = FairseqTask.train_step, TranslationLevenshteinTask.train_step
_PASSING_ON = None, BaseFairseqModel.set_num_updates, FairseqEncoder.set_num_updates
_CODERS = TransformerEncoderBase, TransformerDecoderBase, BidirectionalEncoder, AttentionLSTMDecoder
_FIRST_BUILD = 4  # of the repaired fairseq, to take every batch on a GPU as padded
_DDP = None, "DistributedDataParallel", "LegacyDistributedDataParallel"


def obstacle(model: Any, wrapper: Any, criterion: Any, sample: Sample) -> str | None:
    """Why a replay could not stand for this step, if it could not. All workers find the same."""
    modules = list(model.modules())
    coders = [getattr(model, name) for name in ("encoder", "decoder") if hasattr(model, name)]
    build = re.search(r"\+ot(\d+)", fairseq.__version__)
    asks_for_padding = not (build and int(build[1]) >= _FIRST_BUILD)
    faults = {
        "this fairseq's Transformer makes the host wait; `fairseq-ot setup` builds one that does "
        "not": asks_for_padding and any(isinstance(each, _CODERS[:2]) for each in coders),
        "the task has a training step of its own": type(criterion.task).train_step not in _STEPS,
        "the batches hold more than tokens": not is_text(sample),
        "the model is neither a Transformer nor an attention_lstm": not (
            coders and all(isinstance(each, _CODERS) for each in coders)
        ),
        "this non-autoregressive model makes the host wait": criterion.targets.is_parallel
        and (
            type(model) not in (NATransformerModel, CMLMNATransformerModel)
            or model.decoder.src_embedding_copy
        ),
        "LayerDrop chooses on the host": any(isinstance(m, LayerDropModuleList) for m in modules),
        "activations are checkpointed": any(map(is_checkpointed, modules)),
        "the model has hooks, which a replay would not call": any(map(has_hooks, modules)),
        "the model follows the number of updates": any(
            getattr(type(each), "set_num_updates", None) not in _PASSING_ON for each in modules
        ),
        "spare rows would change the model's batch statistics": any(
            hasattr(each, "running_mean") for each in modules
        ),
        "the criterion has parameters": bool(list(criterion.parameters())),
        "the weights have several types": len({p.dtype for p in model.parameters()}) > 1,
        "this --ddp-backend is not followed": (wrapper and type(wrapper).__name__) not in _DDP,
    }
    return next((cause for cause, holds in faults.items() if holds), None)


def is_known(model: nn.Module, criterion: nn.Module) -> bool:
    """Whether no code of the user's runs in a step. A replay would skip all of its Python."""
    packages = {type(each).__module__.partition(".")[0] for each in (*model.modules(), criterion)}
    return packages <= {"torch", "fairseq", "fairseq_ot"}
