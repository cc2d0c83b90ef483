"""Make the run folders of release 346dad1. They stand for what users have, so they never change.

    git worktree add ../release 346dad1 && cp -r tests/release ../release/tests/
    cd ../release && scripts/setup.sh && .venv/bin/python -m tests.release.make_runs

Each leans on defaults of that release, which a later one may not share: leaks stay in the training
text, long pairs are dropped, `max-update` leaves the schedule alone, and `order_agnostic` starts
at once.
"""

import json
import os
import random
import shutil
import tempfile
from pathlib import Path

from fairseq_ot.cli.main import main
from tests.release.make import HERE, ROOT, TINY, WORDS, pack

DATA = {"source": "de", "target": "en"} | {s: f"{s}.tsv" for s in ("train", "valid", "test")}
QUICK = {"lr": 0.05, "warmup-updates": 5, "max-tokens": 400, "no-epoch-checkpoints": True}
LSTM = {
    f"{side}-{size}": 4 for side in ("encoder", "decoder") for size in ("embed-dim", "hidden-size")
}
RECIPES = {
    "transformer": {
        "extends": "small_transformer",
        "data": DATA | {"vocab_size": 30},
        "methods": ["mle", "sd-hidden"],
        "splits": ["test"],
        "train": TINY | QUICK | {"max-epoch": 6},
        "generate": {"beam": 2},
    },
    "lstm": {
        "extends": "sfot_iwslt15",
        "data": DATA | {"corpus": None},
        "methods": ["tfot"],
        "splits": ["test"],
        "train": LSTM | {"batch-size": 16, "max-epoch": 2, "no-epoch-checkpoints": True},
        "generate": {"beam": 2},
    },
    "nat": {
        "extends": "small_nat",
        "data": DATA | {"vocab_size": 30},
        "methods": ["nat-ot"],
        "splits": ["test"],
        "first_stage": {"max-update": 20, "lr": 0.05, "warmup-updates": 5},
        "train": TINY | {"lr": 0.02, "warmup-updates": 2, "max-tokens": 400, "max-update": 10},
    },
}


def write_texts():
    rng = random.Random(0)
    texts = {
        split: [rng.choices(list(WORDS), k=rng.randint(3, 6)) for _ in range(count)]
        for split, count in (("train", 120), ("valid", 6), ("test", 6))
    }
    texts["train"] += [*texts["test"][:2], texts["valid"][0], rng.choices(list(WORDS), k=55)]
    for split, sentences in texts.items():
        lines = [f"{' '.join(words)}\t{' '.join(map(WORDS.get, words))}\n" for words in sentences]
        Path(f"{split}.tsv").write_text("".join(lines), encoding="utf-8")


def run_recipes(recipes):
    for name, recipe in recipes.items():
        Path(f"{name}.yaml").write_text(json.dumps(recipe, indent=1))
        assert main(["run", f"{name}.yaml", "--out", name, "--jobs", "2"]) == 0
        shutil.rmtree(f"{name}/figures", ignore_errors=True)
        for report in Path(name).glob("report.*"):
            report.unlink()


def make():
    write_texts()
    run_recipes(RECIPES)
    Path("results").mkdir()
    shutil.copy(ROOT / "docs/results/multi30k_nat.json", "results")
    pack(HERE / "346dad1.tar.xz")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        make()
