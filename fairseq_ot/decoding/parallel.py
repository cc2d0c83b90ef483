"""The training pass of fairseq's non-autoregressive models, which predict all positions at once."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from fairseq.models.nat import NATransformerDecoder
from torch import Tensor
from torch.nn.functional import cross_entropy

from fairseq_ot.decoding.states import ForwardPass, recording, without_cached_casts
from fairseq_ot.errors import TrainingError

_IGNORED = -100
_UNSUPPORTED = (
    "this criterion needs a model that predicts all words in one pass; "
    "use --arch nonautoregressive_transformer or cmlm_transformer"
)


class ParallelPass(NamedTuple):
    """What the model predicts for a batch of B references of up to T tokens."""

    logits: Tensor  # (B, T, V)
    target: Tensor  # (B, T)
    scored: Tensor  # (B, T) bool: the positions that have a loss
    movable: Tensor  # those of them that the model had to guess: not BOS, EOS or a given word
    smoothing: float
    length_logits: Tensor  # (B, lengths)
    length_target: Tensor  # (B,)
    length_weight: float
    has_target: Tensor  # (B,) bool: False in the spare rows of a padded batch

    def loss(self, lprobs: Tensor, words: Tensor, nll: Tensor) -> tuple[Tensor, dict[str, Any]]:
        """`nat_loss` and its logs, given the summed loss of the `words` before label smoothing.

        It is a sum over the scored tokens, whose count is the sample size. `nat_loss` returns their
        mean, which weighs the micro-batches of an update unequally.
        """
        if self.smoothing:
            # A sum's gradient is a view, where a mean's would be one more (B, T, V) tensor.
            uniform = -lprobs.sum(-1).where(self.scored, 0).sum() / lprobs.size(-1)
            words = (1 - self.smoothing) * words + self.smoothing * uniform
        tokens = self.scored.sum()
        lengths = self.length_target.where(self.has_target, _IGNORED)
        length = cross_entropy(self.length_logits.float(), lengths, ignore_index=_IGNORED) * tokens
        logs = {"sample_size": tokens, "nll_loss": nll.detach(), "length": length.detach()}
        return words + self.length_weight * length, logs


def run_parallel(model: Any, sample: dict[str, Any], glancing: float = 0.0) -> ParallelPass:
    """One pass over a batch of `--task translation_lev`.

    With `glancing` (Qian et al. 2021), a pass without gradients comes first. For each word that
    it gets wrong, `glancing` reference words are shown to the decoder, and those have no loss.
    """
    _require_parallel(model)
    if not glancing:
        return _run(model, sample, sample["prev_target"])
    with torch.no_grad(), without_cached_casts():
        shown = _words_to_show(_run(model, sample, sample["prev_target"]), glancing)
    with _showing(model.decoder, sample["target"], shown):
        run = _run(model, sample, sample["target"].where(shown, sample["prev_target"]))
    return run._replace(scored=run.scored & ~shown, movable=run.movable & ~shown)


def record_parallel(model: Any, sample: dict[str, Any]) -> tuple[ForwardPass, ParallelPass]:
    """`run_parallel`, with the final states of the encoder and the decoder."""
    _require_parallel(model)
    forward = ForwardPass(model, sample["prev_target"], sample["net_input"]["src_tokens"])
    with recording(forward):
        run = _run(model, sample, forward.inputs)
    forward.net_output = run.logits, None
    return forward, run


def _require_parallel(model: Any) -> None:
    if not isinstance(getattr(model, "decoder", None), NATransformerDecoder):
        raise TrainingError(_UNSUPPORTED)


def _run(model: Any, sample: dict[str, Any], inputs: Tensor) -> ParallelPass:
    source, target = sample["net_input"], sample["target"]
    outputs = model(source["src_tokens"], source["src_lengths"], inputs, target)
    if outputs.keys() != {"word_ins", "length"} or outputs["word_ins"]["tgt"].shape != target.shape:
        raise TrainingError(_UNSUPPORTED)  # the CRF and the iterative model
    words, length = outputs["word_ins"], outputs["length"]
    is_word = target.ne(model.bos) & target.ne(model.eos)
    real = target.ne(model.pad)
    scored = words["mask"] & real
    movable = scored & inputs.eq(model.unk) & is_word
    lengths = length["out"], length["tgt"], length["factor"]
    return ParallelPass(words["out"], target, scored, movable, words["ls"], *lengths, real.any(1))


def _words_to_show(run: ParallelPass, glancing: float) -> Tensor:
    wrong = (run.logits.argmax(-1).ne(run.target) & run.movable).sum(1, keepdim=True)
    lots = torch.rand(run.target.shape, device=run.target.device).masked_fill(~run.movable, 2)
    return lots.argsort(1).argsort(1) < (wrong * glancing).long()


@contextlib.contextmanager
def _showing(decoder: Any, target: Tensor, shown: Tensor) -> Iterator[None]:
    """Under --src-embedding-copy the decoder ignores its input tokens, so they are put back."""
    copy_source = decoder.forward_copying_source

    def with_shown_words(*arguments: Tensor) -> Tensor:
        words = decoder.embed_scale * decoder.embed_tokens(target)
        if decoder.project_in_dim is not None:
            words = decoder.project_in_dim(words)
        return words.where(shown[:, :, None], copy_source(*arguments))

    decoder.forward_copying_source = with_shown_words
    try:
        yield
    finally:
        del decoder.forward_copying_source
