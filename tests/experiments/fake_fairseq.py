"""Stands in for fairseq's commands, so that the runner's bookkeeping is tested in milliseconds.

Usage: fake_fairseq.py WORKSPACE TOOL ARGUMENTS. Each call is logged to WORKSPACE/calls.jsonl.
"""

import json
import os
import shutil
import sys
from pathlib import Path

workspace, tool, *arguments = sys.argv[1:]


def flag(name, default=None):
    return arguments[arguments.index(name) + 1] if name in arguments else default


def preprocess():
    folder = Path(flag("--destdir"))
    folder.mkdir()  # like the real one, it fails when run twice
    for name in ("dict.src.txt", "dict.tgt.txt", "test.src-tgt.src.bin"):
        (folder / name).write_text("word 1\n")


def train():
    if flag("--criterion") == flag("--fail-with"):
        print(*(f"line {number}" for number in range(50)), "RuntimeError: [bold]boom", sep="\n")
        sys.exit(3)
    if flag("--diverge-with") == f"{flag('--criterion')}-{flag('--seed')}":
        record = {"loss": "nan", "num_updates": "3", "wall": "2"}
        print("2024-01-01 00:00:00 | INFO | train_inner |", json.dumps(record))
        sys.exit("FloatingPointError: gradients are Nan/Inf\nStopIteration")
    if int(flag("--max-tokens", 0)) > int(flag("--memory", 10**6)):
        sys.exit("fairseq_ot: error: a batch ran out of memory")
    folder = Path(flag("--save-dir"))
    folder.mkdir(exist_ok=True)
    for name in ("checkpoint_best.pt", "checkpoint_last.pt"):
        shutil.copyfile(Path(workspace, "checkpoint.pt"), folder / name)
    for updates, loss in ((5, 3.5), (10, "nan" if "--end-in-nan" in arguments else 2.5)):
        record = {"epoch": 1, "valid_nll_loss": str(loss), "valid_num_updates": str(updates)}
        print("2024-01-01 00:00:00 | INFO | valid |", json.dumps(record))
    if flag("--criterion") == "tfot":
        for updates, share in ((2, None), (4, "0.002"), (6, "0.002"), (8, "0.001")):
            record = {"num_updates": str(updates), "ot_grad_share": share}
            print("2024-01-01 00:00:00 | INFO | train_inner |", json.dumps(record))
        print("2024-01-01 00:00:00 | WARNING | fairseq_ot.objectives.monitor | it is negligible")


def exposure():
    """Only `mle` can be measured."""
    if "mle" not in Path(arguments[0]).parts:
        sys.exit("no states")
    gap = {"format": 1, "distances": [0, 0.5], "sentences": [9, 3], "cosines": {"decoder": 0.25}}
    Path(flag("--out")).write_text(json.dumps(gap))


def generate():
    """Print the references, last first. `mle` drops each one's final word; `nat` doubles it.

    A length penalty drops as many more words as it is away from the best: 2 for `mle`, or else 1.
    """
    text = Path(arguments[0]).with_name("text") / f"{flag('--gen-subset')}.tgt"
    model = Path(flag("--path")).parts
    shards, shard = int(flag("--distributed-world-size", 1)), int(flag("--distributed-rank", 0))
    if Path(workspace, f"fail-shard-{shard}").exists():
        sys.exit("out of memory")
    for index, line in reversed(list(enumerate(text.read_text("utf-8").split("\n")[:-1]))):
        start, _, last = line.rpartition(" ")
        output = start if "mle" in model else f"{line} {last}" if "nat" in model else line
        if penalty := flag("--lenpen"):
            output = output.rsplit(" ", abs(int(penalty) - (2 if "mle" in model else 1)))[0]
        if index % shards == shard:
            print(f"D-{index}\t-0.5\t{output}")
    print(
        "| INFO | Translated 1,040 sentences (9 tokens) in 0.8s (1250.50 sentences/s, 9 tokens/s)"
    )


with Path(workspace, "calls.jsonl").open("a") as calls:
    call = {"tool": tool, "arguments": arguments, "threads": os.environ.get("OMP_NUM_THREADS")}
    call["gpus"] = os.environ.get("CUDA_VISIBLE_DEVICES")
    call["tf32"] = os.environ.get("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE")
    call["malloc"] = os.environ.get("MALLOC_TOP_PAD_")
    call["variables"] = sorted(os.environ)
    print(json.dumps(call), file=calls)
{"preprocess": preprocess, "train": train, "generate": generate, "exposure": exposure}[tool]()
