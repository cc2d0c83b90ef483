"""The named corpora, on real files."""

import pytest

from fairseq_ot.corpora import read_lines
from fairseq_ot.corpora.files.markup import read_released, unescape
from fairseq_ot.corpora.files.text import File
from fairseq_ot.corpora.sources.catalog import CORPORA
from fairseq_ot.corpora.sources.download import matches

pytestmark = pytest.mark.slow

IWSLT14 = {"corpus": "iwslt14", "tokenizer": "moses", "lowercase": True, "max_train": 20}


@pytest.fixture
def iwslt14(corpora, tmp_path):
    """The release's test files, and one of the two samples that could stand in for training."""
    (tmp_path / "data").mkdir()
    for name in ("raw", "train_sample"):
        (tmp_path / "data" / name).symlink_to(corpora.resolve() / "iwslt14_de_en" / name)
    return tmp_path / "data"


def test_iwslt14_test_set_matches_fairseqs(prepare, lines, corpora, iwslt14):
    folder = corpora / "iwslt14_de_en"
    corpus = prepare(iwslt14, **IWSLT14, references="tokenized", mend=False)
    for code, path in (("de", corpus.sources("test")), ("en", corpus.references("test"))):
        theirs = map(unescape, read_lines(folder / "tok" / f"test.{code}.gz"))
        same = [a == b for a, b in zip(lines(path), theirs, strict=True)]
        assert len(same) == 6750
        assert sum(same) >= 0.99 * len(same)


def test_mending_iwslt14_realigns_72_pairs(prepare, lines, iwslt14):
    def pairs(mend):
        corpus = prepare(iwslt14, corpus="iwslt14", max_train=20, mend=mend)
        return list(
            zip(lines(corpus.sources("test")), lines(corpus.references("test")), strict=True)
        )

    def length_gap(rows):
        return sum(abs(len(de) - len(en)) for de, en in rows) / len(rows)

    before, after = pairs(False), pairs(True)
    assert (before[:1793], before[1865:]) == (after[:1793], after[1864:])
    for side in (0, 1):
        assert " ".join(row[side] for row in before) == " ".join(row[side] for row in after)
    assert length_gap(after[1793:1864]) < length_gap(before[1793:1865]) / 3


def test_talk_metadata_is_dropped_but_titles_are_kept(corpora):
    path = corpora / "iwslt14_de_en" / "tags_sample" / "train.tags.de-en.en.gz"
    raw, kept = list(read_lines(path)), list(read_released(File(path)))
    assert len(kept) == 11
    assert f"<title>{kept[0].strip()}</title>" == raw[5].strip()
    assert kept[2:] == raw[7:]


def test_wmt_sgml_gives_the_published_plain_text(prepare, lines, corpora):
    folder = corpora / "wmt_en_de"
    corpus = prepare(folder, corpus="wmt14", source="en", target="de", max_train=20)
    assert corpus.manifest["inputs"]["test"][0]["name"].endswith(".sgm.gz")
    for code, path in (("en", corpus.sources("test")), ("de", corpus.references("test"))):
        plain = read_lines(folder / f"newstest2014.{code}.gz")
        assert lines(path) == [" ".join(line.split()) for line in plain]


def test_gigaword_spells_unknown_words_one_way(prepare, corpora):
    corpus = prepare(
        corpora, corpus="gigaword", source="en", vocab_size=500, references="tokenized"
    )
    assert corpus.sizes == {"train": 10_000, "valid": 1000, "test": 1951}
    for path in (
        corpus.folder / "train.tgt",
        corpus.references("valid"),
        corpus.references("test"),
    ):
        assert "UNK" in path.read_text() and "<unk>" not in path.read_text()
    assert corpus.decode("a <unk>") == "a UNK"


def test_multi30k_is_whole_and_has_the_pinned_checksums(prepare, corpora):
    corpus = prepare(corpora / "multi30k", corpus="multi30k")
    assert corpus.sizes == {"train": 29_000, "valid": 1014, "test": 1000}
    assert corpus.is_official and corpus.warnings == []
    for (part,) in CORPORA["multi30k"].splits.values():
        assert all(matches(corpora / "multi30k" / r.name, r.checksum) for r in part.mirrors[0])
    assert not prepare(corpora, corpus="multi30k", max_train=10).is_official


@pytest.mark.parametrize(
    ("name", "source", "target", "valid", "test"),
    [
        ("iwslt15", "en", "vi", 1553, 1268),
        ("wmt16", "de", "en", 3000, 2169),
        ("emnlp2017_news", None, "en", 400, 10_000),
    ],
)
def test_a_sample_is_read_and_called_a_sample(prepare, corpora, name, source, target, valid, test):
    corpus = prepare(corpora, corpus=name, source=source, target=target, references="tokenized")
    assert (corpus.sizes["valid"], corpus.sizes["test"]) == (valid, test)
    assert not corpus.is_official
    assert any("read 10,000 train examples" in warning for warning in corpus.warnings)
    assert "&apos;" not in (corpus.folder / "train.tgt").read_text()
