"""Decoding one token at a time through fairseq's incremental interface."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from fairseq.models.lstm import LSTMDecoder
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from fairseq_ot.decoding.probe import unwrapped
from fairseq_ot.decoding.rollout.policy import Draw
from fairseq_ot.decoding.states import FINAL_LAYER, ForwardPass, read_states
from fairseq_ot.models.attention_lstm_decoder import AttentionLSTMDecoder


class Stepper(ABC):
    """Decodes the sentences `rows` of a forward pass for at most `width` steps."""

    @abstractmethod
    def __init__(self, forward: ForwardPass, rows: Tensor, width: int) -> None: ...

    @staticmethod
    def supports(decoder: Any) -> bool:
        """Whether it was written for such a decoder."""
        return True

    @classmethod
    def fits(cls, forward: ForwardPass) -> bool:
        """Whether it was also shown to give what this model's own `forward` does."""
        return cls.supports(forward.decoder) and forward.is_plain and forward.shows(cls, cls._try)

    @classmethod
    def _try(cls, forward: ForwardPass) -> tuple[Tensor, ...]:
        stepper, steps = cls._fed(forward)
        states = stepper.states(forward.inputs, FINAL_LAYER)
        return forward.decoder_states(FINAL_LAYER), states, steps

    @classmethod
    def _fed(cls, forward: ForwardPass) -> tuple["Stepper", Tensor]:
        """A stepper that has read the inputs of `forward`, and what its steps gave."""
        inputs = forward.inputs
        stepper = cls(forward, torch.arange(len(inputs), device=inputs.device), inputs.size(1))
        ends = range(1, inputs.size(1) + 1)
        return stepper, torch.stack([stepper.step(inputs[:, :end]) for end in ends], 1)

    def decode_all(self, first: Tensor, draw: Draw) -> Tensor | None:
        """The (n, 1) `first` tokens and all after them, if there is a faster way than by `step`."""
        return None

    @abstractmethod
    def step(self, prefix: Tensor) -> Tensor:
        """The final features (n, D) after the (n, t + 1) prefixes of the first n sentences.

        n never grows from one step to the next. The prefixes are a view of a tensor that is
        written to later, so a graph must keep a copy.
        """

    @abstractmethod
    def states(self, inputs: Tensor, layer: int) -> Tensor:
        """The states (len(rows), steps, D), with gradients, of the padded `inputs` fed."""


class IncrementalDecoder:
    """A decoder with its cache, for a batch whose sentences may be dropped."""

    def __init__(self, model: Any, encoder_out: Any) -> None:
        self.model, self.encoder_out = model, encoder_out
        self.cache: dict[str, Any] = {}

    def keep(self, rows: Tensor) -> None:
        """Go on with these rows alone."""
        if self.encoder_out is not None:
            out = self.encoder_out
            if isinstance(out, dict):  # fairseq would reorder the caller's list of layers in place.
                out = {key: list(x) if isinstance(x, list) else x for key, x in out.items()}
            self.encoder_out = self.model.encoder.reorder_encoder_out(out, rows)
        if self.cache:
            self.model.decoder.reorder_incremental_state_scripting(self.cache, rows)

    def step(self, prefix: Tensor) -> Tensor:
        """The final features (n, D) after (n, t + 1) prefixes."""
        features, _ = self.model.decoder.extract_features(
            prefix, encoder_out=self.encoder_out, incremental_state=self.cache
        )
        # The gradient of an index would take two launches.
        return features.squeeze(1) if features.size(1) == 1 else features[:, -1]


class _FairseqStepper(Stepper):
    def __init__(self, forward: ForwardPass, rows: Tensor, width: int) -> None:
        self._decoder = forward.decoder
        self._incremental = IncrementalDecoder(forward.model, forward.encoder_out)
        self._incremental.keep(rows)
        self._encoder_out = self._incremental.encoder_out
        self._count = len(rows)

    def _advance(self, prefix: Tensor) -> Tensor:
        self._drop_finished(prefix)
        return self._incremental.step(prefix.clone())

    def _drop_finished(self, prefix: Tensor) -> None:
        if len(prefix) < self._count:
            self._count = len(prefix)
            self._incremental.keep(torch.arange(self._count, device=prefix.device))


class GeneralStepper(_FairseqStepper):
    """Any incremental decoder: choose the tokens as at inference, then read them in one pass.

    Nothing is assumed about caches in training mode, where LayerDrop, quantization noise and
    activation checkpointing would each corrupt them.
    """

    def step(self, prefix: Tensor) -> Tensor:
        with torch.no_grad(), _evaluating(self._decoder):
            return self._advance(prefix)

    def states(self, inputs: Tensor, layer: int) -> Tensor:
        return read_states(self._decoder, inputs, self._encoder_out, layer)


class RecurrentStepper(_FairseqStepper):
    """LSTMs have no faster parallel pass, so the steps keep their graph and are the states."""

    def __init__(self, forward: ForwardPass, rows: Tensor, width: int) -> None:
        super().__init__(forward, rows, width)
        self._features: list[Tensor] = []

    @staticmethod
    def supports(decoder: nn.Module | None) -> bool:
        return type(decoder) in (LSTMDecoder, AttentionLSTMDecoder)

    def step(self, prefix: Tensor) -> Tensor:
        self._features.append(self._advance(prefix))
        return self._features[-1]

    def states(self, inputs: Tensor, layer: int) -> Tensor:
        # Each step is one "sequence" of sentences here, so this gives (sentences, steps, D).
        return pad_sequence(self._features)


class OwnStepper(Stepper):
    """Any model: each step calls all of it, and gives its log-probabilities in place of features.

    The states, and what they predict, come from one more call: see `ForwardPass.call_again`.
    """

    def __init__(self, forward: ForwardPass, rows: Tensor, width: int) -> None:
        self._forward, self._rows = forward, rows

    @torch.no_grad()
    def step(self, prefix: Tensor) -> Tensor:
        rows = self._rows[: len(prefix)]
        with _evaluating(self._forward.model):
            return self._forward.with_inputs(prefix, rows).lprobs()[rows, -1]

    def states(self, inputs: Tensor, layer: int) -> Tensor:
        return self._forward.call_again(inputs, self._rows, layer)


class GeneratorStepper(OwnStepper, _FairseqStepper):
    """The same from the decoder's `forward` and its cache, as `fairseq-generate` decodes."""

    def __init__(self, forward: ForwardPass, rows: Tensor, width: int) -> None:
        OwnStepper.__init__(self, forward, rows, width)
        _FairseqStepper.__init__(self, forward, rows, width)

    @classmethod
    def fits(cls, forward: ForwardPass) -> bool:
        return forward.shows(cls, cls._try)

    @classmethod
    def _try(cls, forward: ForwardPass) -> tuple[Tensor, ...]:
        at_once = _predict(forward.model, forward.inputs, encoder_out=forward.encoder_out)
        return forward.lprobs().exp(), at_once.exp(), cls._fed(forward)[1].exp()

    @torch.no_grad()
    def step(self, prefix: Tensor) -> Tensor:
        self._drop_finished(prefix)
        model, own = unwrapped(self._forward.model), self._incremental
        with _evaluating(model):
            known = {"encoder_out": own.encoder_out, "incremental_state": own.cache}
            return _predict(model, prefix.clone(), **known)[:, -1]


def _predict(model: Any, inputs: Tensor, **known: Any) -> Tensor:
    return model.get_normalized_probs(model.decoder(inputs, **known), log_probs=True)


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode
