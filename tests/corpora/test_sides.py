"""A side that is clearly not what the recipe says is refused. Anything less is let through."""

import json

import pytest

from fairseq_ot.corpora import read_whole
from fairseq_ot.corpora.files.columns import Columns
from fairseq_ot.corpora.files.formats import read_examples
from fairseq_ot.corpora.sources.synthetic import Synthetic
from fairseq_ot.errors import UserError

PAIRS = list(Synthetic("valid", ("de", "en")))[:40]
SWAPPED = [pair[::-1] for pair in PAIRS]
HELD = {"valid": 2, "test": 2}


@pytest.fixture
def table(tmp_path):
    def run(rows, name="a.tsv"):
        lines = (json.dumps(row) if isinstance(row, dict) else "\t".join(row) for row in rows)
        (tmp_path / name).write_text("\n".join(lines), encoding="utf-8")
        return name

    return run


def test_the_wrong_order_is_refused_and_the_right_one_is_shown(prepare, table):
    wrong = "the source is in English, as in .* but data.source is de; give the source first"
    sides = [table([[pair[side]] for pair in SWAPPED], f"side{side}") for side in (0, 1)]
    for train in table(SWAPPED), sides, [[table(PAIRS * 9, "big.tsv")], ["a.tsv"]]:
        with pytest.raises(UserError, match=wrong):
            prepare(train=train, **HELD)
    with pytest.raises(UserError, match=wrong):
        prepare(train="big.tsv", valid=2, test="a.tsv")
    shown = prepare(train="a.tsv", columns=[2, 1], **HELD).first_example()
    assert shown == [f"First source (de): {PAIRS[0][0]!r}", f"First target (en): {PAIRS[0][1]!r}"]


def test_pieces_are_joined_for_the_check(prepare, table):
    cut = [[" ".join(side.replace(" ", "▁")) for side in pair] for pair in SWAPPED]
    with pytest.raises(UserError, match="the source is in English"):
        prepare(train=table(cut), segmented=True, subwords="sentencepiece", **HELD)


def test_one_language_on_both_sides_is_refused(prepare, table):
    with pytest.raises(UserError, match=r"the target is in German, .* data\.target is en; correct"):
        prepare(train=table([(de, de) for de, _ in PAIRS]), **HELD)


@pytest.mark.parametrize(
    ("rows", "settings"),
    [
        (SWAPPED, {"check_languages": False}),
        (SWAPPED[:9], {}),
        (SWAPPED[:20] + PAIRS[20:], {}),
        (SWAPPED, {"source": "src", "target": "tgt"}),
        ([(de, de) for de, _ in PAIRS], {"source": "gsw", "target": "de"}),
        ([(de, de) for de, _ in PAIRS], {"source": "lb", "target": "de"}),
        ([(en, en) for _, en in PAIRS], {"source": "hi-Latn"}),
    ],
)
def test_what_is_not_clear_is_let_through(rows, settings, prepare, table):
    assert prepare(train=table(rows), **HELD, **settings).sizes["test"] == 2


def test_a_third_language_is_refused_in_real_text(prepare, table, corpora):
    rows = [line.split(" ||| ") for line in read_whole(corpora / "alignments/enfr.src-tgt.gz")]
    assert prepare(train=table(rows), source="en", target="fr", **HELD).sizes["test"] == 2
    with pytest.raises(UserError, match="the target is in French"):
        prepare(train="a.tsv", source="en", target="de", **HELD)
    for source, target in ("mt", "pe"), ("nl", "sql"), ("in", "out"):  # These are no languages.
        assert prepare(train="a.tsv", source=source, target=target, **HELD).sizes["test"] == 2


def test_the_wrong_order_is_refused_though_one_language_is_unknown(prepare, table):
    unknown = "Psyk widźi kóčku na zahrodźe.", "Kuchar wari dźensa poliwku.", "Ja du nětko domoj."
    rows = [(unknown[n % 3], en) for n, (_, en) in enumerate(PAIRS)]
    with pytest.raises(UserError, match=r"the target is in English, .* give the source first"):
        prepare(train=table(rows), source="en", target="hsb", **HELD)


@pytest.mark.parametrize(
    ("record", "settings", "message"),
    [
        ({"id": "{n}", "text_ind": "{de}", "en": "{en}"}, {"source": "id"}, "source holds ids"),
        ({"no": "{n}", "norsk": "{de}", "de": "{de}"}, {"target": "no"}, "target holds ids"),
        ({"id": "a-{n}", "text": "{de}"}, {"source": None, "target": "id"}, "target holds ids"),
        ({"source": "wiki", "text": "{de}", "target": "{en}"}, {}, "source holds ids or labels"),
        ({"source": "de", "target": "en", "a": "{de}", "b": "{en}"}, {}, "(holds ids|every row)"),
        ({"src": "{de}", "tgt": "{en}", "source": "A page"}, {}, "'src', 'source' all fit"),
        ({"src": "{de}", "tgt": "{en}", "target": "A page"}, {}, "'tgt', 'target' all fit"),
    ],
)
def test_a_column_that_only_has_the_name_of_a_side_is_refused(
    record, settings, message, prepare, table
):
    rows = [
        {key: value.format(n=n, de=de, en=en) for key, value in record.items()}
        for n, (de, en) in enumerate(PAIRS[:9])
    ]
    for train in table(rows, "a.jsonl"), table([list(record), *(r.values() for r in rows)]):
        with pytest.raises(UserError, match=f"{message}.* data.columns"):
            prepare(train=train, **HELD, **settings)


def test_words_to_spell_out_are_no_labels(prepare, table):
    words = sorted({word for _, en in PAIRS for word in en.split() if word.isalpha()})
    rows = [(word, " ".join(word * 3)) for word in words]
    assert prepare(train=table(rows), source="word", target="sounds", **HELD).sizes["test"] == 2


def test_indonesian_and_named_columns_of_numbers_are_read(prepare, table, lines):
    rows = [{"id": f"Ada {n} buku.", "en": f"There are {n} books.", "n": n} for n in range(9)]
    corpus = prepare(train=table(rows, "a.jsonl"), source="id", **HELD)
    assert lines(corpus.folder / "train.src")[0] == "Ada 0 buku."
    corpus = prepare(train="a.jsonl", source="id", columns=["id", "n"], **HELD)
    assert lines(corpus.folder / "train.tgt")[0] == "0"


@pytest.mark.parametrize(
    ("declared", "encoding", "text"),
    [
        ("Shift_JIS", "shift_jis", "本があります。"),
        ("EUC-JP", "euc_jp", "本があります。"),
        ("ISO-2022-JP", "iso2022_jp", "本があります。"),
        ("GB2312", "gbk", "這裡有書。"),
        ("Big5", "big5", "這裡有書。"),
        ("EUC-KR", "euc_kr", "책이 있습니다."),
        ("IBM437", "cp437", "Bücher"),
        ("UTF-16", "utf-16", "本があります。"),
    ],
)
def test_tmx_is_read_in_the_encoding_that_it_declares(declared, encoding, text, tmp_path):
    unit = f'<tu><tuv lang="de"><seg>{text}</seg></tuv><tuv lang="en"><seg>Books</seg></tuv></tu>'
    content = f"<?xml version='1.0' encoding='{declared}'?><tmx><body>{unit * 1000}</body></tmx>"
    (tmp_path / "a.tmx").write_bytes(content.encode(encoding))
    rows = read_examples([tmp_path / "a.tmx"], Columns(("de", "en"), check_languages=False), print)
    assert list(rows) == [(text, "Books")] * 1000


def test_tmx_that_is_not_the_ascii_it_declares_is_not_garbled(tmp_path):
    unit = '<tu><tuv lang="de"><seg>Bücher</seg></tuv><tuv lang="en"><seg>Books</seg></tuv></tu>'
    content = f"<?xml version='1.0' encoding='US-ASCII'?><tmx><body>{unit}</body></tmx>"
    (tmp_path / "a.tmx").write_text(content, encoding="utf-8")
    with pytest.raises(UserError, match="declare it as UTF-8"):
        list(read_examples([tmp_path / "a.tmx"], Columns(("de", "en")), print))
