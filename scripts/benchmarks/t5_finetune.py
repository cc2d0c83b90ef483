"""Does the lexical term damage a pretrained model? t5-small is fine-tuned from English to German.

Each column is the cross-entropy in nats a token, on the first 200 pairs of a held-out set. Give one
set of the new domain, and one of the kind that the model knew, such as news.
"""

import argparse
import itertools
import runpy
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from timing import print_table

from fairseq_ot.corpora import read_lines
from fairseq_ot.objectives import Objective

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "hf_trainer.py"))
STEPS, BATCH, RATE, HELD_OUT = 100, 8, 3e-4, 200
OBJECTIVES = {
    "No term": Objective(0.0),
    "A tenth of the gradient": Objective(reduction="token", grad_share=0.1, fade_updates=50),
    "λ = 0.5, fading": Objective(0.5, "token", fade_updates=50),
    "λ = 0.5": Objective(0.5, "token"),
}


def encoded(tokenizer: Any, files: list[Path], count: int) -> list[Any]:
    pairs = itertools.islice(zip(*map(read_lines, files), strict=True), count)
    return [tokenizer(f"translate English to German: {en}", text_target=de) for en, de in pairs]


@torch.no_grad()
def cross_entropy(model: Any, collate: Any, pairs: list[Any]) -> str:
    total = tokens = 0.0
    for start in range(0, len(pairs), BATCH):
        batch = collate(pairs[start : start + BATCH]).to(model.device)
        count = batch["labels"].ne(-100).sum().item()
        total, tokens = total + count * model.eval()(**batch).loss.item(), tokens + count
    return f"{total / tokens:.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    files: dict[str, Any] = {"type": Path, "nargs": 2, "metavar": ("EN", "DE"), "required": True}
    parser.add_argument("--train", **files)
    parser.add_argument("--held-out", action="append", **files)
    args = parser.parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained(EXAMPLE["NAME"])
    collate = transformers.DataCollatorForSeq2Seq(tokenizer)
    sets = [encoded(tokenizer, each, HELD_OUT) for each in args.held_out]

    def row(name: str, objective: Objective | None) -> list[str]:
        load = transformers.AutoModelForSeq2SeqLM.from_pretrained
        model = load(EXAMPLE["NAME"], attn_implementation="eager")
        if objective:
            with tempfile.TemporaryDirectory() as scratch:
                settings = transformers.Seq2SeqTrainingArguments(
                    scratch,
                    per_device_train_batch_size=BATCH,
                    max_steps=STEPS,
                    learning_rate=RATE,
                    save_strategy="no",
                )
                data = encoded(tokenizer, args.train, STEPS * BATCH)
                EXAMPLE["OTTrainer"](
                    objective, model=model, args=settings, train_dataset=data, data_collator=collate
                ).train()
        return [name, *(cross_entropy(model, collate, pairs) for pairs in sets)]

    rows = list(itertools.starmap(row, ({"Before": None} | OBJECTIVES).items()))
    print_table(["objective", *(target.name for _, target in args.held_out)], rows)


if __name__ == "__main__":
    main()
