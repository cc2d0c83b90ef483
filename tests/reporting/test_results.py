import json
import math
from pathlib import Path

import pytest

from fairseq_ot.errors import UserError
from fairseq_ot.reporting.examples import Example, load_examples, save_examples
from fairseq_ot.reporting.results import Results, Row
from fairseq_ot.reporting.verdict import verdict

COMMITTED = Path(__file__).parents[2] / "docs" / "results"

# Every field of format 1, as the first release wrote it. This must open for ever.
FORMAT_1 = """{
"format": 1, "title": "T", "baseline": "mle", "smoke": true, "notes": ["n"], "length_of": "source",
"rows": [{"method": "sd", "seed": 1, "split": "test", "scores": {"bleu": 30},
  "swept": {"ot-weight": 0.1}, "inverse_temperature": 1.5,
  "by_length": [{"shortest": 1, "longest": 9, "sentences": 4, "bleu": 31.5}]}],
"comparisons": [{"method": "sd", "split": "test", "p_values": {"bleu": 0.2}, "swept": {"a": "b"}}],
"trainings": [{"method": "sd", "seed": 1, "seconds": 2.5, "updates": 7, "swept": {"a": "b"},
  "curves": {"nll_loss": {"updates": [7], "values": [3.5]}}, "warnings": ["w"],
  "diagnostics": {"ot_grad_share": {"updates": [7], "values": [0.1]}},
  "exposure": {"distances": [0, 0.5], "sentences": [9, 3], "cosines": {"decoder": 0.1}}}],
"papers": [{"paper": "P", "table": "Table 1", "convention": "c", "method": "sd", "split": "test",
  "scores": {"bleu": 34.05}, "swept": {"a": "b"}, "comparable": false}],
"other_samples": [{"label": "GAN", "split": "test", "scores": {"bleu_5": 0.2}}],
"signatures": {"bleu": "s"}, "versions": {"torch": "2"}, "data_hashes": {"train": "ab"},
"settings": {"train": {"lr": [1, null]}}
}"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "results.json"


def assert_holds(new, old):
    """A later version may add keys."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_holds(new[key], value)
    elif isinstance(old, list):
        for pair in zip(new, old, strict=True):
            assert_holds(*pair)
    else:
        assert new == old


def test_format_1_opens_and_loses_nothing(path):
    path.write_text(FORMAT_1, encoding="utf-8-sig")
    Results.load(path).save(path)
    assert_holds(json.loads(path.read_bytes()), json.loads(FORMAT_1))


@pytest.mark.parametrize("stored", sorted(COMMITTED.glob("*.json")), ids=lambda path: path.stem)
def test_committed_results_open_whole_and_have_a_verdict(stored, path):
    results = Results.load(stored)
    results.save(path)
    assert_holds(json.loads(path.read_bytes()), json.loads(stored.read_bytes()))
    assert results.baseline in verdict(results)[0]


def test_only_rows_are_needed_and_unknown_keys_are_ignored(path):
    row = {"method": "mle", "seed": 1, "split": "test", "scores": {"bleu": 1}, "later": 0}
    path.write_text(json.dumps({"format": 1, "rows": [row], "later": []}))
    assert Results.load(path) == Results([Row("mle", 1, "test", {"bleu": 1.0})])


def test_a_diverged_run_is_still_valid_json(translation, path):
    translation.trainings[0].curves["nll_loss"].values[1:] = [math.inf, math.nan]
    translation.save(path)
    curve = json.loads(path.read_bytes())["trainings"][0]["curves"]["nll_loss"]
    assert curve["values"] == [6, None, None]
    assert math.isnan(Results.load(path).trainings[0].curves["nll_loss"].values[2])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 2, "rows": "new"}', "format 2.*upgrade"),
        ("[]", "no format number"),
        (FORMAT_1[:100], "cannot read"),
        (
            FORMAT_1.replace('"bleu": 30', '"bleu": "30"'),
            "/rows/0/scores/bleu: input should be a valid number",
        ),
        ('{"format": 1}', "/rows: field required"),
    ],
    ids=["newer", "foreign", "cut", "mistyped", "incomplete"],
)
def test_unreadable_files_are_refused(text, message, path):
    path.write_text(text)
    with pytest.raises(UserError, match=message):
        Results.load(path)


def test_examples_are_optional(path):
    assert load_examples(path) == []
    examples = [Example("sd", 1, "test", 3, "schön", "nice", "fine", "", "chrf", 9.5, 0.0)]
    save_examples(examples, path)
    assert load_examples(path) == examples
