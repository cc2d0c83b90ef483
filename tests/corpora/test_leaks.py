import json
import random
from pathlib import Path

import pytest

from fairseq_ot.corpora import DataConfig, PreparedCorpus
from fairseq_ot.errors import UserError


@pytest.fixture
def write(tmp_path):
    def run(name, sources):
        rows = "".join(f"{source}\t{name}{number}\n" for number, source in enumerate(sources))
        (tmp_path / name).write_text("de\ten\n" + rows)
        return name

    return run


@pytest.fixture
def sources(lines):
    def run(corpus):
        files = corpus.folder / "train.src", corpus.sources("valid"), corpus.sources("test")
        return [lines(file) for file in files]

    return run


def test_numbers_hold_out_evenly_spaced_examples_and_lose_none(prepare, write, sources):
    corpus = prepare(train=write("all.tsv", range(200)), valid=5, test=10)
    train, valid, test = ([int(line) for line in side] for side in sources(corpus))
    assert test == list(range(5, 200, 20))
    assert valid == list(range(30, 200, 40))
    assert sorted(train + valid + test) == list(range(200))
    assert corpus.leaks == {"valid": 0, "test": 0}


@pytest.mark.parametrize("seed", range(8))
def test_no_source_is_in_two_splits_however_often_it_repeats(prepare, write, sources, seed):
    rng = random.Random(seed)
    forms = ("satz {} .", "Satz {}.", "SATZ  {} .")
    rows = [rng.choice(forms).format(n) for n in range(40) for _ in range(rng.randint(1, 4))]
    rows += ["danke"] * rng.choice((0, 200))
    valid, test = rng.randint(1, 18), rng.randint(1, 18)
    corpus = prepare(train=write("all.tsv", rows), valid=valid, test=test, max_ratio=3)
    groups = [{line.lower().replace(" ", "") for line in side} for side in sources(corpus)]
    assert [len(group) for group in groups[1:]] == [valid, test]
    assert len(set().union(*groups)) == sum(map(len, groups))
    assert sum(corpus.sizes.values()) + sum(corpus.manifest["dropped"].values()) == len(rows)


def test_the_test_set_does_not_depend_on_the_other_sizes(prepare, write, sources):
    name = write("all.tsv", range(100))
    first = sources(prepare(train=name, valid=3, test=10))
    assert sources(prepare(train=name, valid=30, test=10, max_train=5))[2] == first[2]


def test_validation_is_not_drawn_from_a_given_test_set(prepare, write, sources):
    corpus = prepare(train=write("all.tsv", "abcd"), valid=2, test=write("test.tsv", "bd"))
    assert sources(corpus) == [["b", "d"], ["a", "c"], ["b", "d"]]
    assert corpus.leaks == {"valid": 0, "test": 2}


def test_leaks_are_dropped_by_default_or_else_counted(prepare, write, sources):
    files = {
        "train": write("train.tsv", ["Ja.", "ja .", "nein", "doch", "nie"]),
        "valid": write("valid.tsv", ["nein", "oft"]),
        "test": write("test.tsv", ["JA.", "Ja.", "immer"]),
    }
    corpus = prepare(**files)
    assert corpus.leaks == {"valid": 1, "test": 2}
    assert corpus.leak_warnings["test"].startswith("2 of the 3 test sentences")
    assert (corpus.unseen("valid"), corpus.unseen("test")) == ([False, True], [False, False, True])
    corpus = prepare(**files, drop_leaks=None)
    assert all(corpus.unseen("valid") + corpus.unseen("test"))
    assert sources(corpus)[0] == ["doch", "nie"]
    assert (corpus.leak_warnings, corpus.manifest["dropped"]["leaking"]) == ({}, 3)


def pairs(folder, name, rows):
    (folder / name).write_text("de\ten\n" + "".join(f"{de}\t{en}\n" for de, en in rows))
    return name


def test_a_reference_under_another_source_leaks_unless_it_is_a_label(prepare, lines, tmp_path):
    labelled = [(f"gut {number}", "positive") for number in range(11)]
    files = {
        "train": pairs(tmp_path, "a.tsv", [("bin müde", "I am tired"), ("a", "b"), *labelled]),
        "valid": pairs(tmp_path, "b.tsv", [("prima", "positive")]),
        "test": pairs(tmp_path, "c.tsv", [("ich bin müde", "i am tired"), ("c", "d")]),
    }
    corpus = prepare(**files)
    assert (corpus.unseen("valid"), corpus.unseen("test")) == ([True], [False, True])
    corpus = prepare(**files, drop_leaks=None)
    assert lines(corpus.folder / "train.tgt") == ["b"] + ["positive"] * 11
    assert corpus.leaks == {"valid": 0, "test": 0}


@pytest.mark.parametrize("seed", range(6))
def test_dropping_and_unseen_agree_with_comparing_every_pair(prepare, lines, tmp_path, seed):
    rng = random.Random(seed)
    rows = [(f"s{rng.randrange(60)} x", f"t{rng.randrange(60)} y") for _ in range(70)]
    train, test = rows[:55], rows[55:]
    files = {
        "train": pairs(tmp_path, "a.tsv", train),
        "valid": pairs(tmp_path, "b.tsv", [("v", "w")]),
        "test": pairs(tmp_path, "c.tsv", test),
        "subwords": "sentencepiece",
        "vocab_size": 30,
    }

    def is_apart(row, others):
        return all(row[0] != other[0] and row[1] != other[1] for other in others)

    assert prepare(**files).unseen("test") == [is_apart(row, train) for row in test]
    corpus = prepare(**files, drop_leaks=None)
    kept = [corpus.decode(line) for line in lines(corpus.folder / "train.tgt")]
    assert kept == [row[1] for row in train if is_apart(row, test)]
    assert corpus.manifest["dropped"]["leaking"] == len(train) - len(kept)
    assert prepare(**files, drop_leaks=None, max_train=7).sizes["train"] == 7


def test_a_sentence_that_training_cut_short_was_seen(prepare, write):
    name = write("all.tsv", ["a b c d"])
    assert prepare(train=name, valid=name, test=name, cut_length=2).unseen("test") == [False]


def test_a_validation_set_that_is_the_test_set_is_refused(prepare, write):
    files = {"train": write("a.tsv", "xyz"), "test": write("b.tsv", "abcd"), "drop_leaks": None}
    for valid in ("abcd", "DCBA", "ab", "abcdefghij"):
        with pytest.raises(UserError, match=r"chosen on the test set.*drop_leaks: false"):
            prepare(**files, valid=write("c.tsv", valid))
    assert prepare(**files, valid=write("c.tsv", "aefg")).sizes["valid"] == 4


def test_a_further_test_set_never_changes_the_training(prepare, write, sources):
    files = {"train": write("a.tsv", "abc"), "valid": write("b.tsv", "v"), "drop_leaks": None}
    corpus = prepare(**files, test=write("c.tsv", "t"), more_tests={"x": write("d.tsv", "bz")})
    assert (sources(corpus)[0], corpus.unseen("x")) == (list("abc"), [False, True])


def test_a_named_corpus_stays_as_published(prepare, tmp_path):
    for stem, text in (("train", "a\nb\n"), ("val", "a\n"), ("test_2016_flickr", "a\n")):
        for code in ("de", "en"):
            (tmp_path / f"{stem}.{code}").write_text(text)
    assert prepare(corpus="multi30k", drop_leaks=None).leaks == {"valid": 1, "test": 1}
    assert prepare(corpus="multi30k", drop_leaks=True).sizes["train"] == 1


def test_a_record_of_a_release_that_kept_leaks_is_followed():
    released = {"train": "a", "valid": "b", "test": "c", "target": "en"}
    config = DataConfig(**released)
    assert config.following(released).record() == released
    assert config.following(config.record()).record() == released | {"drop_leaks": True}
    assert DataConfig(**released, drop_leaks=True).following(released).record() != released


def test_the_count_is_found_in_a_manifest_of_the_first_release(prepare, write):
    name = write("all.tsv", range(1200))
    folder = prepare(train=name, valid=name, test=name).folder
    manifest = json.loads((folder / "corpus.json").read_text())
    del manifest["leaks"], manifest["config"]["drop_leaks"]
    (folder / "corpus.json").write_text(json.dumps(manifest))
    assert PreparedCorpus.load(Path(folder)).leaks == {"test": 1200}


@pytest.mark.parametrize(
    ("valid", "test", "message"),
    [
        (1, 9, "data.test is 9, but the 5 examples of data.train have only 4"),
        (2, 2, "no training examples are left"),
        (0, 1, "data.valid is 0; make it 1 or more"),
        (1, -1, "data.test is -1; make it 1 or more"),
        (0.1, 1, "how many examples to hold out"),
        (True, 1, "how many examples to hold out"),
    ],
)
def test_numbers_that_cannot_work(prepare, write, valid, test, message):
    with pytest.raises(UserError, match=message):
        prepare(train=write("all.tsv", "abcdd"), valid=valid, test=test)
