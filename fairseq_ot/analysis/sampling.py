"""Unconditional sampling from a language model."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from fairseq_ot.analysis.loading import TrainedModel, require_finite
from fairseq_ot.decoding.choice import draw_tokens
from fairseq_ot.errors import UserError

BATCH_SIZE = 256


def sample_sentences(
    trained: TrainedModel, count: int, inverse_temperature: float, max_length: int
) -> Iterator[str]:
    """Draw from softmax(inverse_temperature · logits) until EOS or `max_length` tokens."""
    model, dictionary = trained.model, trained.task.target_dictionary
    if hasattr(model, "encoder") or not hasattr(model, "decoder"):
        raise UserError("this checkpoint is not a language model; use fairseq-generate")
    start = [dictionary.bos()] * bool(getattr(trained.settings, "add_bos_token", False))
    start.append(dictionary.eos())
    longest = model.max_positions() - len(start) + 1
    if max_length > longest:
        raise UserError(f"this model writes at most {longest:.0f} tokens; lower --max-length")
    for done in range(0, count, BATCH_SIZE):
        prefix = torch.tensor(start, device=trained.device).repeat(min(BATCH_SIZE, count - done), 1)
        for row in _sample_batch(model, prefix, 1 / inverse_temperature, max_length).tolist():
            yield " ".join(dictionary[token] for token in row if token != dictionary.eos())


@torch.no_grad()
def _sample_batch(model: Any, prefix: Tensor, temperature: float, max_length: int) -> Tensor:
    """(n, max_length) tokens, filled up with EOS. Finished sentences leave the batch."""
    decoder = model.decoder
    eos, pad = decoder.dictionary.eos(), decoder.dictionary.pad()
    tokens = prefix.new_full((len(prefix), max_length), eos)
    rows = torch.arange(len(prefix), device=prefix.device)
    cache: dict[str, Any] = {}
    for end in range(1, prefix.size(1)):
        decoder(prefix[:, :end], incremental_state=cache)
    for position in range(max_length):
        output = decoder(prefix, incremental_state=cache)
        lprobs = model.get_normalized_probs(output, log_probs=True)[:, -1]
        require_finite(lprobs.amax(1))
        tokens[rows, position] = drawn = draw_tokens(lprobs, temperature, pad)
        running = drawn.ne(eos).nonzero().squeeze(1)
        if len(running) == 0:
            break
        if len(running) < len(rows):
            decoder.reorder_incremental_state_scripting(cache, running)
        rows, prefix = rows[running], torch.cat([prefix, drawn.unsqueeze(1)], 1)[running]
    return tokens
