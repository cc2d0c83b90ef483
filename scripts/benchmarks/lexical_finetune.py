"""Does the lexical term damage a pretrained model? Fine-tunes t5-small on English to German.

    python scripts/benchmarks/lexical_finetune.py TRAIN.en TRAIN.de KNOWN.en KNOWN.de

KNOWN is text of a kind that the model translated before, and that the fine-tuning does not cover.
"""

import runpy
import sys
import tempfile
from itertools import islice
from pathlib import Path

import sacrebleu
import torch
import transformers

from fairseq_ot.corpora import read_lines
from fairseq_ot.objectives import Objective

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "hf_trainer.py"))
STEPS, BATCH, RATE, SCORED = 60, 8, 3e-4, 200
OBJECTIVES = {
    "not fine-tuned": None,
    "cross-entropy": Objective(0),
    "a tenth of the gradient": Objective(0, "token", grad_share=0.1, fade_updates=STEPS // 2),
    "λ = 0.5, fading": Objective(0.5, "token", fade_updates=STEPS // 2),
    "λ = 0.5": Objective(0.5, "token"),
}


def main(*paths: str) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(EXAMPLE["NAME"])

    def pairs(files: tuple[str, ...], count: int) -> list[tuple[str, str]]:
        return list(islice(zip(*(read_lines(Path(each)) for each in files), strict=True), count))

    def encoded(texts: list[tuple[str, str]]) -> list[transformers.BatchEncoding]:
        return [tokenizer(f"translate English to German: {x}", text_target=y) for x, y in texts]

    known = sorted(pairs(paths[2:], SCORED), key=lambda pair: len(pair[0]))
    for name, objective in OBJECTIVES.items():
        model = transformers.AutoModelForSeq2SeqLM.from_pretrained(
            EXAMPLE["NAME"], attn_implementation="eager"
        )
        collate = transformers.DataCollatorForSeq2Seq(tokenizer, model)
        if objective is not None:
            with tempfile.TemporaryDirectory() as folder:
                arguments = transformers.Seq2SeqTrainingArguments(
                    folder,
                    max_steps=STEPS,
                    per_device_train_batch_size=BATCH,
                    learning_rate=RATE,
                    save_strategy="no",
                    report_to="none",
                    disable_tqdm=True,
                )
                data = {"train_dataset": encoded(pairs(paths[:2], STEPS * BATCH))}
                trainer = EXAMPLE["OTTrainer"](
                    objective, model=model, args=arguments, data_collator=collate, **data
                )
                trainer.train()
        model.eval()
        nats, tokens, outputs = 0.0, 0, list[str]()
        for start in range(0, len(known), 25):
            batch = collate(encoded(known[start : start + 25])).to(model.device)
            with torch.no_grad():
                count = int(batch["labels"].ne(-100).sum())
                nats, tokens = nats + count * model(**batch).loss.item(), tokens + count
            inputs = {key: batch[key] for key in ("input_ids", "attention_mask")}
            made = model.generate(**inputs, max_new_tokens=2 * batch["input_ids"].size(1))
            outputs += tokenizer.batch_decode(made, skip_special_tokens=True)
        bleu = sacrebleu.corpus_bleu(outputs, [[target for _, target in known]]).score
        print(f"{name}: {nats / tokens:.3f} nats a token, {bleu:.1f} BLEU", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
