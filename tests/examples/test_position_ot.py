"""The example of a user's own criterion, and what the interface does for it."""

import argparse
import json
import re
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from fairseq import options, utils
from fairseq.criterions import CRITERION_REGISTRY, register_criterion

from fairseq_ot.cli.main import main
from fairseq_ot.criterions import IPOTConfig, OTCriterion, option
from fairseq_ot.errors import TrainingError
from fairseq_ot.objectives import Comparison, Term
from tests.criterions.equations import cosine_cost, entropic_on
from tests.criterions.test_diagnostics import gradient_share, update
from tests.criterions.test_equations import Sentence, ot_term
from tests.toy import assert_close, build

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"


@dataclass
class CarelessConfig(IPOTConfig):
    forgotten: float = option(1.0, "a flag that nothing reads")


class CarelessCriterion(OTCriterion):
    def terms(self, run):
        return [Term(run.sample().averaged_embeddings(), run.reference_embeddings(), Comparison())]


class UnconfiguredCriterion(CarelessCriterion):
    pass


@pytest.fixture(scope="module", autouse=True)
def plugins():
    utils.import_user_module(argparse.Namespace(user_dir=str(EXAMPLES / "position_ot")))
    if "careless" not in CRITERION_REGISTRY:
        register_criterion("careless", dataclass=CarelessConfig)(CarelessCriterion)


def cost(x, y):
    i, j = (torch.arange(1, len(side) + 1) / len(side) for side in (x, y))
    return cosine_cost(x, y) + 2 * (i[:, None] - j).square()


def divergence(x, y):
    return entropic_on(cost(x, y)) - (entropic_on(cost(x, x)) + entropic_on(cost(y, y))) / 2


@pytest.mark.parametrize(
    ("flags", "formula"),
    [
        ("--ot-epsilon 0.2", divergence),
        ("--ot-plan identity", lambda x, y: cost(x, y).diag().mean()),
    ],
)
def test_it_follows_its_formula_although_sources_are_padded_on_the_left(flags, formula):
    toy, term, _ = ot_term("transformer", f"position_ot --ot-weight 3 --position-weight 2 {flags}")
    sentences = [Sentence(toy, row) for row in range(6)]
    expected = 3 * sum(formula(s.states(s.target), s.encoder_states()) for s in sentences)
    assert_close(term, expected, 1e-3)
    assert_close(toy.gradients(term), toy.gradients(expected), 3e-3)


def test_it_gets_the_delay_the_gradient_share_and_the_diagnostics():
    toy = build("transformer", "position_ot --ot-grad-share 0.3 --ot-start-update 1")
    assert update(toy, 0)[1]["ot_loss"] == 0
    update(toy, 1)
    loss, shown = update(toy, 2)
    assert gradient_share(toy, loss) == pytest.approx(0.3, rel=1e-3)
    assert shown["ot_loss"] > 0 and shown.keys() >= {"ot_cosine", "ot_own", "ot_other"}


@pytest.mark.parametrize("delay", ["", "--ot-start-update 1000"])
@pytest.mark.parametrize(
    "criterion",
    [
        "position_ot --ot-cost euclidean",
        "position_ot --ot-plan identity --ot-epsilon 1",
        *(f"careless --ot-{x}" for x in ("cost euclidean", "plan identity", "step 1", "center")),
        *(f"careless --{x}" for x in ("ot-layer 1", "ot-detach-reference", "forgotten 2")),
    ],
)
def test_a_flag_without_effect_is_refused_by_the_first_step(criterion, delay):
    with pytest.raises(TrainingError, match=f"--{criterion.split('--')[-1].split()[0]} does not"):
        update(build("transformer", f"{criterion} {delay}"))


def test_a_criterion_without_a_config_is_told_so(monkeypatch):
    monkeypatch.setattr(UnconfiguredCriterion, "__dataclass", None, raising=False)
    with pytest.raises(TrainingError, match="dataclass=OTConfig"):
        UnconfiguredCriterion(argparse.Namespace(), build().task)


@pytest.mark.parametrize(
    ("criterion", "shown", "hidden"),
    [
        ("position_ot", "position-weight ot-plan", "ot-cost ot-step"),
        (
            "consistency",
            "ot-teacher ot-step",
            "ot-cost ot-layer ot-center ot-temperature ot-features",
        ),
        ("order_agnostic", "ot-floor", "report-accuracy ignore-prefix-size"),
    ],
)
def test_help_shows_only_the_flags_that_apply(criterion, shown, hidden, capsys):
    found = set(re.findall(r"--([\w-]+)", help_text(criterion, capsys)))
    assert found >= set(shown.split()) and not found & set(hidden.split())


def test_help_works_for_every_criterion_of_ours(capsys):
    ours = [name for name, cls in CRITERION_REGISTRY.items() if "fairseq_ot" in cls.__module__]
    assert len(ours) > 10
    for name in ours:
        text = help_text(name, capsys)
        assert "--max-update" in text and "0 turns it off (default: 0.0)" in text


def help_text(criterion, capsys):
    with pytest.raises(SystemExit, match="0"):
        words = ["--criterion", criterion, "--help"]
        options.parse_args_and_arch(options.get_training_parser(), words)
    return " ".join(capsys.readouterr().out.split())


def test_the_manual_shows_the_example_as_it_is():
    page = (ROOT / "docs" / "library.md").read_text(encoding="utf-8")
    code = (EXAMPLES / "position_ot" / "__init__.py").read_text(encoding="utf-8")
    assert code.split('"""\n\n', 1)[1] in page


@pytest.mark.slow
@pytest.mark.usefixtures("warm_fairseq")
def test_its_recipe_trains_and_scores_it(tmp_path):
    arguments = ["--smoke", "--out", str(tmp_path), "--methods", "position", "--seeds", "1"]
    assert main(["run", str(EXAMPLES / "position_ot.yaml"), *arguments]) == 0
    (results,) = (json.loads(path.read_text()) for path in tmp_path.rglob("results.json"))
    assert {row["method"] for row in results["rows"]} == {"position"}
    (log,) = tmp_path.rglob("position/seed-1/train.log")
    assert "PositionCriterion" in log.read_text() and "ot_grad_share" in log.read_text()
