"""Text in an odd form gets the score of its words, or a refusal. Plain text is left alone."""

import unicodedata
from importlib.metadata import version

import pytest
from sacrebleu.metrics import BLEU, CHRF

from fairseq_ot.corpora import read_whole
from fairseq_ot.errors import UserError
from fairseq_ot.evaluation.diversity import check_samples, measure_diversity
from fairseq_ot.evaluation.forms import record_kind
from fairseq_ot.evaluation.options import ScoreOptions
from fairseq_ot.evaluation.pieces import piece_mark
from fairseq_ot.evaluation.scripts import script_of
from fairseq_ot.evaluation.systems import check_references, score_systems

OUTPUT = ["The lighthouse keeper doesn't sleep at night.", "", "Storms come from the west."]
REFERENCE = ["The lighthouse keeper never sleeps at night.", "Oh.", "Storms come from the north."]
CHINESE = "小猫今天在花园里晒太阳。"
CUT_CHINESE = "小猫 今天 在 花园 里 晒 太阳 。"
JAPANESE = "猫は今日も庭で日向ぼっこをしています。"
THAI = "วันนี้แมวนอนอาบแดดอยู่ในสวน"

# How each tool writes a word that it has cut into these pieces.
JOINABLE = {
    "@@": lambda pieces: "@@ ".join(pieces),
    "▁": lambda pieces: "▁" + " ".join(pieces),
}
OTHERS = {
    "##": lambda pieces: " ##".join(pieces),
    "@@…": lambda pieces: " @@".join(pieces),
    "￭": lambda pieces: "￭ ".join(pieces),
    "</w>": lambda pieces: " ".join(pieces) + "</w>",
    "_EOW": lambda pieces: " ".join(pieces) + "_EOW",
    "Ġ": lambda pieces: "Ġ" + " ".join(pieces),
    "_": lambda pieces: " ".join(pieces) + "_",
    "|": lambda pieces: " ".join("".join(pieces)) + " |",
    "<0x…>": lambda pieces: "▁" + " <0xC3> <0xA4> ".join(pieces),
}
SIDES = [["hyp"], ["ref"], ["hyp", "ref"]]


def score(output, reference, **options):
    scored = score_systems({"hyp": output}, {"ref": reference}, ScoreOptions(**options))
    return scored.systems["hyp"].scores, scored.signatures


def cut(write, sides):
    def word(text):
        return write([text[start : start + 4] for start in range(0, len(text), 4)])

    return [
        [" ".join(map(word, line.split())) for line in lines] if side in sides else lines
        for side, lines in (("hyp", OUTPUT), ("ref", REFERENCE))
    ]


@pytest.mark.parametrize("sides", SIDES)
@pytest.mark.parametrize("mark", JOINABLE)
def test_fairseqs_pieces_get_the_score_of_their_text(mark, sides):
    scores, signatures = score(*cut(JOINABLE[mark], sides))
    for name, metric in ("bleu", BLEU()), ("chrf", CHRF()):
        assert scores[name] == pytest.approx(metric.corpus_score(OUTPUT, [REFERENCE]).score)
        assert signatures[name] == f"{metric.get_signature()}|pieces:joined"


@pytest.mark.parametrize("sides", SIDES)
@pytest.mark.parametrize("mark", OTHERS)
def test_other_pieces_are_refused(mark, sides):
    with pytest.raises(UserError) as caught:
        score(*cut(OTHERS[mark], sides))
    assert str(caught.value).startswith(f"{sides[0]} has subword marks ({mark})")


@pytest.mark.parametrize(
    "lines",
    [["ä½ł å¥½ ï¼Į ä¸ĸçķĮ"], ["▁a ▁light house", "a plain line"]],
    ids=["bytes of Chinese", "half joined"],
)
def test_pieces_without_a_mark_on_every_word_are_refused(lines):
    with pytest.raises(UserError, match="subword marks"):
        score(lines, lines)


def test_plain_text_with_such_signs_is_not_pieces():
    lines = ["up #.## percent in ####", "the ##th day", "write to a@b.org", "Ġanni u Ġużè"]
    assert piece_mark([*lines, "@@ -1 +1 @@", "a | b", "_very_ good", "é »"]) is None


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "gigaword/task1_ref0.txt.gz",
        "wmt_en_de/wmt17_systems/ref.de.gz",
        "iwslt15_en_vi/tst2013.vi.gz",
    ],
)
def test_real_references_are_plain(name, corpora):
    lines = read_whole(corpora / name)
    assert piece_mark(lines) is None and script_of(lines) is None


@pytest.mark.parametrize(
    ("reference", "options", "tokenizer"),
    [
        (CHINESE, {}, "zh"),
        (CHINESE, {"language": "zho_Hans"}, "zh"),
        (CHINESE, {"language": "yue"}, "zh"),
        (CHINESE, {"tokenize": "char"}, "char"),
        (CUT_CHINESE, {}, "13a"),
        (CUT_CHINESE, {"tokenize": "none"}, "none"),
        (JAPANESE, {"tokenize": "char"}, "char"),
        (THAI, {}, "char"),
        (THAI, {"language": "tha_Thai"}, "char"),
        ("ขอบคุณ", {}, "char"),
        ("ខ្ញុំចូលចិត្តអានសៀវភៅ", {}, "char"),
        ("ང་ཚོ་སློབ་གྲྭར་འགྲོ་གི་ཡིན།", {}, "char"),
        ("ꆈꌠꉙꆈꌠꁱꂷꀕꀋꉬ", {}, "char"),
        ("ꦲꦏ꧀ꦱꦫꦗꦮꦲꦏ꧀ꦱꦫ", {}, "char"),
        ("ሰው፡ሁሉ፡ነጻ፡ሆኖ፡ተወለደ።", {}, "char"),
        ("ሰው ሁሉ ነጻ ሆኖ ተወለደ።", {}, "13a"),
        ("고양이가 오늘 정원에서 햇볕을 쬐고 있다.", {}, "13a"),
        ("The word 猫 means a small cat.", {}, "13a"),
    ],
)
def test_the_script_chooses_bleus_tokenizer(reference, options, tokenizer):
    output, oracle = reference[:-1], BLEU(tokenize=tokenizer)
    scores, signatures = score([output], [reference], **options)
    assert scores["bleu"] == pytest.approx(oracle.corpus_score([output], [[reference]]).score)
    assert scores["bleu"] > 50 and signatures["bleu"] == str(oracle.get_signature())


@pytest.mark.parametrize("texts", [(CHINESE, CUT_CHINESE), (CUT_CHINESE, CHINESE)])
def test_one_side_without_spaces_is_enough(texts):
    assert score([texts[0]], [texts[1]])[0]["bleu"] == pytest.approx(100)
    with pytest.raises(UserError, match="does not cut into words; choose zh"):
        score([texts[0]], [texts[1]], tokenize="none")


def test_a_test_set_of_several_scripts_gets_a_tokenizer_for_all():
    for lines, tokenizer in ([*REFERENCE, CHINESE], "zh"), ([CHINESE, CHINESE, THAI], "char"):
        assert f"tok:{tokenizer}|" in score(lines, lines)[1]["bleu"]


@pytest.mark.parametrize(
    ("reference", "options", "message"),
    [
        (CHINESE, {"tokenize": "13a"}, "choose zh"),
        (JAPANESE, {"tokenize": "zh"}, "choose ja-mecab"),
        (THAI, {"tokenize": "intl"}, "choose char"),
        (JAPANESE, {}, r"sacrebleu\[ja\]"),
        (CHINESE, {"language": "en"}, "not in the script of the language en"),
        (REFERENCE[0], {"language": "zh"}, "not in the script of the language zh"),
        ("a light ##house", {}, "subword marks"),
    ],
)
def test_references_that_cannot_be_scored_are_refused_before_any_output(
    reference, options, message, monkeypatch
):
    monkeypatch.setattr("sacrebleu.tokenizers.tokenizer_ja_mecab.MeCab", None)
    with pytest.raises(UserError, match=message):
        check_references({"ref": [reference]}, ScoreOptions(**options))
    with pytest.raises(UserError, match=message):
        score([reference], [reference], **options)


def test_tokenized_text_is_scored_only_against_tokenized_text():
    tokenized, raw = ["he does n't like the dog ."], ["he doesn't like the dog."]
    assert score(tokenized, tokenized, tokenize="none")[0]["bleu"] == pytest.approx(100)
    assert score(tokenized, raw, metrics=["chrf"])[0]["chrf"] == pytest.approx(100)
    with pytest.raises(UserError, match="hyp is tokenized and ref is not"):
        score(tokenized, raw)
    with pytest.raises(UserError, match="ref is tokenized and hyp is not"):
        score(raw, tokenized)
    with pytest.raises(UserError, match="ref is tokenized and samples is not"):
        check_samples({"samples": raw}, {"ref": tokenized})


@pytest.mark.parametrize(
    ("marked", "plain"),
    [("a well @-@ known dog .", "a well-known dog ."), ("it &apos;s a dog .", "it 's a dog .")],
)
def test_the_marks_of_moses_must_be_on_both_sides(marked, plain):
    assert score([marked], [marked], tokenize="none")[0]["bleu"] == pytest.approx(100)
    for output, reference, name in (marked, plain, "hyp"), (plain, marked, "ref"):
        with pytest.raises(UserError, match=f"{name} has Moses's"):
            score([output], [reference], tokenize="none")


def test_every_reference_must_be_tokenized_alike():
    references = {"one": ["he likes the dog."], "two": ["he loves the dog ."]}
    with pytest.raises(UserError, match="two is tokenized and one is not"):
        score_systems({"hyp": ["he likes a dog."]}, references, ScoreOptions())


def test_lower_case_on_one_side_needs_its_option():
    cased = REFERENCE * 7
    lower = [line.lower() for line in cased]
    for output, reference, name in (lower, cased, "hyp"), (cased, lower, "ref"):
        with pytest.raises(UserError, match=f"{name} is in lower case"):
            score(output, reference)
        assert score(output, reference, lowercase=True)[0]["bleu"] == pytest.approx(100)
    assert score(lower, lower)[0]["bleu"] == pytest.approx(100)


def test_a_models_own_odd_output_is_scored():
    outputs = {"hyp": ["a a ##b .", "a .", "a ."]}
    scored = score_systems(outputs, {"ref": REFERENCE}, ScoreOptions(), keep_going=True)
    expected = BLEU(force=True).corpus_score(outputs["hyp"], [REFERENCE]).score
    assert scored.systems["hyp"].scores["bleu"] == pytest.approx(expected)


def test_composing_letters_is_in_the_signature_if_it_changes_the_text():
    text = ["Der Bär schläft früh ein."]
    scores, signatures = score([unicodedata.normalize("NFD", text[0])], text)
    assert scores["bleu"] == pytest.approx(100)
    assert signatures["bleu"] == score(text, text)[1]["bleu"] + "|norm:nfc"


def test_samples_without_spaces_are_scored_by_character():
    samples, references = [CHINESE, "小狗今天在花园里跑。"], ["小猫今天在院子里晒太阳。"]
    ours = measure_diversity(samples, references)
    by_hand = measure_diversity(*([" ".join(line) for line in t] for t in (samples, references)))
    assert ours.scores == by_hand.scores and ours.bleu[2] > 0.5
    assert ours.signature == by_hand.signature + "|unspaced:char"


ESCAPED = (
    [
        "it &apos;s a &quot; well @-@ known &quot; dog , isn &apos;t it ?",
        "we &apos;re in the u.s. .",
    ],
    ["it &apos;s a &quot; well @-@ fed &quot; dog , isn &apos;t it ?", "we &apos;re in the u.k. ."],
)
UNESCAPED = (
    ["it 's a \" well-known \" dog , isn 't it ?", "we 're in the u.s. ."],
    ["it 's a \" well-fed \" dog , isn 't it ?", "we 're in the u.k. ."],
)


def test_tokenized_text_is_not_tokenized_again():
    for output, reference in ESCAPED, UNESCAPED:
        scores, signatures = score(output, reference)
        papers = BLEU(tokenize="none", force=True).corpus_score(output, [reference]).score
        assert scores["bleu"] == pytest.approx(papers) and "|tok:none|" in signatures["bleu"]
        assert abs(BLEU(force=True).corpus_score(output, [reference]).score - papers) > 1


def test_no_metric_counts_the_letters_of_an_escape():
    scores, signatures = score(*ESCAPED, metrics=["chrf", "rouge"])
    assert scores == pytest.approx(score(*UNESCAPED, metrics=["chrf", "rouge"])[0])
    assert signatures["chrf"].endswith("|escapes:undone|hyphens:joined")
    quoted = score(["er sagt &quot; ja &quot; ."], ['er sagt " ja " .'])
    assert quoted[0]["bleu"] == pytest.approx(100)


def test_raw_text_keeps_its_escapes_and_its_tokenizer():
    raw = ["He said &quot; no &quot; to R&amp;D.", "It rains."]
    assert all(
        text.endswith("version:" + version("sacrebleu")) for text in score(raw, raw)[1].values()
    )
    assert "|tok:13a|" in score(["Well, it rains ."], ["Well, it rains ."])[1]["bleu"]
    own = score_systems(
        {"hyp": ["it is a dog."]}, {"ref": ["it is a dog ."]}, ScoreOptions(), keep_going=True
    )
    assert own.systems["hyp"].scores["bleu"] == pytest.approx(100)


@pytest.mark.parametrize(
    "record",
    [
        '{{"id": {0}, "text": "{1}"}}',
        "{{'translation_text': '{1}'}}",
        '["{1}"]',
        "{0} ||| {1} ||| -0.5",
        "T-{0}\t{1}",
        "{0},{1}",
        '"{1}"',
        "menu.item_{0} = {1}",
        '"item {0}" = "{1}";',
        '<s id="{0}">{1}</s>',
        'key{0} = "{1}"',
        "utt_{0:04} {1}",
        "{1} (speaker-{0:04})",
        "<pad> {1}</s>",
        "__en__ {1}",
    ],
)
def test_records_are_not_scored_as_sentences(record):
    plain = [REFERENCE[0]] * 12
    records = [record.format(*each) for each in enumerate(plain)]
    for output, reference, name in (records, plain, "hyp"), (plain, records, "ref"):
        with pytest.raises(UserError, match=f"{name} holds .* give the sentences alone"):
            score(output, reference)
    with pytest.raises(UserError, match="samples holds"):
        check_samples({"samples": records}, {"ref": plain})
    assert score(records, records, as_given=True)[0]["bleu"] == pytest.approx(100)


@pytest.mark.parametrize(
    "line",
    [
        *("[Applause]", "Tom: Hello.", "1,000 people came.", "<t> a b . </t> <t> c . </t>"),
        *("a b\t", "x = 5", "COVID-19 spreads."),
    ],
)
def test_sentences_are_not_taken_for_records(line):
    assert record_kind([line] * 20) is None
