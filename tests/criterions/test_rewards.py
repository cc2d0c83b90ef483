import random

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from fairseq_ot.criterions.rewards import NO_WORD, REWARDS
from tests.criterions.oracles import reward


def rows(sentences):
    tensors = [torch.tensor(sentence, dtype=torch.long) for sentence in sentences]
    return pad_sequence(tensors, batch_first=True, padding_value=NO_WORD)


def sentences(rng, low, high):
    """Few words, so that n-grams repeat and clipping matters."""
    return [rng.choices(range(3), k=rng.randint(low, high)) for _ in range(80)]


@pytest.mark.parametrize("longest", [1, 3, 12])
@pytest.mark.parametrize("name", REWARDS)
def test_a_batch_scores_as_the_libraries_score_each_sentence(name, longest):
    rng = random.Random(0)
    hypotheses, references = sentences(rng, 0, longest), sentences(rng, 1, longest)
    expected = [reward(name, *pair) for pair in zip(hypotheses, references, strict=True)]
    scores = REWARDS[name].score(rows(hypotheses), rows(references))
    assert scores.tolist() == pytest.approx(expected, abs=1e-9)
    assert min(expected) == 0 < max(expected)


@pytest.mark.parametrize("length", [0, 1, 2, 7])
@pytest.mark.parametrize("name", REWARDS)
def test_extensions_score_as_the_longer_sentences_do(name, length):
    rng = random.Random(length)
    prefixes, references = sentences(rng, length, length), sentences(rng, 1, 9)
    words = torch.arange(4).repeat(len(prefixes), 1)
    scores = REWARDS[name].score_extensions(rows(prefixes), rows(references), words)
    for word in range(4):
        longer = rows([[*prefix, word] for prefix in prefixes])
        torch.testing.assert_close(scores[:, word], REWARDS[name].score(longer, rows(references)))
