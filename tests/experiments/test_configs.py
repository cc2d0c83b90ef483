"""The built-in recipes."""

import os
import re

import pytest

from fairseq_ot.errors import UserError
from fairseq_ot.experiments.recipe.loading import built_in_folder, load_recipe
from fairseq_ot.experiments.stages import check
from fairseq_ot.experiments.stages.describe import paper_scores
from fairseq_ot.experiments.store.study import Study

ROOT = built_in_folder().parent
FILES = (path for path in built_in_folder().rglob("*.yaml") if path.parent.name != "common")
NAMES = sorted(path.stem for path in FILES)


def test_every_recipe_is_listed_and_every_script_runs_one():
    index = (built_in_folder() / "README.md").read_text()
    index += (ROOT / "docs" / "papers.md").read_text()
    assert [name for name in NAMES if f"`{name}`" not in index] == []
    for script in (ROOT / "scripts").glob("*.sh"):
        for name in re.findall(r"^run_recipe (\w+)", script.read_text(), re.MULTILINE):
            assert name == script.stem and name in NAMES and os.access(script, os.X_OK)


@pytest.mark.parametrize("name", NAMES)
def test_a_recipe_describes_its_methods_and_trains_those_that_it_quotes(name, tmp_path):
    study = Study(recipe := load_recipe(name), tmp_path, stages=[])
    assert [method for method in recipe.methods if not recipe.descriptions.get(method)] == []
    if recipe.paper and name.startswith(("sfot", "sinkhorn")):
        quoted = paper_scores(recipe.paper, recipe.splits, comparable=[])
        theirs, ours = ({(e.method, *e.swept.items()) for e in x} for x in (quoted, study.models))
        assert theirs and theirs <= ours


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
    entries = paper_scores(load_recipe(name).paper, ["test"], comparable=[])
    scores = {each.method: each.scores[metric] for each in entries if each.table == table}
    assert scores["sd-hidden"] - scores["mle"] == pytest.approx(gain)


@pytest.mark.slow
def test_fairseq_accepts_every_command_and_refuses_a_typo_after_them(tmp_path):
    distinct = {}
    for recipe in [*map(load_recipe, NAMES), load_recipe("demo", ["train.max-epohc=3"])]:
        for command, _ in check.distinct_commands(Study(recipe, tmp_path, stages=[])).values():
            names = (*command.flags, *map(command.flags.get, ("criterion", "arch")))
            distinct[frozenset(names)] = command
    with pytest.raises(UserError, match=r"--max-epohc 3 \(did you mean --max-epoch\?\)"):
        check.parse(list(distinct.values()))
