"""Make the records of release a4cd2db. They stand for what users have, so they never change.

    git worktree add ../release a4cd2db && cp -r tests/release ../release/tests/
    cd ../release && scripts/setup.sh && .venv/bin/python -m tests.release.make_a4cd2db

They lean on what a later release may not share: the defaults of `lexical_ot`, the method's name
`recommended`, a `cut_length` that cuts only the training pairs, and a checkpoint in bfloat16
that holds no float32 copy of the weights.
"""

import json
import os
import tempfile
from pathlib import Path

from tests import toy
from tests.release import probes
from tests.release.make import HERE, TINY, TRANSFORMER, pack
from tests.release.make_runs import DATA, QUICK, run_recipes, write_texts

CHECKPOINTS = {
    "lexical_ot": f"{TRANSFORMER} --criterion lexical_ot",
    "sfot": f"{TRANSFORMER} --criterion sfot --ot-weight 3",
    "bf16": f"{TRANSFORMER} --criterion tfot --ot-weight 3 --bf16",
}
SMALL = {
    "extends": "small_transformer",
    "splits": ["test"],
    "train": TINY | QUICK | {"max-epoch": 6},
    "generate": {"beam": 2},
}
RECIPES = {
    "lexical": SMALL
    | {"data": DATA | {"vocab_size": 30}, "methods": ["mle", "lexical-ot", "recommended"]},
    "cut": SMALL
    | {"data": DATA | {"subwords": "none", "vocab_size": None, "cut_length": 4}}
    | {"methods": ["mle"]},
}


def make():
    write_texts()
    run_recipes(RECIPES)
    Path("toy").mkdir()
    toy.write_corpus(Path("toy"))
    record = {}
    for name, flags in CHECKPOINTS.items():
        path = probes.train(name, flags, 2)
        Path(path).with_name("checkpoint_best.pt").unlink()
        record[name] = {"flags": flags, "valid": probes.validate(path)}
    pack(HERE / "a4cd2db.tar.xz")
    for name, flags in CHECKPOINTS.items():
        record[name]["moved"] = probes.resume(name, flags)
    (HERE / "a4cd2db.json").write_text(json.dumps({"checkpoints": record}, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        make()
