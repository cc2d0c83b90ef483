"""Fine-tune T5 under Hugging Face's Seq2SeqTrainer, with the Sinkhorn divergence. No fairseq.

λ is set so that the divergence's gradient is a tenth of the cross-entropy's. Needs `accelerate`.
"""

import tempfile
from typing import Any

from transformers import (
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    DataCollatorForSeq2Seq,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
)

from fairseq_ot.objectives import Comparison, Objective, Sinkhorn, Term, Tokens

NAME = "google-t5/t5-small"
PAIRS = {
    "translate English to German: The ferry leaves at noon.": "Die Fähre legt am Mittag ab.",
    "translate English to German: It is snowing.": "Es schneit.",
}
DIVERGENCE = Comparison(Sinkhorn(debias=True))


class OTTrainer(Seq2SeqTrainer):
    def __init__(self, objective: Objective, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.objective, self.shown = objective, {}
        self.model_accepts_loss_kwargs = False  # Our loss is a mean over its own micro-batch.

    def compute_loss(self, model: Any, inputs: Any, return_outputs: bool = False, **_: Any) -> Any:
        output = model(**inputs, output_hidden_states=True)
        decoded = Tokens(output.decoder_hidden_states[-1], inputs["labels"] != -100)
        encoded = Tokens(output.encoder_last_hidden_state, inputs["attention_mask"].bool())
        terms, tokens = [Term(decoded, encoded, DIVERGENCE)], decoded.mask.sum()

        self.objective.update = self.state.global_step
        if model.training:  # λ is saved and resumed with the optimizer.
            self.objective.monitor.store_in(self.optimizer)
        # The objective works on sums, so the model's mean is multiplied out and divided back.
        loss, logs = self.objective(output.loss * tokens, terms, model, model.training)
        self.shown |= self.objective.monitor.observe([logs])
        return (loss / tokens, output) if return_outputs else loss / tokens

    def log(self, logs: dict[str, float], *arguments: Any) -> None:
        super().log(logs | self.shown, *arguments)


def train(folder: str, steps: int = 4) -> OTTrainer:
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    trainer = OTTrainer(
        Objective(grad_share=0.1),
        model=AutoModelForSeq2SeqLM.from_pretrained(NAME),
        args=Seq2SeqTrainingArguments(
            folder, max_steps=steps, logging_steps=1, save_strategy="no", report_to="none"
        ),
        train_dataset=[tokenizer(source, text_target=target) for source, target in PAIRS.items()],
        data_collator=DataCollatorForSeq2Seq(tokenizer),
    )
    trainer.train()
    return trainer


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        train(scratch)
