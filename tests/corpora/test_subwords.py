import io

import pytest

from fairseq_ot.corpora.tokens.subwords import MBERT
from fairseq_ot.errors import UserError

SENTENCES = [
    "The U.S. doesn't sell 1,000.5 e-mails (or ½…) for #1.",
    'She said: "lower, lowest and newest" in Tiếng Việt.',
    "Unseen: 漢字 and ☃☃, ##hash.",
]
FILES = {"train": "train", "valid": "test", "test": "test"}


@pytest.fixture(autouse=True)
def files(tmp_path):
    for code in ("de", "en"):
        (tmp_path / f"train.{code}").write_text("\n".join(SENTENCES[:2] * 3))
        (tmp_path / f"test.{code}").write_text("\n".join(SENTENCES))


@pytest.mark.parametrize(
    "subwords", ["sentencepiece", "bpe", pytest.param("mbert", marks=pytest.mark.slow)]
)
def test_a_perfect_model_reproduces_the_references(prepare, lines, subwords, capfd):
    corpus = prepare(**FILES, subwords=subwords, vocab_size=70)
    encoded = lines(corpus.folder / "test.tgt")
    assert len(" ".join(encoded).split()) > len(" ".join(SENTENCES).split())
    assert (
        [corpus.decode(line) for line in encoded] == lines(corpus.references("test")) == SENTENCES
    )
    assert [corpus.encode(sentence, "target") for sentence in SENTENCES] == encoded
    assert corpus.decode("") == ""
    assert subwords == "mbert" or capfd.readouterr() == ("", "")


@pytest.mark.parametrize("subwords", ["sentencepiece", "bpe"])
def test_a_model_for_each_side_is_what_that_side_alone_gives(prepare, lines, tmp_path, subwords):
    (tmp_path / "train.de").write_text("Die Sonne sinkt, die Nonne singt.\n" * 6)
    options = {**FILES, "subwords": subwords, "vocab_size": 60}
    alone = [
        lines(prepare(**options, source=None, target=code).folder / "train.tgt")
        for code in ("de", "en")
    ]
    corpus = prepare(**options, shared_subwords=False)
    assert [lines(corpus.folder / f"train.{side}") for side in ("src", "tgt")] == alone
    assert corpus.encode(SENTENCES[0], "target") == alone[1][0]
    assert lines(prepare(**options).folder / "train.tgt") != alone[1]


@pytest.mark.slow
def test_mbert_cuts_are_those_of_the_published_tokenizer(prepare):
    from tokenizers import Tokenizer

    corpus = prepare(**FILES, subwords="mbert")
    for sentence in [SENTENCES[1], "The U.S. doesn't re-tokenize Donaudampfschiffe."]:
        published = Tokenizer.from_pretrained(MBERT).encode(sentence, add_special_tokens=False)
        ours = corpus.encode(sentence, "source").split()
        assert [p.removeprefix("##") for p in ours] == [
            p.removeprefix("##") for p in published.tokens
        ]


def test_bpe_merges_are_those_of_subword_nmt_on_both_sides(prepare):
    from subword_nmt.learn_bpe import learn_bpe

    expected = io.StringIO()
    learn_bpe(SENTENCES[:2] * 6, expected, 20)
    corpus = prepare(**FILES, subwords="bpe", vocab_size=20)
    assert (corpus.folder / "bpe.codes").read_text() == expected.getvalue()


@pytest.mark.parametrize(
    ("references", "expected"),
    [
        ("detokenized", 'she said: "lower, lowest and newest" in tiếng việt.'),
        ("tokenized", 'she said : " lower , lowest and newest " in tiếng việt .'),
    ],
)
def test_moses_and_casing_under_both_conventions(prepare, lines, references, expected):
    corpus = prepare(**FILES, tokenizer="moses", lowercase=True, references=references)
    assert lines(corpus.references("test"))[1] == expected
    assert corpus.decode(lines(corpus.folder / "test.tgt")[1]) == expected


@pytest.mark.parametrize("limit", [{"min_count": 2}, {"vocab_size": 2}])
def test_rare_words_and_fairseq_symbols_become_unk(prepare, lines, tmp_path, limit):
    (tmp_path / "train.de").write_text("a a a b b c\n")
    (tmp_path / "train.en").write_text("c c </s> </s> a\n")
    corpus = prepare(**FILES, **limit)
    assert lines(corpus.folder / "train.src") == ["a a a b b <unk>"]
    assert lines(corpus.folder / "train.tgt") == ["c c <unk> <unk> <unk>"]


def test_sentencepiece_survives_an_enormous_word(prepare, tmp_path):
    (tmp_path / "train.de").write_text("x" * 70_000 + "\nab cd\n")
    (tmp_path / "train.en").write_text("xx\nab cd\n")
    assert prepare(**FILES, subwords="sentencepiece").sizes["train"] >= 1


def test_too_few_pieces(prepare):
    with pytest.raises(UserError, match=r"^SentencePiece cannot learn 5 pieces .*characters \("):
        prepare(**FILES, subwords="sentencepiece", vocab_size=5)
