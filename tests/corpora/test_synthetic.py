import re

import pytest

from fairseq_ot.corpora.sources.synthetic import SIZES, generate

FINITE = r"(hat|muss|kann|will|wird|kauft|verkauft|sieht|findet|trägt|versteckt|malt|repariert)"


@pytest.fixture(scope="module")
def splits():
    return generate()


def test_splits_are_disjoint_and_share_their_words(splits):
    german = [de for rows in splits.values() for de, _ in rows]
    assert len(set(german)) == sum(SIZES.values())
    words = {name: set(" ".join(map(" ".join, rows)).split()) for name, rows in splits.items()}
    assert words["test"] | words["valid"] <= words["train"]


@pytest.mark.parametrize(
    ("trigger", "german", "english"),
    [
        (r"^Heute", rf"^Heute {FINITE} ", r"^Today (the|an?|he|she|nobody|some\w+) "),
        (r", weil", rf"{FINITE} \.$", r" because (the|an?|he|she|nobody|some\w+) "),
        (r"^Obwohl", rf"{FINITE} , {FINITE} ", r"^Although "),
        (r"^[^,]* gekauft \.$", r" hat .+ gekauft", r" has bought (the|an?) "),
    ],
    ids=["verb second", "verb last", "inversion after a clause", "participle last"],
)
def test_word_order(splits, trigger, german, english):
    pairs = [pair for pair in splits["train"] if re.search(trigger, pair[0])]
    assert len(pairs) > 100
    assert all(re.search(german, de) and re.search(english, en) for de, en in pairs)


def test_some_words_have_two_translations(splits):
    english = [en for de, en in splits["train"] if "Fahrrad" in de]
    assert 0.2 < sum("bike" in sentence for sentence in english) / len(english) < 0.4


def test_the_recipe_gives_the_same_sentences_in_either_direction(prepare, lines, splits):
    corpus = prepare(None, corpus="synthetic", source="en", target="de", references="tokenized")
    assert corpus.sizes == SIZES
    assert lines(corpus.references("test")) == [de for de, _ in splits["test"]]
    assert corpus.warnings == []
