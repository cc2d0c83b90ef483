import json
import shutil
from dataclasses import replace

import pytest

from fairseq_ot.errors import UserError
from fairseq_ot.evaluation.options import ScoreOptions
from fairseq_ot.evaluation.scorer import Scorer

pytestmark = pytest.mark.slow


def literal_bertscore(name, layer):
    """The BERTScore paper's greedy matching. As in bert-score, special tokens can be matched but
    carry no weight."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModel.from_pretrained(name).float()
    model = model.encoder if model.config.is_encoder_decoder else model

    @torch.no_grad()
    def embed(text):
        output = model(**tokenizer(text, return_tensors="pt"), output_hidden_states=True)
        return torch.nn.functional.normalize(output.hidden_states[layer][0], dim=-1)

    def f1(hypothesis, reference):
        similarity = embed(hypothesis) @ embed(reference).T
        precision, recall = similarity.amax(1)[1:-1].mean(), similarity.amax(0)[1:-1].mean()
        return float(200 * precision * recall / (precision + recall))

    return f1


def sentence_scores(scorer, hypotheses):
    statistics = scorer.score(hypotheses).statistics["bertscore"]
    return statistics.score_each(statistics.values).tolist()


def test_the_default_model_follows_the_definition():
    first = ["Der Hund schläft.", "Es regnet heute.", "Guten Tag", "", "Wir gehen."]
    second = ["Katzen fressen Fisch.", "Heute fällt Regen.", "Hallo", "Bis morgen", ""]
    hypotheses = ["Ein Hund schläft.", "Heute fällt viel Regen.", " ", "Bis bald", "Wir gehen."]
    scorer = Scorer([first, second], ScoreOptions(["bertscore"]))
    f1 = literal_bertscore("google-bert/bert-base-multilingual-cased", 9)

    expected = [f1(hypotheses[0], first[0]), f1(hypotheses[1], second[1]), 0]
    expected += [f1(hypotheses[3], second[3]), 100]
    assert sentence_scores(scorer, hypotheses) == pytest.approx(expected, abs=1e-3)
    assert scorer.score([""] * 5).scores == {"bertscore": 0}
    assert (
        "model:google-bert/bert-base-multilingual-cased|layer:9|idf:no|rescale:no"
        in scorer.signatures["bertscore"]
    )


@pytest.fixture
def tiny_roberta(tmp_path, monkeypatch):
    """A folder with random weights, named as a model for which bert-score has baselines."""
    import torch
    from tokenizers.pre_tokenizers import ByteLevel
    from transformers import RobertaConfig, RobertaModel, RobertaTokenizer

    monkeypatch.chdir(tmp_path)
    tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *sorted(ByteLevel.alphabet())]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    (tmp_path / "vocab.json").write_text(json.dumps(vocabulary))
    (tmp_path / "merges.txt").write_text("#version: 0.2\n")
    RobertaTokenizer.from_pretrained(tmp_path).save_pretrained("./roberta-base")
    torch.manual_seed(0)
    config = RobertaConfig(
        vocab_size=len(tokens),
        hidden_size=16,
        intermediate_size=16,
        num_attention_heads=1,
        num_hidden_layers=2,
        max_position_embeddings=514,
    )
    RobertaModel(config).save_pretrained("./roberta-base")
    return "./roberta-base"


def test_roberta_reads_a_leading_space_and_is_rescaled(tiny_roberta):
    options = ScoreOptions(
        ["bertscore"], "en", None, False, tiny_roberta, 1, bertscore_rescale=True
    )
    references = [["a dog", "yes", "long " * 200]]
    with pytest.raises(UserError, match=r"reference 3 has 1,00\d tokens.*sees only 512"):
        Scorer(references, options)
    scorer = Scorer(references, replace(options, as_given=True))
    raw = literal_bertscore(tiny_roberta, 1)(" the dog", " a dog") / 100
    floor = 0.6414617  # layer 1 of roberta-base in bert-score's English baselines

    scores = sentence_scores(scorer, ["the dog", "", "long " * 300])
    assert scores == pytest.approx([100 * (raw - floor) / (1 - floor), 0, 100], abs=1e-2)
    assert "layer:1|idf:no|rescale:en" in scorer.signatures["bertscore"]


@pytest.mark.parametrize("family", ["Bart", "Deberta"])
@pytest.mark.parametrize("stored_as", ["bfloat16", "float16"])
def test_other_byte_level_models_read_a_leading_space_in_float32(family, stored_as, tiny_roberta):
    import torch
    import transformers

    tokenizer = getattr(transformers, f"{family}Tokenizer").from_pretrained(".")
    tokenizer.save_pretrained("./model")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    sizes |= {"decoder_layers": 1, "encoder_ffn_dim": 16, "intermediate_size": 16}
    config = getattr(transformers, f"{family}Config")(vocab_size=len(tokenizer), **sizes)
    transformers.AutoModel.from_config(config).to(getattr(torch, stored_as)).save_pretrained(
        "model"
    )

    options = ScoreOptions(["bertscore"], bertscore_model="./model", bertscore_layer=1)
    expected = literal_bertscore("./model", 1)(" the dog", " a cat")
    assert sentence_scores(Scorer([["a cat"]], options), ["the dog"]) == [
        pytest.approx(expected, abs=1e-4)
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bertscore_model": "./mine"}, "no tuned layer"),
        ({"bertscore_model": "./void", "bertscore_layer": 1}, "cannot load"),
        ({"bertscore_model": "./roberta-base", "bertscore_layer": 7}, "no layer 7"),
        ({"bertscore_model": "./test5", "bertscore_layer": 1}, "for a T5 model"),
        ({"bertscore_rescale": True}, "needs the references' language"),
        ({"bertscore_rescale": True, "language": "vi"}, "no rescaling baseline"),
    ],
)
def test_what_cannot_work_is_refused_in_one_line(options, message, tiny_roberta, tmp_path, capsys):
    (tmp_path / "void").mkdir()
    shutil.copytree(tiny_roberta, "test5")
    capsys.readouterr()
    with pytest.raises(UserError, match=message) as caught:
        Scorer([["a"]], ScoreOptions(["bertscore"], **options))
    assert "\n" not in str(caught.value)
    assert capsys.readouterr().err == ""


def test_a_transformers_that_refuses_the_torch_is_named(monkeypatch):
    monkeypatch.setattr("fairseq_ot.evaluation.bertscore.is_torch_available", lambda: False)
    with pytest.raises(UserError, match="transformers<5"):
        Scorer([["a"]], ScoreOptions(["bertscore"]))


def test_a_language_chooses_bert_scores_own_model():
    from fairseq_ot.evaluation.bertscore import default_model

    assert default_model("en") == "FacebookAI/roberta-large"
    assert default_model("de") == default_model(None) == "google-bert/bert-base-multilingual-cased"
    assert default_model("tr") == "dbmdz/bert-base-turkish-cased"
