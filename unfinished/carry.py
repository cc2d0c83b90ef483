"""`fairseq-ot run`, with the finished models kept without their text, for any machine to go on.

    python unfinished/carry.py FOLDER RECIPE --out RUN [the other arguments of `fairseq-ot run`]

The models that FOLDER holds are put into RUN, and are not trained again. Once a run has scored
them, the others are added to FOLDER. The corpora's licences forbid passing on translations, so
each output line is replaced by its counts, from which the scores and the tests follow exactly.
"""

import json
import re
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np

from fairseq_ot.cli.main import main
from fairseq_ot.corpora import read_lines
from fairseq_ot.experiments.store.folder import RunFolder
from fairseq_ot.experiments.store.model import Model
from fairseq_ot.reporting import scoring

COUNTS = '{"counts":'
KEPT_LINES = re.compile(r"^# CPU|\| (train_inner|train|valid) \| \{|begin training|\| fairseq_ot\.")
_score_systems = scoring.score_systems
counted: dict[str, dict[str, list[str]]] = {}  # by the model's label, and then by the split


def score_systems(systems, references, *arguments, **keywords):
    """Score lines of counts as the text that they stand for, and note the counts of all."""
    [(name, reference)] = references.items()
    carried = {label for label, lines in systems.items() if lines[0].startswith(COUNTS)}
    texts = {label: reference if label in carried else lines for label, lines in systems.items()}
    scored = _score_systems(texts, references, *arguments, **keywords)
    for label, lines in systems.items():
        found = scored.systems[label].statistics
        if label in carried:
            rows = [json.loads(line)["counts"] for line in lines]
            for key, own in found.items():
                found[key] = replace(own, values=np.array([row[key] for row in rows], dtype=float))
        else:
            rows = zip(*(each.values.tolist() for each in found.values()), strict=True)
            counts = [json.dumps({"counts": dict(zip(found, row, strict=True))}) for row in rows]
            counted.setdefault(label, {})[name.split()[1]] = counts
    return scored


def pack(model: Model, folder: Path) -> None:
    texts = {model.log_file: list(filter(KEPT_LINES.search, read_lines(model.log_file)))}
    for path in (model.settings, model.trained, model.output_settings, model.exposure):
        texts[path] = list(read_lines(path))
    texts |= {model.hypotheses(split): lines for split, lines in counted[model.label].items()}
    with tempfile.TemporaryDirectory() as scratch:
        for path, lines in texts.items():
            copy = Path(scratch, path.relative_to(model.folder.root))
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        shutil.make_archive(str(folder / model.label.replace(" ", "_")), "xztar", scratch, "models")


def carry(folder: Path, arguments: list[str]) -> int:
    run = Path(arguments[arguments.index("--out") + 1]).resolve()
    if status := main(["run", *arguments, "--stages", "prepare"]):
        return status
    present = {model.label.replace(" ", "_") for model in Model.recorded(RunFolder(run))}
    for archive in folder.glob("*.tar.xz"):
        if archive.name.removesuffix(".tar.xz") not in present:
            shutil.unpack_archive(archive, run, filter="data")
    with mock.patch.object(scoring, "score_systems", score_systems):
        status = main(["run", *arguments])
    for model in Model.recorded(RunFolder(run)):
        if model.label in counted:
            pack(model, folder)
    return status


if __name__ == "__main__":
    sys.exit(carry(Path(sys.argv[1]).resolve(), sys.argv[2:]))
