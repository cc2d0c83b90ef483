"""A user's own subword model, dictionary, and text that is cut already."""

import io

import pytest
import sentencepiece
from subword_nmt.apply_bpe import BPE

from fairseq_ot.corpora import DataConfig, prepare_corpus
from fairseq_ot.corpora.sources import synthetic
from fairseq_ot.errors import UserError

PAIRS = synthetic.generate()["valid"][:60]
SPLITS = {"train": "a.tsv", "valid": "a.tsv", "test": "a.tsv"}
CODES = "#version: 0.2\nt h\nth e</w>\ne r</w>\nd er</w>\ni n\n"


def write_pairs(path, pairs):
    path.write_text("".join(f"{de}\t{en}\n" for de, en in [("de", "en"), *pairs]), "utf-8")


def write_dictionary(path, tokens):
    path.write_text("".join(f"{token} 1\n" for token in tokens), "utf-8")


@pytest.fixture(autouse=True)
def pairs(tmp_path):
    write_pairs(tmp_path / "a.tsv", PAIRS)


@pytest.fixture
def unigram(tmp_path):
    """A model unlike ours, which also spells unknown characters as bytes."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(side for pair in PAIRS for side in pair),
        model_writer=model,
        vocab_size=350,
        hard_vocab_limit=False,
        byte_fallback=True,
        num_threads=1,
        minloglevel=2,
    )
    (tmp_path / "own.model").write_bytes(model.getvalue())
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


def test_own_sentencepiece_model(prepare, lines, tmp_path, unigram):
    corpus = prepare(**SPLITS, subwords="sentencepiece", subword_model="own.model")
    (tmp_path / "own.model").unlink()
    expected = [" ".join(unigram.encode(de, out_type=str)) for de, _ in PAIRS]
    assert lines(corpus.folder / "train.src") == expected
    tokens = corpus.encode("Er zahlt 5 € dafür", "target")
    assert "<0xE2>" in tokens and corpus.decode(tokens) == "Er zahlt 5 € dafür"


def test_an_own_model_for_each_side(prepare, lines, tmp_path, unigram):
    learnt = prepare(**SPLITS, subwords="sentencepiece", vocab_size=90).folder
    german = lines(learnt / "train.src")
    (learnt / "sentencepiece.model").rename(tmp_path / "de.model")
    corpus = prepare(**SPLITS, subwords="sentencepiece", subword_model=["de.model", "own.model"])
    assert lines(corpus.folder / "train.src") == german
    english = [" ".join(unigram.encode(en, out_type=str)) for _, en in PAIRS]
    assert lines(corpus.folder / "train.tgt") == english


@pytest.mark.parametrize("text", ["the d@@ og", "▁the ▁d og"])
def test_pieces_that_are_not_declared_are_refused(prepare, tmp_path, text):
    write_pairs(tmp_path / "a.tsv", [(text, text)])
    with pytest.raises(UserError, match=r"data\.segmented: true"):
        prepare(**SPLITS)


def test_a_word_that_binarizing_lost_matches_no_output(lines, tmp_path):
    for split in ("train", "valid", "test"):
        for kind in ("idx", "bin"):
            (tmp_path / f"{split}.{kind}").touch()
    write_dictionary(tmp_path / "dict.txt", ["a", "b"])
    config = DataConfig(target="en", binarized=".", subwords="none", drop_leaks=False)
    corpus = prepare_corpus(
        config, tmp_path / "out", tmp_path, read_binary=lambda *files: iter(["a b <unk>"])
    )
    assert lines(corpus.folder / "test.tgt") == ["a b <unk>"]
    assert lines(corpus.references("test")) == ["a b LOSTWORD"]


@pytest.mark.parametrize(
    "codes",
    [CODES, CODES.replace("\n", "\r\n"), CODES.partition("\n")[2].replace("\n", " 99\n")],
    ids=["subword-nmt", "crlf", "fastBPE"],
)
def test_own_bpe_codes(prepare, lines, tmp_path, codes):
    (tmp_path / "codes").write_bytes(codes.encode())
    corpus = prepare(**SPLITS, subwords="bpe", subword_model="codes")
    expected = [BPE(io.StringIO(CODES)).process_line(en) for _, en in PAIRS]
    assert lines(corpus.folder / "train.tgt") == expected


def test_a_dictionary_for_each_side_decides_the_known_words(prepare, lines, tmp_path):
    write_pairs(tmp_path / "a.tsv", [("ein Hund bellt", "a dog barks")])
    write_dictionary(tmp_path / "dict.de.txt", ["Hund", "ein", "Katze"])
    write_dictionary(tmp_path / "dict.en.txt", ["barks", "a", "dog"])
    corpus = prepare(**SPLITS, dictionary=["dict.de.txt", "dict.en.txt"])
    assert lines(corpus.folder / "dict.src.txt") == ["Hund 1", "ein 1", "Katze 1"]
    assert lines(corpus.folder / "train.src") == ["ein Hund <unk>"]
    assert corpus.encode("ein Katze", "source") == "ein Katze"
    assert "33% of the source tokens" in corpus.warnings[0]
    with pytest.raises(UserError, match=r"100% of the source tokens.*source's dictionary first"):
        prepare(**SPLITS, dictionary=["dict.en.txt", "dict.de.txt"])


def test_text_is_tokenized_as_the_dictionary_was(prepare, lines, tmp_path):
    write_pairs(tmp_path / "a.tsv", [("E-Mail", "it's e-mail")])
    write_dictionary(tmp_path / "dict.txt", ["it", "&apos;s", "e", "@-@", "mail", "E", "Mail"])
    corpus = prepare(**SPLITS, dictionary="dict.txt", tokenizer="moses")
    assert lines(corpus.folder / "train.tgt") == ["it &apos;s e @-@ mail"]
    assert corpus.decode("it &apos;s e @-@ mail") == "it's e-mail"


def test_segmented_text_is_kept_and_scored_as_words(prepare, lines, tmp_path):
    write_pairs(tmp_path / "a.tsv", [("d@@ er H@@ und .", "the d@@ og &apos;s .")])
    options = {"subwords": "bpe", "segmented": True, "tokenizer": "moses"}
    corpus = prepare(**SPLITS, **options)
    assert lines(corpus.folder / "train.src") == ["d@@ er H@@ und ."]
    assert lines(corpus.references("test")) == ["the dog's."]
    with pytest.raises(UserError, match=r"name its model in data\.subword_model"):
        corpus.encode("der Hund", "source")
    (tmp_path / "codes").write_text(CODES)
    assert prepare(**SPLITS, **options, subword_model="codes").encode("der", "source") == "der"


@pytest.mark.parametrize(
    ("settings", "content", "message"),
    [
        ({"subwords": "sentencepiece", "subword_model": "x"}, CODES, "not a SentencePiece model"),
        ({"subwords": "sentencepiece", "subword_model": "x"}, "", "not a SentencePiece model"),
        ({"subwords": "bpe", "subword_model": "x"}, "the 5\ndog 4\n", "does not hold BPE codes"),
        ({"subwords": "bpe", "subword_model": "x"}, "\n\0\1", "does not hold BPE codes"),
        ({"subword_model": "x"}, CODES, "make that sentencepiece or bpe"),
        ({"subwords": "bpe", "dictionary": "x"}, "a 1\n", "in data.subword_model"),
        ({"dictionary": "x"}, "th@@ 5\ne 4\n", "set data.subwords: bpe"),
        ({"dictionary": "x"}, "a 5\n▁the\t-3.2\n", "line 2: not a token, a space and a count"),
        ({"dictionary": "x"}, "a 5\n<unk> 4\n", "line 2: '<unk>' is listed already"),
        ({"dictionary": "x"}, "\n", "is empty"),
        ({"dictionary": "absent"}, "", "correct data.dictionary"),
        ({"binarized": "x"}, "", "takes the place of data.train"),
    ],
)
def test_a_refusal_names_the_cure(prepare, tmp_path, settings, content, message):
    (tmp_path / "x").write_text(content, "utf-8")
    with pytest.raises(UserError, match=message):
        prepare(**SPLITS, **settings)


def test_the_users_vocabulary_is_never_replaced(prepare, tmp_path):
    folder = prepare(**SPLITS, subwords="bpe").folder
    config = DataConfig(
        source="de", target="en", subwords="bpe", subword_model="out/bpe.codes", **SPLITS
    )
    with pytest.raises(UserError, match="holds the input files"):
        prepare_corpus(config, folder, tmp_path)
