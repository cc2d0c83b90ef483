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
    Path(flag("--destdir")).mkdir()  # like the real one, it fails when run twice


def train():
    if flag("--criterion") == flag("--fail-with"):
        print(*(f"line {number}" for number in range(50)), "RuntimeError: [bold]boom", sep="\n")
        sys.exit(3)
    folder = Path(flag("--save-dir"))
    folder.mkdir(exist_ok=True)
    for name in ("checkpoint_best.pt", "checkpoint_last.pt"):
        shutil.copyfile(Path(workspace, "checkpoint.pt"), folder / name)
    for updates, loss in ((5, 3.5), (10, 2.5)):
        record = {"epoch": 1, "valid_nll_loss": str(loss), "valid_num_updates": str(updates)}
        print("2024-01-01 00:00:00 | INFO | valid |", json.dumps(record))
    if flag("--criterion") == "tfot":
        for updates, share in ((2, None), (4, "0.002"), (6, "0.002"), (8, "0.001")):
            record = {"num_updates": str(updates), "ot_grad_share": share}
            print("2024-01-01 00:00:00 | INFO | train_inner |", json.dumps(record))
        print("2024-01-01 00:00:00 | WARNING | fairseq_ot.criterions.monitor | it is negligible")


def exposure():
    """Only `mle` can be measured."""
    if "mle" not in Path(arguments[0]).parts:
        sys.exit("no states")
    gap = {"format": 1, "distances": [0, 0.5], "sentences": [9, 3], "cosines": {"decoder": 0.25}}
    Path(flag("--out")).write_text(json.dumps(gap))


def generate():
    """Print the references, last first. `mle` drops each one's final word."""
    text = Path(arguments[0]).with_name("text") / f"{flag('--gen-subset')}.tgt"
    worse = "mle" in Path(flag("--path")).parts
    for index, line in reversed(list(enumerate(text.read_text("utf-8").split("\n")[:-1]))):
        print(f"D-{index}\t-0.5\t{line.rpartition(' ')[0] if worse else line}")


with Path(workspace, "calls.jsonl").open("a") as calls:
    call = {"tool": tool, "arguments": arguments, "threads": os.environ.get("OMP_NUM_THREADS")}
    print(json.dumps(call), file=calls)
{"preprocess": preprocess, "train": train, "generate": generate, "exposure": exposure}[tool]()
