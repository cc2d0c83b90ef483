import re
from pathlib import Path

import pytest

from fairseq_ot.errors import UserError
from fairseq_ot.experiments.recipe.loading import load_recipe
from fairseq_ot.experiments.store.study import Study

OWN = """\
extends: small_transformer
title: Größe ${not} <b>resolved</b>
data: {source: de, target: en, train: a.tsv, valid: b.tsv, test: c.tsv}
train:
  max_epoch: 3
  --lr: 1e-4
smoke:
  train: {max-update: 2}
"""
ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))


def plan(recipe):
    return Study(recipe, Path("/no such folder"), stages=[]).models


@pytest.fixture
def own(tmp_path):
    path = tmp_path / "own.yaml"
    path.write_text(OWN, encoding="utf-8")
    return path


def test_layers_apply_in_order(own):
    plain = load_recipe(str(own))
    assert plain.title == "Größe ${not} <b>resolved</b>"
    assert (plain.train["max-epoch"], plain.train["lr"], plain.train["dropout"]) == (3, 1e-4, 0.1)
    assert "max-update" not in plain.train
    small = load_recipe(str(own), ["train.encoder_layers=5"], smoke=True).train
    assert (small["max-update"], small["encoder-layers"], small["decoder-layers"]) == (2, 5, 1)


def test_a_method_overrides_shared_flags_and_null_removes_one(own):
    overrides = ["methods=mine", "method_flags.mine={criterion: sfot, lr: 2, dropout: null}"]
    [run] = plan(load_recipe(str(own), overrides))
    assert (run.flags["criterion"], run.flags["lr"]) == ("sfot", 2)
    assert "dropout" not in run.flags


def test_a_recipe_may_extend_the_built_in_one_of_its_name(tmp_path):
    (tmp_path / "multi30k.yaml").write_text("extends: multi30k\nseeds: [4, 5]")
    recipe = load_recipe(str(tmp_path / "multi30k.yaml"))
    assert (recipe.data.corpus, recipe.seeds) == ("multi30k", [4, 5])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_saved_on_windows_is_the_same(own, encoding):
    expected = load_recipe(str(own))
    own.write_text(OWN.rstrip(), encoding=encoding, newline="\r\n")
    assert load_recipe(str(own)) == expected


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("seed=1", "unknown recipe key seed; did you mean seeds?"),
        ("data.vocabsize=5", "unknown recipe key data.vocabsize; did you mean vocab_size?"),
        ("score.metric=bleu", "did you mean metrics?"),
        ("methods=[sfot_c]", "unknown method 'sfot_c'; did you mean sfot-c?"),
        ("sweep.tfott.ot-weight=[1]", "did you mean tfot?"),
        ("method_flags.tfott.ot-weight=1", "did you mean tfot?"),
        ("data.target=no", "put it in quotes"),
        ("data.max_length=1.5", "data.max_length is 1.5; make it a whole number"),
        ("data=multi30k", "make it a section"),
        ("methods=[]", "methods is empty"),
        ("seeds=[1,1]", "seeds lists 1 twice"),
        ("seeds=-1", "out of range"),
        ("splits=dev", "choose from valid, test"),
        ("sample.inverse_temperatures=[0]", "above 0"),
        ("launch.nodes=2", "launch.rendezvous"),
        ("train.seed=3", "use `seeds`"),
        ("generate.remove-bpe=true", "the runner manages it"),
        ("train.max-tokens=many", "whole number"),
        ("train.max-epoch=0", "never end"),
        ("train.arch=null", "no model"),
        (f"seeds={list(range(300))}", "1,200 models"),
        ("train", "not KEY=VALUE"),
        ("title=[", "quote the value"),
        ("train={max-update:20}", "`max-update:20` is read as a key without a value"),
        ("train.lr=0,001", "decimal point"),
        ("train.warmup-updates=0400", "YAML misreads 0400"),
        ("train.user-dir=mine", "use `user_dir`"),
        ("train.criterion=sfot", "would make all methods one"),
        ("train={lr-scheduler: polynomial_decay, max-update: 9, total-num-update: 5}", "rate of 0"),
        ("controls.tfot=mel", "did you mean mle?"),
        ("controls.tfot=tfot", "that method itself"),
        ("method_seeds.tfot=[]", "method_seeds.tfot is empty"),
        ("layers=[]", "unknown recipe key layers"),
        ("train.maximize-best-checkpoint-metric=true", "the highest nll_loss"),
        (
            "train={best-checkpoint-metric: bleu, maximize-best-checkpoint-metric: true}",
            "eval-bleu",
        ),
        ("first_stage.lr=1", "first_stage has no criterion"),
        ("smoke.train.lr=1", "cannot change smoke"),
    ],
    ids=lambda text: text[:24],
)
def test_a_bad_setting_is_named(own, override, message):
    with pytest.raises(UserError, match=re.escape(message)) as caught:
        plan(load_recipe(str(own), [override]))
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is not a recipe"),
        ("just words", "is not a recipe"),
        ("title: a\n\tseeds: 1", "line 2"),
        ("title: a\ntitle: b", "duplicate key"),
        ("title: &loop [*loop]", "mend the YAML"),
        ("title:", "title is empty"),
        ("extends: multi30k_search", "no longer built in"),
        ("extend: multi30k", "did you mean extends?"),
        ("extends: small_transfomer", "did you mean small_transformer?"),
        ("extends: other", "extends itself"),
        ("extends: multi30k\nmethods: ../up\nmethod_flags: {../up: {criterion: tfot}}", "folder"),
        ("title: a\nmethod_flags:\n  tfot: {ot-weight: 0,5}", "line 3: `5` is read as a key"),
        ("train: {lr: 1, dropout=0.3}", "line 1: `dropout=0.3` is read as a key"),
        ("train: {adam-betas: (0.9, 0.98)}", "text with a comma in quotes"),
        ("train:\n  stop-time-hours: 1:30", "line 2: YAML misreads 1:30"),
        ("train: {max-epoch: 3, max_epoch: 4}", "max-epoch is set twice"),
        (ALIASES, "over 20,000 values"),
        (f"extends: [{'demo, ' * 40}]", "over 100 recipes"),
        (f"# {'a' * 60_000}\n" * 9, "500,000 characters"),
        ("#\n" * 6000, "over 5,000 lines"),
    ],
    ids=lambda text: text[:24],
)
def test_a_bad_file_is_named(own, text, message):
    own.write_text(text)
    own.with_name("other.yaml").write_text("extends: own")
    with pytest.raises(UserError, match=re.escape(message)):
        load_recipe(str(own))


def test_only_the_users_flags_need_checking(own):
    assert load_recipe(str(own)).has_own_flags
    assert load_recipe("multi30k", ["train.lr=1"]).has_own_flags
    assert not load_recipe("multi30k", ["data.max_train=5"]).has_own_flags


@pytest.mark.parametrize(
    ("text", "overrides", "erased"),
    [
        ("generate:\n  # beam: 3", [], ["generate"]),
        ("train:\n  label_smoothing:\n  patience:", [], ["train.label_smoothing"]),
        ("train: {dropout: }", [], ["train.dropout"]),
        ("generate: null\nsweep:", ["train.dropout=null"], []),
        ("", ["train.dropout="], ["train.dropout"]),
    ],
)
def test_an_empty_key_that_erases_something_gets_a_warning(own, text, overrides, erased):
    own.write_text(f"extends: demo\n{text}")
    warnings = []
    load_recipe(str(own), overrides, warn=warnings.append)
    assert [warning.partition(" is empty in ")[0] for warning in warnings] == erased


def test_method_and_seed_are_filled_in(own):
    settings = ["train.tensorboard-logdir=tb/{method}/{seed}", "sweep.tfot.ot-weight=[2]"]
    runs = plan(load_recipe(str(own), [*settings, "methods=[mle,tfot]", "seeds=7"]))
    assert [run.flags["tensorboard-logdir"] for run in runs] == [
        "tb/mle/7",
        "tb/tfot_ot-weight=2/7",
    ]


def values(flag, name, *overrides, smoke=False):
    models = plan(load_recipe(str(name), overrides, smoke))
    return {model.system: model.flags.get(flag) for model in models}


def test_an_override_reaches_a_method_that_has_its_own_value():
    chosen = ("multi30k_nat", "methods=[nat,nat-ot]")
    assert values("lr", *chosen) == {"nat": 0.001, "nat-ot": 0.003}
    assert values("lr", *chosen, "train.lr=0.5") == {"nat": 0.5, "nat-ot": 0.5}
    particular = ("method_flags.nat.lr=0.2", "train.lr=0.5")
    assert values("lr", *chosen, *particular) == {"nat": 0.2, "nat-ot": 0.5}
    assert plan(load_recipe("multi30k_nat", ["train.lr=0.5"]))[0].first_stage.flags["lr"] == 0.003


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sweep: {tfot: {lr: [1, 2]}}", "cannot reach tfot, which sweeps it"),
        ("methods: [raml, b]\nmethod_flags: {b: {criterion: raml, lr: 1}}", "raml and b the same"),
    ],
)
def test_an_override_that_would_void_a_comparison_is_refused(own, text, message):
    own.write_text(f"extends: demo\n{text}")
    with pytest.raises(UserError, match=message):
        values("lr", own, "train.lr=0.5")


def test_the_schedule_follows_the_length(own):
    own.write_text(
        "extends: multi30k_nat\nmethods: [nat, nat-ot]\n"
        "train: {max-update: 120, total-num-update: 150}\nmethod_flags: {nat-ot: {max-update: 400}}"
    )
    total = "total-num-update"
    assert values(total, own) == {"nat": 150, "nat-ot": 400}
    assert values(total, own, "train.max-update=900") == {"nat": 900, "nat-ot": 900}
    assert values(total, own, smoke=True) == {"nat": 4, "nat-ot": 4}
    assert values(total, own, "sweep.nat.max-update=[7]")["nat max-update=7"] == 7
    assert set(values(total, own, "train.lr-scheduler=inverse_sqrt").values()) == {None}
    assert values(total, "multi30k_base", "train.max-epoch=48") == {"mle": 18_000}


def test_validation_bleu_is_of_words_and_the_highest_is_kept(own):
    settings = "train={eval-bleu: true, best-checkpoint-metric: bleu}"
    flags = plan(load_recipe(str(own), [settings]))[0].flags
    assert flags["maximize-best-checkpoint-metric"]
    assert flags["eval-bleu-remove-bpe"] == "sentencepiece"


def test_a_method_may_have_its_own_seeds_unless_they_are_overridden(own):
    own.write_text("extends: multi30k_nat\nmethods: [nat, nat-ot]\nmethod_seeds: {nat-ot: [2, 9]}")
    seeds = [(model.seed, model.first_stage.seed) for model in plan(load_recipe(str(own)))]
    assert seeds == [(seed, seed) for seed in (1, 2, 3, 2, 9)]
    assert [model.seed for model in plan(load_recipe(str(own), ["seeds=5"]))] == [5, 5]


def test_no_order_agnostic_checkpoint_is_chosen_by_the_loss_that_it_raises():
    metric, chosen = "best-checkpoint-metric", ("multi30k_nat", "methods=[nat,nat-ot]")
    assert values(metric, *chosen) == {"nat": "bleu", "nat-ot": "bleu"}
    assert values(metric, *chosen, "train.eval-bleu=false") == {"nat": "nll_loss", "nat-ot": "loss"}
