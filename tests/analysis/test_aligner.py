from argparse import Namespace

import numpy as np
import ot
import pytest
import torch

from fairseq_ot.analysis.alignment.aligner import AlignedPair, Aligner, Settings
from fairseq_ot.analysis.alignment.words import word_splitter
from fairseq_ot.analysis.loading import TrainedModel
from fairseq_ot.corpora import DataConfig, prepare_corpus
from tests.toy import build

EOS = 2


@pytest.mark.parametrize("word_mass", [True, False])
@pytest.mark.parametrize(
    ("name", "features"),
    [("prenorm", "embedding"), ("prenorm", "hidden"), ("lstm", "hidden"), ("prenorm", "lexical")],
)
def test_each_plan_of_a_batch_is_pots(name, features, word_mass):
    toy = build(name)
    model = toy.model.eval()
    trained = TrainedModel(model, toy.task, Namespace(), torch.device("cpu"))
    pairs = [
        AlignedPair([["w1"], ["w2", "w3"]], [["w4"], ["w5"], ["w6", "w7", "w8"]], None),
        AlignedPair([["w9", "w0", "w1"], ["w2"], ["w3"]], [["w5"], ["w4"]], None),
    ]
    Aligner(trained, Settings(features, word_mass, epsilon=0.1)).solve(pairs)
    for pair in pairs:
        source, target = ([*map(toy.task.target_dictionary.index, side)] for side in pair.tokens())
        x, y = (
            coder.embed_tokens.weight[ids]
            for coder, ids in ((model.encoder, source), (model.decoder, target))
        )
        if features != "embedding":
            out = model.encoder(torch.tensor([[*source, EOS]]), torch.tensor([len(source) + 1]))
            x = (out[0] if name == "lstm" else out["encoder_out"][0])[:-1, 0]
        if features == "hidden":
            y = model.decoder.extract_features(torch.tensor([[EOS, *target[:-1]]]), out)[0][0]
        a, b = (
            np.array([1 / len(word) if word_mass else 1 for word in words for _ in word])
            for words in (pair.source, pair.target)
        )
        cost = ot.dist(x.detach().double().numpy(), y.detach().double().numpy(), "cosine")
        if features == "lexical":
            lprobs = model.decoder.output_layer(x).detach().double().log_softmax(1)
            rows, columns = (np.arange(1, len(side) + 1) / len(side) for side in (source, target))
            cost = 4 * np.abs(rows[:, None] - columns) - lprobs[:, target].numpy()
        expected = ot.sinkhorn(a / a.sum(), b / b.sum(), cost, 0.1, numItermax=10**5)
        np.testing.assert_allclose(pair.plan, expected, atol=2e-4)


def test_links_join_words_that_prefer_each_other_over_all_their_tokens():
    plan = np.array([[0.3, 0.2, 0.2], [0.1, 0.0, 0.05], [0.25, 0.0, 0.0], [0.0, 0.1, 0.0]])
    pair = AlignedPair([["a"], ["b@@", "c"], ["d"]], [["x"], ["y@@", "z"]], plan)
    assert pair.links() == {(0, 1), (1, 0)}


@pytest.mark.parametrize("line", ["▁der ▁Kr eis", "der Kr@@ eis", "der Kr ##eis"])
def test_the_dictionary_shows_how_pieces_join(line, tmp_path):
    first, *rest = line.split()
    assert word_splitter(tmp_path, "source", line.split())(line) == [[first], rest]


def test_a_few_marks_in_a_vocabulary_of_words_join_nothing(tmp_path):
    symbols = ["##", *map(str, range(50))]
    assert word_splitter(tmp_path, "source", symbols)("win ##") == [["win"], ["##"]]


def test_a_run_folders_model_takes_plain_text(tmp_path):
    config = DataConfig(corpus="synthetic", source="de", target="en", vocab_size=60, max_train=300)
    prepare_corpus(config, tmp_path / "text")
    words = word_splitter(tmp_path / "bin", "source", [])("der Hund schläft.")
    assert ["".join(word) for word in words] == ["▁der", "▁Hund", "▁schläft."]
    assert max(map(len, words)) > 1


def test_repeated_words_are_linked_in_order():
    words = [["a"], ["b"], ["a"], ["c"]]
    plan = np.array([[1, 0, 1, 0], [0, 2, 0, 0], [1, 0, 1, 0], [0, 0, 0, 2]]) / 8
    assert AlignedPair(words, words, plan).links() == {(0, 0), (1, 1), (2, 2), (3, 3)}
