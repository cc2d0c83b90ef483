import pytest

from fairseq_ot.evaluation.options import ScoreOptions
from fairseq_ot.languages import language_code, standard_code, varieties

SPELLINGS = {
    "en": "en EN eng en-GB en_XX eng_Latn",
    "de": "de deu ger de_DE deu_Latn",
    "zh": "zh zho chi cmn zho_Hans zho_Hant zh-TW zh_CN yue_Hant",
    "ja": "ja jpn jpn_Jpan ja_XX",
    "ko": "ko kor kor_Hang ko_KR",
    "tr": "tr tur_Latn",
}


@pytest.mark.parametrize("code", SPELLINGS)
def test_every_spelling_of_a_language_gives_one_code(code):
    for spelling in SPELLINGS[code].split():
        assert standard_code(spelling) == language_code(spelling) == code
        assert ScoreOptions(language=spelling).language_code == code


@pytest.mark.parametrize("side", ["tgt", "trg", "title", "sum", "answer"])
def test_the_role_of_a_side_is_no_language(side):
    assert language_code(side) is None


@pytest.mark.parametrize(
    ("wanted", "codes", "best"),
    [
        ("de", ["en", "DE-AT", "deu"], [2]),
        ("pt", ["pt-BR", "pt_pt", "es"], [0, 1]),
        ("pt-BR", ["pt-PT", "pt"], [1]),
        ("zh-TW", ["zh", "zh-Hans-CN", "zh-Hant"], [2]),
        ("sr-Latn", ["sr", "sr-Cyrl"], []),
        ("en_XX", ["en-US"], [0]),
        ("zh", ["yue"], []),
        ("src", ["sc", "SRC"], [1]),
    ],
)
def test_the_varieties_that_stand_for_a_language(wanted, codes, best):
    assert varieties(wanted, codes) == best
