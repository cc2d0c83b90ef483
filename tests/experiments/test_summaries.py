"""A recipe whose targets are summaries."""

import json

import pytest
from rouge_score.rouge_scorer import RougeScorer

from fairseq_ot.experiments.recipe import flags
from fairseq_ot.experiments.recipe.loading import load_recipe

ARTICLE = "the council of the town met on day {} and after a long debate it closed the old bridge"


def write_pairs(workspace, source, target):
    for split, count in {"train": 30, "valid": 5, "test": 5}.items():
        lines = (f"{source.format(n)} {split}\t{target.format(n)}\n" for n in range(count))
        (workspace.root / f"{split}.tsv").write_text("".join(lines), encoding="utf-8")


def test_short_targets_are_asked_about_and_then_get_rouge_and_their_own_length(workspace):
    write_pairs(workspace, ARTICLE, "bridge {} is closed")
    english = ("--methods", "mle", "--set", "data.source=en")
    assert "`summarize: true`" in workspace.run(*english, fails=True).splitlines()[-1]
    assert not workspace.calls("train")

    workspace.run(*english, "summarize=true")
    [call] = workspace.calls("generate")
    assert (call.value("--max-len-a"), call.value("--max-len-b")) == ("0", "5")
    assert next(iter(workspace.results["rows"][0]["scores"])) == "rouge1"

    workspace.run(*english, "summarize=false")
    assert workspace.calls("generate")[0].value("--max-len-a") == "1.5"
    assert next(iter(workspace.results["rows"][0]["scores"])) == "bleu"


def test_a_translation_into_a_dense_script_is_not_asked_about(workspace):
    write_pairs(workspace, ARTICLE, "镇议会在第{}天开会，经过长时间的辩论后关闭了旧桥")
    languages = ("--set", "data.source=en", "data.target=zh")
    workspace.run("--methods", "mle", *languages, stages="prepare train")


@pytest.mark.parametrize(
    ("recipe", "overrides", "limits"),
    [
        ("sinkhorn_gigaword", [], {"max-len-b": 50}),
        ("demo", ["summarize=true", "generate.max-len-a=0"], {"max-len-a": 0}),
    ],
)
def test_limits_that_were_written_for_the_summaries_stand(recipe, overrides, limits):
    decoding = flags.decoding(load_recipe(recipe, overrides), "mle", 1)
    assert limits.items() <= decoding["generate"].items() and "summary_room" not in decoding


def test_the_metrics_of_a_translation_recipe_give_way_and_the_users_do_not():
    assert load_recipe("sfot_iwslt15_vi_en", ["summarize=true"]).score.metrics == ["rouge"]
    assert load_recipe("demo", ["score.metrics=[chrf]", "summarize=true"]).score.metrics == ["chrf"]


HIGHLIGHTS = ["The bridge is closed.", "Day {} was long.", "The council is closed too."]


def test_sentences_on_lines_of_their_own_get_rouge_lsum(workspace):
    """The stand-in for `mle` writes the reference's tokens, less the last."""
    for split, count in {"train": 30, "valid": 1, "test": 1}.items():
        pairs = (
            (f"{ARTICLE} {split}".format(n), "\n".join(HIGHLIGHTS).format(n)) for n in range(count)
        )
        (workspace.root / f"{split}.jsonl").write_text(json.dumps(list(pairs)))
    files = [f"data.{split}={split}.jsonl" for split in ("train", "valid", "test")]
    arguments = ("--methods", "mle", "--set", "data.source=en", *files)
    workspace.run(*arguments, "summarize=true")
    reference = "\n".join(HIGHLIGHTS).format(0)
    output = (workspace.model() / "outputs" / "test.txt").read_text()
    assert output == reference.replace("\n", " <n> ").removesuffix(" too.") + "\n"

    shuffled = ["The council is closed.", "The bridge was long too."]
    for sentences in shuffled, shuffled[:1]:
        (workspace.model() / "outputs" / "test.txt").write_text(" <n> ".join(sentences) + "\n")
        workspace.run(*arguments, "summarize=true", stages="score")
        oracle = RougeScorer(["rouge1", "rouge2", "rougeL", "rougeLsum"], use_stemmer=True)
        expected = oracle.score(reference, "\n".join(sentences))
        assert workspace.results["rows"][0]["scores"] == pytest.approx(
            {name: 100 * score.fmeasure for name, score in expected.items()}
        )
