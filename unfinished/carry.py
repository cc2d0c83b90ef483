"""Keep a study's finished models without their text, so that it can go on elsewhere.

    python unfinished/carry.py pack RUN FOLDER      # archives each finished model of RUN in FOLDER
    python unfinished/carry.py unpack RUN FOLDER    # into a RUN that is only prepared
    python unfinished/carry.py run ARGUMENTS        # `fairseq-ot run`, which then scores both kinds

The corpus's licence forbids passing on translations. So each output line is replaced by its
counts for BLEU and chrF, from which the scores and the significance test follow exactly.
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
from fairseq_ot.corpora import PreparedCorpus, read_lines
from fairseq_ot.evaluation.options import ScoreOptions
from fairseq_ot.evaluation.overlap import SacreMetric
from fairseq_ot.evaluation.scorer import Scorer
from fairseq_ot.experiments.store.folder import RunFolder
from fairseq_ot.experiments.store.model import Model

SPLITS = ("valid", "test")
COUNTS = '{"bleu":'
WITHOUT_PATHS = re.compile(r"^# CPU|\| (train_inner|train|valid) \| \{|begin training|in chunks")


def pack(run: Path, folder: Path) -> None:
    corpus, options = PreparedCorpus.load(run / "data/text"), ScoreOptions(tokenize="none")
    scorers = {s: Scorer([list(read_lines(corpus.references(s)))], options) for s in SPLITS}
    for model in Model.recorded(RunFolder(run.resolve())):
        name = folder.resolve() / model.label.replace(" ", "_")
        if Path(f"{name}.tar.xz").exists() or not all(model.hypotheses(s).exists() for s in SPLITS):
            continue
        log = filter(WITHOUT_PATHS.search, read_lines(model.log_file))
        texts = {model.log_file: list(log)}
        for path in (model.settings, model.trained, model.output_settings, model.exposure):
            texts[path] = list(read_lines(path))
        for split, scorer in scorers.items():
            found = scorer.score(list(read_lines(model.hypotheses(split)))).statistics
            rows = zip(*(each.values.astype(int).tolist() for each in found.values()), strict=True)
            lines = (dict(zip(found, row, strict=True)) for row in rows)
            texts[model.hypotheses(split)] = [json.dumps(x, separators=(",", ":")) for x in lines]
        with tempfile.TemporaryDirectory() as scratch:
            for path, text in texts.items():
                copy = Path(scratch, path.relative_to(model.folder.root))
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_text("".join(f"{line}\n" for line in text), encoding="utf-8")
            shutil.make_archive(str(name), "xztar", scratch, "models")


def unpack(run: Path, folder: Path) -> None:
    for archive in folder.glob("*.tar.xz"):
        shutil.unpack_archive(archive, run, filter="data")


def run_with_counts(arguments: list[str]) -> int:
    of_text = SacreMetric.statistics

    def statistics(metric: SacreMetric, lines: list[str]) -> dict:
        if not lines[0].startswith(COUNTS):
            return of_text(metric, lines)
        [(name, blank)] = of_text(metric, [""] * len(lines)).items()
        values = np.array([json.loads(line)[name] for line in lines], dtype=np.float64)
        return {name: replace(blank, values=values)}

    with mock.patch.object(SacreMetric, "statistics", statistics):
        return main(["run", *arguments])


if __name__ == "__main__":
    action, *words = sys.argv[1:]
    if action == "run":
        sys.exit(run_with_counts(words))
    {"pack": pack, "unpack": unpack}[action](*map(Path, words))
