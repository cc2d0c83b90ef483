"""Make the records of release e3b0636. They stand for what users have, so they never change.

    git worktree add ../release e3b0636 && cp -r tests/release ../release/tests/
    cd ../release && scripts/setup.sh && .venv/bin/python -m tests.release.make

To pin a later release, write its records beside these, as `make_a4cd2db.py` does.
"""

import argparse
import io
import json
import os
import random
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import torch

from fairseq_ot.cli.main import main
from fairseq_ot.corpora import PreparedCorpus
from tests import toy
from tests.release import probes

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]

MEASURED = "--ot-diagnostics-interval 1"
STEPS = [
    *(f"transformer {flags} --ot-weight 3 {MEASURED}" for flags in toy.VARIANTS.values()),
    *(f"transformer {flags}" for flags in toy.BASELINES.values()),
    "transformer tfot",
    "transformer sfot",
    "transformer sinkhorn_divergence",
    "transformer consistency --dropout 0.2",
    f"transformer consistency --dropout 0.2 --ot-plan identity {MEASURED}",
    "transformer consistency --ot-teacher --ot-word-dropout 0.3 --report-accuracy",
    "transformer consistency --ot-word-dropout 0.3 --ot-start-update 1 --sentence-avg",
    "transformer tfot --ot-weight 2 --ot-source-weight 3 --ot-reduction token",
    f"transformer tfot --ot-weight 3 --ot-center --ot-detach-reference {MEASURED}",
    "transformer tfot --ot-weight 3 --ot-plan identity --ot-cost euclidean",
    "transformer tfot --ot-weight 3 --ot-features hidden --ignore-prefix-size 1",
    "transformer tfot --ot-grad-share 0.5",
    f"transformer sfot --ot-weight 3 --ot-features distribution {MEASURED}",
    "transformer sfot --ot-weight 3 --ot-features distribution --ot-plan identity",
    "transformer sfot --ot-weight 3 --ot-plan identity --ot-layer 1",
    "transformer sfot --ot-weight 3 --ot-straight-through --ot-temperature 0.5",
    "transformer sfot --ot-rollout-share 0.5 --ot-reference-share 0.3 --ot-reduction token",
    "prenorm sfot --ot-weight 3 --ot-cost sqeuclidean --ot-step 5 --ignore-prefix-size 1",
    "prenorm sinkhorn_divergence --ot-weight 3 --ot-unbalanced 1 --ot-layer 1",
    "prenorm mixer --mixer-start-update 0 --reward rouge --ignore-prefix-size 1",
    "lstm sinkhorn_divergence --ot-weight 3",
    "luong sfot --ot-weight 3",
    "gnmt spg",
    "transformer_lm sfot --ot-weight 3",
    "lstm_lm tfot --ot-weight 3",
]

SIZES = {"layers": 1, "embed-dim": 8, "ffn-embed-dim": 8, "attention-heads": 2}
TINY = {f"{side}-{key}": size for side in ("encoder", "decoder") for key, size in SIZES.items()}
TRANSFORMER = "--arch transformer " + " ".join(f"--{key} {size}" for key, size in TINY.items())
LSTM = (
    "--arch attention_lstm_gigaword --encoder-embed-dim 4 --decoder-embed-dim 4 "
    "--encoder-hidden-size 4 --decoder-hidden-size 4 --lr-scheduler halving"
)
CHECKPOINTS = {
    "tfot": f"{LSTM} --criterion tfot --ot-weight 3",
    "sfot": f"{TRANSFORMER} --criterion sfot --ot-weight 3 --ot-start-update 3",
    "sinkhorn_divergence": f"{TRANSFORMER} --criterion sinkhorn_divergence --ot-grad-share 0.5",
    "consistency": f"{TRANSFORMER} --criterion consistency --ot-word-dropout 0.3",
    "scheduled_sampling": f"{TRANSFORMER} --criterion scheduled_sampling --ss-k 2",
    "raml": f"{TRANSFORMER} --criterion raml",
    "mixer": f"{TRANSFORMER} --criterion mixer --mixer-start-update 1",
    "spg": f"{TRANSFORMER} --criterion spg",
}

RECIPE = {
    "extends": "small_transformer",
    "data": {"source": "de", "target": "en", "vocab_size": 30}
    | {split: f"{split}.tsv" for split in ("train", "valid", "test")},
    "methods": ["sfot-c"],
    "splits": ["test"],
    "method_flags": {"sfot-c": {"ot-diagnostics-interval": 10}},
    "train": TINY | {"lr": 0.05, "warmup-updates": 5, "max-tokens": 400, "max-epoch": 6},
    "generate": {"beam": 2},
}
WORDS = {"der": "the", "Hund": "dog", "sieht": "sees", "ein": "a", "Haus": "house", "grün": "green"}


def make_run():
    rng = random.Random(0)
    for split, count in (("train", 120), ("valid", 6), ("test", 6)):
        sentences = [rng.choices(list(WORDS), k=rng.randint(3, 6)) for _ in range(count)]
        lines = [f"{' '.join(words)}\t{' '.join(map(WORDS.get, words))}\n" for words in sentences]
        Path(f"{split}.tsv").write_text("".join(lines), encoding="utf-8")
    Path("recipe.yaml").write_text(json.dumps(RECIPE, indent=1))
    assert main(["run", "recipe.yaml", "--out", "run"]) == 0
    shutil.rmtree("run/figures", ignore_errors=True)
    for report in Path("run").glob("report.*"):
        report.unlink()
    return PreparedCorpus.load(Path("run/data/text")).encode("der Hund sieht grün", "source")


def anonymous(value):
    """`value` with neutral names for this machine's folders."""
    if isinstance(value, str):
        for folder, name in ((Path.cwd(), "/study"), (sys.prefix, "/env"), (ROOT, "/release")):
            value = value.replace(str(folder), name)
    elif isinstance(value, list):
        value[:] = map(anonymous, value)
    elif isinstance(value, dict | argparse.Namespace):
        entries = value if isinstance(value, dict) else vars(value)
        entries.update({key: anonymous(each) for key, each in entries.items()})
    return value


def anonymous_bytes(path):
    if path.suffix == ".pt":
        torch.save(anonymous(torch.load(path)), buffer := io.BytesIO())
        data = buffer.getvalue()
    elif path.suffix in (".json", ".log"):
        data = anonymous(path.read_text(encoding="utf-8")).encode()
    else:
        data = path.read_bytes()
    assert not any(os.fsencode(each) in data for each in (Path.cwd(), sys.prefix, ROOT)), path
    return data


def pack(archive):
    with tarfile.open(archive, "w:xz") as tar:
        for path in sorted(each for each in Path().rglob("*") if each.is_file()):
            data, entry = anonymous_bytes(path), tarfile.TarInfo(str(path))
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))


def make():
    record = {
        "steps": {case: probes.step(case) for case in STEPS},
        "checkpoints": {},
        "encoded": make_run(),
    }
    shutil.copytree(ROOT / "docs/results", "results", ignore=shutil.ignore_patterns("*.svg"))
    Path("toy").mkdir()
    toy.write_corpus(Path("toy"))
    for name, flags in CHECKPOINTS.items():
        path = probes.train(name, flags, 2)
        Path(path).with_name("checkpoint_best.pt").unlink()
        record["checkpoints"][name] = {"flags": flags, "valid": probes.validate(path)}
    pack(HERE / "e3b0636.tar.xz")
    for name, flags in CHECKPOINTS.items():
        record["checkpoints"][name]["moved"] = probes.resume(name, flags)
    (HERE / "e3b0636.json").write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        make()
