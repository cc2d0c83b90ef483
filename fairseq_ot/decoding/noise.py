"""Passes over one batch with more noise, with other noise, or with none."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from fairseq_ot.decoding.passes import Pass
from fairseq_ot.decoding.states import embedding_table, run_model
from fairseq_ot.objectives import Tokens


@dataclass
class DoubledPass(Pass):
    """A pass over each sentence twice in a row. Its `loss` and `logs` are the mean of the two."""

    @classmethod
    def of(cls, both: Pass) -> "DoubledPass":
        def score() -> tuple[Tensor, dict[str, Any]]:
            return both.loss / 2, {key: value / 2 for key, value in both.logs.items()}

        return cls(**vars(replace(both, score=score)))

    @cached_property
    def twins(self) -> tuple[Tokens, Tokens]:
        """The log-probabilities of each sentence's first pass, and those of its second."""
        (first, second), mask = self.words.lprobs.unflatten(0, (-1, 2)).unbind(1), self.mask[::2]
        return Tokens(first, mask), Tokens(second, mask)


def doubled(batch: Any) -> Any:
    """Each sentence twice in a row, so that the batch stays sorted by length, as LSTMs need."""
    if isinstance(batch, dict):
        return {name: doubled(value) for name, value in batch.items()}
    return batch.repeat_interleave(2, 0) if isinstance(batch, Tensor) and batch.dim() else batch


@torch.no_grad()
def clean_lprobs(model: Any, net_input: dict[str, Any]) -> Tensor:
    """The (B, T, V) log-probabilities of a model in training, with its dropout off."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        return model.get_normalized_probs(run_model(model, net_input).net_output, log_probs=True)
    finally:
        for module, mode in modes.items():
            module.training = mode
        # Older torch would give the next pass these casts of the weights, which have no graph.
        torch.clear_autocast_cache()


@contextmanager
def dropping_words(model: Any, probability: float) -> Iterator[None]:
    """Zero the embedding of each token that the model reads with this probability."""

    def drop(module: nn.Module, args: Any, vectors: Tensor) -> Tensor:
        dropped = torch.rand(vectors.shape[:-1], device=vectors.device) < probability
        return vectors.masked_fill(dropped.unsqueeze(-1), 0)

    coders = [getattr(model, name) for name in ("encoder", "decoder") if hasattr(model, name)]
    with ExitStack() as hooks:
        # A set, since the two may share one table.
        for table in set(map(embedding_table, coders)) if probability else ():
            hooks.enter_context(table.register_forward_hook(drop))
        yield
