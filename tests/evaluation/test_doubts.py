"""Warnings arise for text that would be scored wrongly, and for no other."""

import pytest

from fairseq_ot.corpora import read_whole
from fairseq_ot.evaluation.doubts import name_doubts, sample_doubts, subword_doubt
from fairseq_ot.evaluation.options import ScoreOptions
from fairseq_ot.evaluation.scripts import tokenizer_doubt

CHINESE = "小猫今天在花园里晒太阳。"
JAPANESE = "猫は今日も庭で日向ぼっこをしています。"
KOREAN = "고양이가 오늘 정원에서 햇볕을 쬐고 있다."
THAI = "วันนี้แมวนอนอาบแดดอยู่ในสวน"


@pytest.mark.parametrize(
    ("line", "mark"),
    [
        ("a light@@ house", "@@"),
        ("▁a ▁light house", "▁"),
        ("a light ##house", "##"),
        ("a light￭ house", "￭"),
        ("a</w> light house</w>", "</w>"),
        ("a Ġlight house Ġis Ġhere", "Ġ"),
    ],
)
def test_each_kind_of_subword_mark_is_named(line, mark):
    assert f"({mark})" in subword_doubt([line, "a plain line"])


def test_plain_text_with_such_signs_has_no_subword_marks():
    assert subword_doubt(["up #.## percent in ####", "write to a@b.org", "Ġanni u Ġużè"]) is None


@pytest.mark.parametrize(
    "name", ["gigaword/task1_ref0.txt.gz", "wmt_en_de/wmt17_systems/ref.de.gz"]
)
def test_real_references_raise_no_doubt(name, corpora):
    lines = read_whole(corpora / name)
    assert subword_doubt(lines) is None and tokenizer_doubt(lines, ScoreOptions()) is None


@pytest.mark.parametrize(
    ("line", "options", "cure"),
    [
        (CHINESE, {}, "language zh"),
        (CHINESE, {"language": "en"}, "language zh"),
        (CHINESE, {"tokenize": "none"}, "tokenizer zh"),
        (JAPANESE, {"language": "jp"}, "language ja"),
        (JAPANESE, {"language": "zh"}, "language ja"),
        (KOREAN, {}, "language ko"),
        (THAI, {"language": "tha_Thai"}, "tokenizer char"),
        ("A cat lies in the sun.", {"language": "zh"}, "not that of the sources"),
    ],
)
def test_a_tokenizer_that_does_not_suit_the_script_gets_its_cure(line, options, cure):
    assert cure in tokenizer_doubt([line], ScoreOptions(**options))


@pytest.mark.parametrize(
    ("line", "options"),
    [
        (CHINESE, {"language": "zho_Hans"}),
        (JAPANESE, {"language": "jpn_Jpan"}),
        (THAI, {"tokenize": "char"}),
        ("小猫 今天 在 花园 里 晒 太阳 。", {"tokenize": "none"}),
        ("Кошка лежит на солнце.", {}),
        ("The word 猫 means a cat.", {}),
    ],
)
def test_a_tokenizer_that_suits_gets_no_warning(line, options):
    assert tokenizer_doubt([line], ScoreOptions(**options)) is None


@pytest.mark.parametrize(
    ("sample", "reference", "start"),
    [
        ("a do@@ g .", "a dog .", "samples still has subword marks"),
        ("a dog .", "a do@@ g .", "ref still has subword marks"),
        ("a dog.", "a dog .", "samples does not look tokenized"),
        (CHINESE, CHINESE, "samples is in Chinese"),
    ],
)
def test_samples_and_their_references_must_be_words(sample, reference, start):
    (warning,) = sample_doubts({"samples": [sample]}, {"ref": [reference]})
    assert warning.startswith(start)


def test_many_texts_share_one_warning():
    doubts = dict.fromkeys("abcdef", "is odd") | {"g": None}
    assert name_doubts(doubts) == ["a is odd. The same goes for b, c, d and 2 more"]
