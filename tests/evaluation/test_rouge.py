import string
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rouge_score.tokenizers import DefaultTokenizer

from fairseq_ot.errors import UserError
from fairseq_ot.evaluation.options import ScoreOptions
from fairseq_ot.evaluation.rouge import MAX_TOKENS, Tokenizer
from fairseq_ot.evaluation.scorer import Scorer


def rouge(hypothesis, *references, language=None):
    scorer = Scorer([[line] for line in references], ScoreOptions(["rouge"], language))
    return scorer.score([hypothesis]).scores


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*string.printable, "Running", "ponies", "was", "<unk>"])))
def test_ascii_is_tokenized_as_rouge_score_does(pieces):
    text = "".join(pieces)
    assert Tokenizer(stem=True).tokenize(text) == DefaultTokenizer(use_stemmer=True).tokenize(text)


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("Привет, МИР!", ["привет", "мир"]),
        ("Schön süß", ["schön", "süß"]),
        ("Tôi đã ở đó", ["tôi", "đã", "ở", "đó"]),
        ("नमस्ते दुनिया।", ["नमस्ते", "दुनिया"]),
        ("مَرحبا، عالم", ["مَرحبا", "عالم"]),
        ("안녕 세상", ["안녕", "세상"]),
        ("我用GPU跑2次。", ["我", "用", "gpu", "跑", "2", "次"]),
        ("コーヒーを", ["コ", "ー", "ヒ", "ー", "を"]),
        ("ที่นี่", ["ที่", "นี่"]),
    ],
)
def test_every_script_keeps_its_words(text, tokens):
    assert Tokenizer(stem=True).tokenize(text) == tokens
    decomposed = unicodedata.normalize("NFD", text)
    assert rouge(decomposed, text) == {"rouge1": 100, "rouge2": 100, "rougeL": 100}


def test_accents_tell_words_apart():
    assert rouge("sehr schön", "sehr schün") == {"rouge1": 50, "rouge2": 0, "rougeL": 50}


@pytest.mark.parametrize(("language", "score"), [(None, 100), ("en-GB", 100), ("de", 0)])
def test_only_english_is_stemmed(language, score):
    assert rouge("cats", "cat", language=language)["rouge1"] == score


def test_each_variant_takes_its_best_reference():
    scores = rouge("a b c d", "d c b a", "a b x y")
    assert scores == pytest.approx({"rouge1": 100, "rouge2": 100 / 3, "rougeL": 50})


def test_overlong_lines_are_refused():
    long = "a " * (MAX_TOKENS + 1)
    with pytest.raises(UserError, match="hypothesis 1 is over"):
        rouge(long, "a")
    with pytest.raises(UserError, match="reference 1 is over"):
        rouge("a", long)
