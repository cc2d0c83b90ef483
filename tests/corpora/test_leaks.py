import json
import random
from pathlib import Path

import pytest

from fairseq_ot.corpora import PreparedCorpus
from fairseq_ot.errors import UserError


@pytest.fixture
def write(tmp_path):
    def run(name, sources):
        rows = "".join(f"{source}\tt{number}\n" for number, source in enumerate(sources))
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


def test_leaks_are_counted_or_dropped(prepare, write, sources):
    files = {
        "train": write("train.tsv", ["Ja.", "ja .", "nein", "doch", "nie"]),
        "valid": write("valid.tsv", ["nein", "oft"]),
        "test": write("test.tsv", ["JA.", "Ja.", "immer"]),
    }
    corpus = prepare(**files)
    assert corpus.leaks == {"valid": 1, "test": 2}
    assert corpus.leak_warnings["test"].startswith("2 of the 3 test sentences")
    corpus = prepare(**files, drop_leaks=True)
    assert sources(corpus)[0] == ["doch", "nie"]
    assert (corpus.leak_warnings, corpus.manifest["dropped"]["leaking"]) == ({}, 3)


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
