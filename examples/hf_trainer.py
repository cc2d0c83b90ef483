"""Fine-tune T5 under Hugging Face's Seq2SeqTrainer, with the lexical term. No fairseq.

A pretrained model needs a weak term, so λ is set to give it a tenth of the cross-entropy's
gradient, and fades out over half of the run. Needs `accelerate`.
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

from fairseq_ot.objectives import Lexical, Objective, Term, Tokens

NAME = "google-t5/t5-small"
PAIRS = {
    "translate English to German: The ferry leaves at noon.": "Die Fähre legt am Mittag ab.",
    "translate English to German: It is snowing.": "Es schneit.",
}


def terms_of(model: Any, inputs: Any, output: Any) -> list[Term]:
    source = Tokens(output.encoder_last_hidden_state, inputs["attention_mask"].bool())
    labels, table = inputs["labels"], model.get_output_embeddings().weight
    first_head = output.cross_attentions[-1][:, 0]
    return Lexical().terms(source, labels, labels != -100, table, first_head)


class OTTrainer(Seq2SeqTrainer):
    def __init__(self, objective: Objective, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.objective, self.shown, self.pending = objective, {}, list[dict[str, Any]]()
        self.model_accepts_loss_kwargs = False  # Our loss is a mean over its own micro-batch.

    def compute_loss(self, model: Any, inputs: Any, return_outputs: bool = False, **_: Any) -> Any:
        self.objective.update = self.state.global_step
        has_terms = model.training and self.objective.is_active
        # The trainer's own loss, with its label smoothing.
        mean, output = super().compute_loss(model, {**inputs, "output_attentions": has_terms}, True)
        terms = terms_of(self.model, inputs, output) if has_terms else []
        tokens = inputs["labels"].ne(-100).sum()
        if model.training:  # λ is saved and resumed with the optimizer.
            self.objective.monitor.store_in(self.optimizer)
        # The objective works on sums, so the model's mean is multiplied out and divided back.
        loss, logs = self.objective(mean * tokens, terms, model, model.training)
        self.pending += [logs] if model.training else []
        if model.training and self.accelerator.sync_gradients:  # an update's last micro-batch
            self.shown, self.pending = self.objective.monitor.observe(self.pending), []
        return (loss / tokens, output) if return_outputs else loss / tokens

    def log(self, logs: dict[str, float], *arguments: Any) -> None:
        super().log(logs | self.shown, *arguments)


def train(folder: str, steps: int = 4) -> OTTrainer:
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    # Fused attention would not give its weights.
    model = AutoModelForSeq2SeqLM.from_pretrained(NAME, attn_implementation="eager")
    trainer = OTTrainer(
        Objective(reduction="token", grad_share=0.1, fade_updates=steps // 2),
        model=model,
        args=Seq2SeqTrainingArguments(
            folder,
            max_steps=steps,
            per_device_train_batch_size=1,
            gradient_accumulation_steps=2,
            label_smoothing_factor=0.1,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
        ),
        train_dataset=[tokenizer(source, text_target=target) for source, target in PAIRS.items()],
        data_collator=DataCollatorForSeq2Seq(tokenizer, model),
    )
    trainer.train()
    return trainer


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        train(scratch)
