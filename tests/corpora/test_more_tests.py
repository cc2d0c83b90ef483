"""Further test sets in a prepared corpus. tests/experiments/test_prepare.py has them in a run."""

import dataclasses
import json

import pytest

from fairseq_ot.corpora import Inputs, PreparedCorpus, add_test
from fairseq_ot.errors import UserError

SPLITS = {"train": "a.tsv", "valid": "a.tsv", "test": "a.tsv"}


@pytest.fixture(autouse=True)
def files(tmp_path):
    (tmp_path / "a.tsv").write_text("de\ten\n" + "Der Hund, ja\tThe dog, yes\nKatze\tcat\n" * 3)
    (tmp_path / "b.de").write_text("der hund , JA\nDie Maus\n")
    (tmp_path / "b.en").write_text("The dog, indeed\nThe mouse\n")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("subwords", ["none", "bpe", "sentencepiece"])
def test_a_set_is_written_as_the_test_set_would_be(prepare, subwords):
    options = {"subwords": subwords, "tokenizer": "moses"}
    as_test = contents(prepare(**SPLITS | {"test": "b"}, **options).folder)
    without = contents(prepare(**SPLITS, **options).folder)
    corpus = prepare(**SPLITS, **options, more_tests={"news": "b", "gone": None})
    written = contents(corpus.folder)
    for ending in ("src", "tgt", "source.txt", "reference.txt"):
        assert written[f"news.{ending}"] == as_test[f"test.{ending}"]
    assert without.items() <= written.items()
    assert corpus.sizes == {"train": 6, "valid": 6, "test": 6, "news": 2}
    assert corpus.leak_warnings["news"].startswith("1 of the 2 news sentences")
    assert "news" not in PreparedCorpus.load(corpus.folder, []).sizes


def test_a_set_has_its_own_columns(prepare, lines, tmp_path):
    (tmp_path / "b.jsonl").write_text(json.dumps({"x": "cat", "y": "Katze"}))
    corpus = prepare(**SPLITS, more_tests={"news": {"files": "b.jsonl", "columns": ["y", "x"]}})
    assert (lines(corpus.sources("news")), lines(corpus.references("news"))) == (["Katze"], ["cat"])


def test_unusable_files_leave_the_earlier_set(prepare, tmp_path):
    corpus = prepare(**SPLITS, more_tests={"news": "b"})
    before = contents(corpus.folder)
    (tmp_path / "b.en").write_text("one line\n")
    config = dataclasses.replace(corpus.config, more_tests={"news": "b"})
    with pytest.raises(UserError, match=r"b\.de has 2 lines"):
        add_test(corpus, Inputs(config, tmp_path), "news")
    assert contents(corpus.folder) == before


@pytest.mark.parametrize("text", ["Er sieht die Lampe, ja.", "Er sieht die Lampe , ja ."])
def test_a_set_for_a_tokenized_corpus_is_tokenized_alike(prepare, lines, tmp_path, text):
    (tmp_path / "c.tsv").write_text(f"de\ten\n{text}\t{text}\n")
    options = {"max_train": 20, "max_valid": 1, "max_test": 1, "references": "tokenized"}
    corpus = prepare(corpus="synthetic", more_tests={"news": "c.tsv"}, **options)
    assert lines(corpus.references("news")) == ["Er sieht die Lampe , ja ."]


@pytest.mark.parametrize(
    ("sets", "message"),
    [
        ({"test": "b"}, "is taken"),
        ({"valid2": "b"}, "is taken"),
        ({"news": "b", "News": "b"}, "is taken"),
        ({"../news": "b"}, "letters, digits"),
        ({"news": 500}, "give a path"),
        ({"news": "absent"}, "correct data.more_tests.news"),
        ({"news": {"file": "b"}}, "`files` and `columns`"),
    ],
)
def test_bad_sets_are_refused(prepare, sets, message):
    with pytest.raises(UserError, match=message):
        prepare(**SPLITS, more_tests=sets)
