"""The built-in recipes."""

import os
import re
from pathlib import Path

import pytest

from fairseq_ot.errors import UserError
from fairseq_ot.experiments import preflight
from fairseq_ot.experiments.folder import RunFolder
from fairseq_ot.experiments.plan import plan_runs
from fairseq_ot.experiments.recipes import built_in_folder, load_recipe
from fairseq_ot.experiments.summary import paper_scores

ROOT = built_in_folder().parent
NAMES = sorted(path.stem for path in built_in_folder().glob("*.yaml"))
FOLDER = RunFolder(Path("/out"))


def published(name, table, split, metric):
    entries = paper_scores(load_recipe(name).paper, [split], comparable=[])
    return {each.method: each.scores[metric] for each in entries if each.table == table}


@pytest.mark.parametrize("name", NAMES)
def test_every_recipe_is_documented_and_runs_what_it_quotes(name):
    if (script := ROOT / "scripts" / f"{name}.sh").exists():
        assert os.access(script, os.X_OK) and re.search(rf" {name} ", script.read_text())
    pages = [*ROOT.glob("docs/*.md"), *ROOT.glob("configs/*.md")]
    assert name in "".join(page.read_text() for page in pages)
    recipe = load_recipe(name)
    runs = plan_runs(recipe)
    assert all(run.flags["best-checkpoint-metric"] in ("nll_loss", "bleu") for run in runs)
    if recipe.paper:
        quoted = paper_scores(recipe.paper, recipe.splits, comparable=[])
        systems = [{(e.method, *e.swept.items()) for e in each} for each in (quoted, runs)]
        assert systems[0] == {each for each in systems[1] if each[0] != "sd-hidden-sqeuclidean"}


@pytest.mark.parametrize(
    ("name", "table", "metric", "gain"),
    [
        ("sinkhorn_iwslt15_vi_en", "Table 1", "bleu", 0.75),
        ("sinkhorn_wmt14_en_de", "Table 2", "bleu", 0.45),
        ("sinkhorn_wmt14_en_de", "Table 2", "bertscore", 0.42),
        ("sinkhorn_gigaword", "Table 3", "rouge1", 0.22),
        ("sinkhorn_gigaword", "Table 3", "rouge2", 0.27),
        ("sinkhorn_gigaword", "Table 3", "rougeL", 0.23),
    ],
)
def test_quoted_scores_give_the_gains_in_the_papers_text(name, table, metric, gain):
    scores = published(name, table, "test", metric)
    assert scores["sd-hidden"] - scores["mle"] == pytest.approx(gain)


@pytest.mark.slow
def test_fairseq_accepts_every_command_and_refuses_a_typo_after_them():
    calls = [
        call
        for recipe in [*map(load_recipe, NAMES), load_recipe("demo", ["train.max-epohc=3"])]
        for call in preflight.calls_of(recipe, FOLDER)
    ]
    distinct = {repr(call): call for call in calls}
    with pytest.raises(UserError, match=r"--max-epohc 3 \(did you mean --max-epoch\?\)"):
        preflight.check_calls(list(distinct.values()))
