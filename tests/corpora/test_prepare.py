import json
import subprocess
import sys
import tracemalloc

import pytest
from omegaconf import OmegaConf

from fairseq_ot.corpora import DataConfig, Inputs, PreparedCorpus
from fairseq_ot.corpora.selection import evenly
from fairseq_ot.errors import UserError

FILES = {"train": "train.tsv", "valid": "test.tsv", "test": "test.tsv"}


@pytest.fixture
def write(tmp_path):
    def run(train, test=(("neu", "new"),)):
        for name, rows in (("train.tsv", train), ("test.tsv", test)):
            (tmp_path / name).write_text("de\ten\n" + "".join(f"{de}\t{en}\n" for de, en in rows))

    return run


def test_training_pairs_are_dropped_on_both_sides_and_counted(prepare, write, lines):
    write([("a", "A"), ("", "B"), ("c", ""), ("d d d d", "D D D"), ("e e e", "E"), ("f f", "F")])
    corpus = prepare(**FILES, max_length=3, max_ratio=2)
    assert lines(corpus.folder / "train.src") == ["a", "f f"]
    assert lines(corpus.folder / "train.tgt") == ["A", "F"]
    assert corpus.manifest["dropped"] == {"empty": 2, "too_long": 1, "ratio": 1}
    assert any("4 training examples were dropped" in warning for warning in corpus.warnings)


def test_the_default_limit_never_takes_most_of_the_training_set(prepare, write):
    write([("a " * 300, "A"), ("b " * 300, "B"), ("c", "C")])
    with pytest.raises(UserError, match=r"2 training examples have over 250 .*data.cut_length"):
        prepare(**FILES)
    assert prepare(**FILES, cut_length=200).sizes["train"] == 3
    assert prepare(**FILES, max_length=200).sizes["train"] == 1


@pytest.mark.parametrize("subwords", ["none", "bpe", "sentencepiece"])
def test_the_words_of_the_training_targets(prepare, write, subwords):
    write([("Mama", "mama 1000"), ("Bonbon", "bonbon, mama")], test=[("x", "papa")])
    corpus = prepare(**FILES, subwords=subwords, vocab_size=16)
    assert corpus.target_words() == {"mama", "1000", "bonbon,"}


@pytest.mark.parametrize(("cut_scored", "source"), [(None, "d c"), (False, "d c b a")])
def test_sources_are_cut_alike_and_references_never(cut_scored, source, prepare, write, lines):
    write([("a b c d", "A"), ("e", "B C D E F")], test=[("d c b a", "F E D C")])
    corpus = prepare(
        **FILES, cut_length=2, max_length=3, cut_scored=cut_scored, more_tests={"more": "test.tsv"}
    )
    assert lines(corpus.folder / "train.src") == ["a b", "e"]
    assert lines(corpus.folder / "train.tgt") == ["A", "B C"]
    for split in ("valid", "test", "more"):
        assert lines(corpus.folder / f"{split}.src") == [source]
        assert lines(corpus.references(split)) == ["F E D C"]


def test_a_corpus_from_when_only_training_was_cut_goes_on_so(prepare, write):
    write([("a b c d", "A")])
    corpus = prepare(**FILES, cut_length=2)
    assert corpus.codec.source_cut == 2 and corpus.config.record()["cut_scored"]
    del corpus.manifest["config"]["cut_scored"]
    older = PreparedCorpus(corpus.folder, corpus.manifest)
    assert older.codec.source_cut is None and "cut_scored" not in older.config.record()
    today = DataConfig(source="de", target="en", cut_length=2)
    assert today.cuts_scored and not today.following(older.config.record()).cuts_scored


def test_test_lines_are_never_dropped(prepare, write, lines):
    long = " ".join(["a"] * 1500)
    write([("a", "a")], test=[("", "a"), ("a", ""), (long, long)])
    corpus = prepare(**FILES, max_length=3, max_ratio=1)
    assert lines(corpus.references("test")) == ["a", "", long]
    assert [len(line.split()) for line in lines(corpus.folder / "test.src")] == [0, 1, 1022]
    assert any("first 1,022 tokens of 1 test" in warning for warning in corpus.warnings)


def test_overlap_with_training_is_counted_once_per_test_line(prepare, write):
    write([("Ja", "Yes"), ("ja", "yes"), ("x", "y")], test=[("ja", "yeah"), ("nein", "no")])
    assert prepare(**FILES).warnings == ["1 of the 2 test sentences also occur in the training set"]
    write([("x", "y")])
    assert prepare(**FILES).warnings == []


@pytest.mark.parametrize("count", [1, 7, 23, 100])
def test_a_cap_keeps_exactly_that_many_evenly_spaced(count):
    for limit in range(1, count + 2):
        kept = list(evenly(range(count), count, limit))
        assert len(kept) == min(limit, count)
        gaps = {b - a for a, b in zip(kept, [*kept[1:], count], strict=True)}
        assert max(gaps) - min(gaps) <= 1


@pytest.mark.slow
def test_memory_does_not_grow_with_the_training_set(prepare, write):
    def peak(pairs):
        write([(f"wort{n % 50} " * 9, f"word{n % 50} " * 9) for n in range(pairs)])
        tracemalloc.start()
        try:
            assert prepare(**FILES).sizes["train"] == pairs
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # Files are read in blocks of 64 KiB. Holding these pairs would take over 1 MB.
    peak(100)  # loads the language identifier
    assert peak(8000) < peak(2000) + 300_000


def test_a_corpus_loads_back_and_refuses_a_newer_format(prepare, write):
    write([("a", "b")])
    corpus = prepare(**FILES, lowercase=True)
    loaded = PreparedCorpus.load(corpus.folder)
    assert loaded.config == corpus.config
    assert (loaded.encode("A  B", "source"), loaded.encode("A B", "target")) == (
        "a <unk>",
        "<unk> b",
    )
    (corpus.folder / "corpus.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(UserError, match="newer fairseq-ot"):
        PreparedCorpus.load(corpus.folder)


def test_a_failure_keeps_the_earlier_corpus(prepare, write, lines, tmp_path):
    write([("a a", "b")])
    corpus = prepare(**FILES)
    with pytest.raises(UserError, match=r"no train examples .*1 too_long"):
        prepare(**FILES, max_length=1)
    assert lines(corpus.folder / "train.src") == ["a a"]
    assert not list(tmp_path.glob(".partial*"))


def test_other_files_are_never_replaced(prepare, write, tmp_path):
    write([("a", "b")])
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "thesis.tex").write_text("mine")
    with pytest.raises(UserError, match="holds other files"):
        prepare(**FILES)
    assert (tmp_path / "out" / "thesis.tex").read_text() == "mine"


def test_the_fingerprint_follows_content_only(write, tmp_path):
    config = DataConfig(source="de", target="en", **FILES)
    prints = []
    for word in ("a", "a", "b"):
        write([(word, "x")])
        prints.append(Inputs(config, tmp_path).digest())
    assert prints[0] == prints[1] != prints[2]


def test_the_config_is_an_omegaconf_schema():
    given = {"source": "de", "target": "en", "train": ["a", "b"], "valid": "v", "test": "t"}
    merged = OmegaConf.merge(OmegaConf.structured(DataConfig), given, {"columns": [2, 1]})
    assert OmegaConf.to_object(merged) == DataConfig(**given, columns=["2", "1"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"corpus": "iwslt41"}, "did you mean iwslt1"),
        ({"corpus": "iwslt15"}, "iwslt15 is in en and vi"),
        ({"corpus": "emnlp2017_news"}, "data.target alone"),
        ({"corpus": "wmt14", "train": "a"}, "data.train is for your own files"),
        ({"train": "a", "test": "b"}, "data.valid is not set"),
        ({**FILES, "dictionary": ["a", "b", "c"]}, "names 3 files"),
        ({**FILES, "train": {"de": "a"}}, "give a path"),
        ({**FILES, "target": None}, "data.target is not set"),
        ({**FILES, "subwords": "sentencepeice"}, "did you mean sentencepiece"),
        ({**FILES, "max_train": 0}, "1 or more"),
        ({**FILES, "min_count": 5}, "whole words"),
        ({**FILES, "columns": ["a"]}, "names 1 columns"),
    ],
)
def test_settings_that_cannot_work(settings, message):
    with pytest.raises(UserError, match=message):
        DataConfig(**{"source": "de", "target": "en", **settings}).check()


@pytest.mark.parametrize("code", ["en", "eng", "en-GB", "eng_Latn"])
def test_moses_knows_a_language_by_any_code(prepare, lines, tmp_path, code):
    (tmp_path / "a.txt").write_text("It's late.\n")
    files = dict.fromkeys(("train", "valid", "test"), "a.txt")
    corpus = prepare(**files, source=None, target=code, tokenizer="moses")
    assert lines(corpus.folder / "train.tgt") == ["It 's late ."]
    assert corpus.decode("It 's late .") == "It's late."


@pytest.mark.slow
def test_importing_loads_no_heavy_library():
    code = "import sys, fairseq_ot.corpora; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "fairseq_ot.corpora.prepare" in loaded.split()
    heavy = {"torch", "fairseq", "numpy", "sacremoses", "sentencepiece", "gdown", "tokenizers"}
    assert not heavy & set(loaded.split())


def test_text_from_moses_is_not_given_to_moses_again(prepare, write, lines):
    write([("es ist gut .", "it &apos;s good .")], [("es ist neu .", "it &apos;s new .")])
    with pytest.raises(UserError, match=r"set data\.tokenizer: none"):
        prepare(**FILES, tokenizer="moses")
    assert lines(prepare(**FILES).folder / "train.tgt") == ["it &apos;s good ."]


SUMMARY = "It isn't open.\r\n\n  Cars wait, as before.\nMr. Li left."
SUMMARIES = dict.fromkeys(FILES, "a.csv") | {"source": "en", "columns": [1, 2]}


@pytest.mark.parametrize("tokenizer", ["none", "moses"])
@pytest.mark.parametrize("subwords", ["none", "bpe", "sentencepiece", "mbert"])
def test_the_lines_of_a_summary_are_marked_by_one_token(
    subwords, tokenizer, prepare, tmp_path, lines
):
    (tmp_path / "a.csv").write_text(f'"A long\narticle.","{SUMMARY}"\n', newline="")
    settings = {"subwords": subwords, "tokenizer": tokenizer, "vocab_size": 40}
    corpus = prepare(**SUMMARIES, **settings, sentence_marks=True)
    marked = "It isn't open. <n> Cars wait, as before. <n> Mr. Li left."
    [target] = lines(corpus.folder / "train.tgt")
    assert [corpus.decode(target)] == lines(corpus.references("test")) == [marked]
    assert [token.lstrip("▁") for token in target.split()].count("<n>") == 2
    assert lines(corpus.sources("test")) == ["A long article."]


@pytest.mark.parametrize("mark", ["<n>", "<@@ n@@ >"])
def test_a_given_dictionary_decides_how_the_mark_is_written(mark, prepare, tmp_path, lines):
    (tmp_path / "a.csv").write_text('ab,"ab\nab"\n')
    (tmp_path / "codes").write_text("#version: 0.2\na b</w>\n")
    (tmp_path / "dict").write_text("".join(f"{token} 1\n" for token in f"ab {mark}".split()))
    given = {"subwords": "bpe", "subword_model": "codes", "dictionary": "dict"}
    corpus = prepare(**SUMMARIES, **given, sentence_marks=True)
    assert lines(corpus.folder / "train.tgt") == [f"ab {mark} ab"]


def test_a_dictionary_that_cannot_mark_sentences_does_without(prepare, tmp_path, lines):
    (tmp_path / "a.csv").write_text(f'Cars,"{SUMMARY}"\n', newline="")
    (tmp_path / "dict").write_text("".join(f"{word} 1\n" for word in SUMMARY.split()))
    with pytest.raises(UserError, match="cannot write <n>"):
        prepare(**SUMMARIES, dictionary="dict", sentence_marks=True)
    corpus = prepare(**SUMMARIES, dictionary="dict")
    assert lines(corpus.folder / "train.tgt") == [" ".join(SUMMARY.split())]


def test_what_is_cut_to_a_length_is_not_dropped_for_it(prepare, write, lines):
    write([("a " * 500, "A"), ("b", "B"), ("c", "C")])
    assert len(lines(prepare(**FILES, cut_length=400).folder / "train.src")[0].split()) == 400
    assert prepare(**FILES, cut_length=400, max_length=300).sizes["train"] == 2
