"""Fine-tune T5 with the Sinkhorn divergence as an extra loss. It needs no fairseq."""

import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from fairseq_ot.transport import sinkhorn_divergence

NAME = "google-t5/t5-small"
PAIRS = {
    "translate English to German: The ferry leaves at noon.": "Die Fähre legt am Mittag ab.",
    "translate English to German: It is snowing.": "Es schneit.",
}


def losses(model, source, target) -> tuple[torch.Tensor, torch.Tensor]:
    """Cross-entropy, and OT between the decoder's and the encoder's states.

    Each is a sum over the batch, divided by its target tokens. So λ means what --ot-weight does.
    """
    source_mask, target_mask = source.attention_mask.bool(), target.attention_mask.bool()
    labels = target.input_ids.masked_fill(~target_mask, -100)
    output = model(**source, labels=labels, output_hidden_states=True)
    decoded, encoded = output.decoder_hidden_states[-1], output.encoder_last_hidden_state
    ot = sinkhorn_divergence(decoded, encoded, target_mask, source_mask)
    return output.loss, ot.sum() / target_mask.sum()


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    model = AutoModelForSeq2SeqLM.from_pretrained(NAME)
    source, target = (
        tokenizer(list(side), padding=True, return_tensors="pt") for side in (PAIRS, PAIRS.values())
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    for _ in range(3):
        cross_entropy, ot = losses(model, source, target)
        (cross_entropy + 0.1 * ot).backward()
        optimizer.step()
        optimizer.zero_grad()
        print(f"cross-entropy {cross_entropy.item():.4f}  OT {ot.item():.4f}")


if __name__ == "__main__":
    main()
