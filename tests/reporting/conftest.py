"""Made-up results with the shape of real runs."""

import pytest

from fairseq_ot.evaluation.breakdown import LengthBin
from fairseq_ot.reporting.results import (
    Comparison,
    Curve,
    Method,
    OtherSamples,
    PaperScores,
    Results,
    Row,
    Training,
)

AWKWARD = r"_a|<b>&amp;$x^$ *%#{~}\input [l](u) `ö猫"


@pytest.fixture
def translation():
    bleu = {"mle": (30.0, 32.0), "tfot": (31.0, 33.0), "sfot-c": (33.0, 34.0), "raml": (28.0, 29.0)}
    p_values = {"tfot": 0.03, "sfot-c": 0.0005, "raml": 0.002}
    runs = [(name, seed, each[seed - 1]) for name, each in bleu.items() for seed in (1, 2)]
    return Results(
        title="Made-up De→En",
        baseline="mle",
        rows=[
            Row(
                name,
                seed,
                "test",
                {"bleu": score, "chrf": score + 20},
                by_length=[LengthBin(1, 10, 40, score + 2), LengthBin(11, 35, 60, score - 3)],
            )
            for name, seed, score in runs
        ],
        comparisons=[Comparison(n, "test", {"bleu": p, "chrf": 0.05}) for n, p in p_values.items()],
        trainings=[
            Training(
                name,
                seed,
                seconds=600.0 if name == "mle" else 900.0,
                updates=300,
                curves={"nll_loss": Curve([100, 200, 300], [6.0, 4.0, 100 / score])},
            )
            for name, seed, score in runs
        ],
        papers=[
            PaperScores("A paper", "Table 1", "tokenized BLEU", name, "test", {"bleu": score})
            for name, score in [("mle", 26.1), ("sfot-c", 27.4), ("spg", 26.7)]
        ],
        notes=["The paper gives no dropout; we chose 0.1."],
        signatures={"bleu": "nrefs:1|case:mixed|tok:13a"},
        versions={"torch": "2.13.0"},
        data_hashes={"train.de": "0123abcd" * 8},
        settings={"train": {"lr": 0.003, "seeds": [1, 2]}},
    )


@pytest.fixture
def awkward(translation):
    for record in [*translation.rows, *translation.trainings, *translation.comparisons]:
        record.method = record.method.replace("tfot", AWKWARD)
    for row in translation.rows:
        row.split = "../" + AWKWARD if row.method == "raml" else row.split
    translation.title = translation.papers[0].convention = AWKWARD
    translation.methods = {"mle": Method(AWKWARD)}
    translation.notes = [AWKWARD, "1. two\nlines"]
    translation.versions = translation.settings = {"[a": "b", AWKWARD: AWKWARD}
    return translation


@pytest.fixture
def sweep():
    bleu = {1.0: 29.0, 0.001: 30.2, 0.1: 31.5}
    return Results(
        baseline="mle",
        rows=[Row("mle", 1, "valid", {"bleu": 30.0})]
        + [Row("sd", 1, "valid", {"bleu": v}, {"ot-weight": w}) for w, v in bleu.items()],
        comparisons=[Comparison("sd", "valid", {"bleu": 0.02}, {"ot-weight": 0.1})],
        papers=[
            PaperScores(
                "A paper", "Table 5", "sacreBLEU", "sd", "valid", {"bleu": v}, {"ot-weight": w}
            )
            for w, v in [(0.1, 35.59), (1, 34.92)]
        ],
    )


@pytest.fixture
def language_model():
    def scores(bleu, self_bleu, f1):
        kinds = {"bleu": bleu, "self_bleu": self_bleu, "bleu_f1": f1}
        return {f"{kind}_{n}": value for kind, value in kinds.items() for n in (4, 5)}

    # The best α is 1.5 on valid, but 2 on test.
    f1 = {"valid": {2.0: 0.35, 1.0: 0.3, 1.5: 0.4}, "test": {2.0: 0.45, 1.0: 0.31, 1.5: 0.41}}
    return Results(
        baseline="mle",
        rows=[
            Row("mle", 1, split, scores(alpha / 4, alpha / 5, value), inverse_temperature=alpha)
            for split, points in f1.items()
            for alpha, value in points.items()
        ],
        other_samples=[OtherSamples("SomeGAN", "test", scores(0.2, 0.6, 0.267))],
    )
