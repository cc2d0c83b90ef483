"""The token vectors that a term can compare: of the model's own pass, and of samples after it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from fairseq_ot.decoding.rollout.loop import roll_out
from fairseq_ot.decoding.rollout.policy import Draw
from fairseq_ot.decoding.rollout.straight_through import StraightThroughStepper
from fairseq_ot.decoding.states import (
    ForwardPass,
    embedding_table,
    require_rerunnable,
    word_vectors,
)
from fairseq_ot.decoding.targets import Targets
from fairseq_ot.decoding.words import Words, predicted_words
from fairseq_ot.errors import TrainingError
from fairseq_ot.objectives import Tokens


@dataclass
class Predictions:
    """What the decoder makes of some sentences. `mask` is True at the positions to compare."""

    forward: ForwardPass
    cfg: Any
    mask: Tensor
    vectors: Tensor | None = field(default=None, kw_only=True)

    def states(self) -> Tokens:
        """The decoder's states at --ot-layer. The one at position t predicts token t."""
        if self.vectors is None:
            return Tokens(self.forward.decoder_states(self.cfg.ot_layer), self.mask)
        return Tokens(self.vectors, self.mask)

    def distributions(self) -> Tokens:
        """Log-probabilities over the vocabulary."""
        return Tokens(self._words().lprobs, self.mask)

    def averaged_embeddings(self) -> Tokens:
        """Σ p(word) · embedding(word) at each position."""
        averages = self._words().averages(word_vectors(self.forward.decoder))
        return Tokens(averages.where(self.mask.unsqueeze(-1), 0), self.mask)

    def _words(self) -> Words:
        self.cfg.refuse("to the words that a sample predicts", "ot_layer")
        return predicted_words(self.forward, self.mask, states=self.vectors)


@dataclass
class Pass(Predictions):
    """The model's own pass over a batch. `score` gives its base loss (a sum) and that one's logs.

    Read `loss` and `logs` after the terms are made: see `words.py`.
    """

    targets: Targets
    target: Tensor
    words: Words
    score: Callable[[], tuple[Tensor, dict[str, Any]]]

    @cached_property
    def _scored(self) -> tuple[Tensor, dict[str, Any]]:
        return self.score()

    @property
    def loss(self) -> Tensor:
        return self._scored[0]

    @property
    def logs(self) -> dict[str, Any]:
        return self._scored[1]

    @property
    def training(self) -> bool:
        return self.forward.model.training

    def reference_embeddings(self) -> Tokens:
        return Tokens(embedding_table(self.forward.decoder)(self.target), self.mask)

    def source_states(self) -> Tokens:
        """The encoder's states at --ot-layer."""
        self._require_source()
        own, source = self.states(), self.forward.encoder_states(self.cfg.ot_layer)
        cure = "make them equal (a bidirectional LSTM's are twice its hidden size)"
        return _as_wide(source, own.vectors, "states", f"{cure}, or use --ot-features embedding")

    def source_embeddings(self) -> Tokens:
        self._require_source()
        source, own = self.forward.source_embeddings(), embedding_table(self.forward.decoder).weight
        cure = "give --encoder-embed-dim and --decoder-embed-dim the same value"
        return _as_wide(source, own, "embeddings", cure)

    def reread(self, temperature: float = 1.0) -> Predictions:
        """Draw a word at each position of this pass, and have the decoder read them all at once."""
        self._require_rerun()
        given, pad = self.targets.given, self.forward.decoder.dictionary.pad()
        uniform = torch.zeros(self.target.shape, device=self.target.device)
        if temperature := temperature * self.training:
            uniform[:, given:-1] = torch.rand(uniform[:, given:-1].shape, device=uniform.device)
        drawn = self.words.draw(temperature, pad, uniform)[:, given:-1]
        inputs = torch.cat([self.forward.inputs[:, : given + 1], drawn], 1)
        inputs = inputs.masked_fill(self.forward.inputs == pad, pad)
        states = self.forward.reread(inputs, self.cfg.ot_layer)
        return Predictions(self.forward, self.cfg, self.mask, vectors=states)

    def sample(
        self,
        temperature: float = 1.0,
        *,
        rows: Tensor | None = None,
        reference_share: float = 0.0,
        straight_through: bool = False,
    ) -> Predictions:
        """Decode `rows` of the batch freely, up to EOS or the reference's length, with gradients.

        The arguments are `sfot`'s flags. Validation is greedy, and mixes in nothing at random.
        """
        self._require_rerun()
        decoder, stepper = self.forward.decoder, None
        pad, own = decoder.dictionary.pad(), list[Tensor]()
        share = reference_share if self.training or reference_share == 1 else 0
        if straight_through and not StraightThroughStepper.fits(self.forward):
            raise TrainingError(
                "--ot-straight-through needs a stock LSTM or Transformer, without LayerDrop, "
                "quantization noise or --checkpoint-activations; leave it out"
            )
        if straight_through and self.training:
            self.cfg.refuse("with --ot-straight-through", "ot_layer")
            stepper = partial(StraightThroughStepper, temperature=temperature, was_drawn=own.pop)

        target = self.target if rows is None else self.target[rows]
        given, kept = self.targets.given_mask(target), own if stepper else None
        policy = Draw(target, pad, temperature * self.training, given, share, own=kept)
        real, layer = self.targets.sentence(self.target != pad), self.cfg.ot_layer
        sample = roll_out(self.forward, real, policy, rows=rows, layer=layer, stepper_type=stepper)
        mask = sample.mask & (self.mask if rows is None else self.mask[rows])
        return Predictions(self.forward, self.cfg, mask, vectors=sample.states)

    def _words(self) -> Words:
        return self.words

    def _require_rerun(self) -> None:
        require_rerunnable(self.forward.model)
        self.targets.require_shifted()

    def _require_source(self) -> None:
        if self.forward.source is None:
            raise TrainingError(
                "comparing with the source needs an encoder, and a language model has none; use "
                "sfot, tfot without --ot-source-weight, or embeddings with --ot-against reference"
            )


def _as_wide(source: Tokens, own: Tensor, what: str, cure: str) -> Tokens:
    if source.vectors.size(-1) != own.size(-1):
        raise TrainingError(
            f"OT needs equal widths, but the {what} are {source.vectors.size(-1)} wide in the "
            f"encoder and {own.size(-1)} in the decoder; {cure}"
        )
    return source
