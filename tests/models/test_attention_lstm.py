import pytest
import torch
from fairseq.sequence_generator import SequenceGenerator

from tests.toy import assert_close, build

EOS = 2


def cell(layer, x, hidden, memory):
    gates = layer.weight_ih @ x + layer.bias_ih + layer.weight_hh @ hidden + layer.bias_hh
    keep_in, forget, candidate, let_out = gates.chunk(4)
    memory = forget.sigmoid() * memory + keep_in.sigmoid() * candidate.tanh()
    return let_out.sigmoid() * memory.tanh(), memory


def literal_logits(model, source, inputs):
    """One sentence by the equations of Luong et al. (2015) or Wu et al. (2016)."""
    decoder, score = model.decoder, model.decoder.score
    states, (hiddens, cells) = model.encoder.lstm(model.encoder.embed_tokens(source))
    layers = list(zip(hiddens, cells, strict=True))
    keys = [decoder.key_projection.weight @ state for state in states]
    feed, logits = torch.zeros(decoder.feed_size), []
    for token in inputs:
        x = decoder.embed_tokens.weight[token]
        layers[0] = cell(decoder.layers[0], torch.cat([x, feed]), *layers[0])
        x = layers[0][0]
        if decoder.gnmt:
            v = score.gain * score.direction / score.direction.norm()
            scores = torch.stack([v @ (key + score.query(x)).tanh() for key in keys])
            feed = scores.softmax(0) @ states
            for depth in (1, 2, 3):
                layers[depth] = cell(decoder.layers[depth], torch.cat([x, feed]), *layers[depth])
                x = x + layers[depth][0]
        else:
            layers[1] = cell(decoder.layers[1], x, *layers[1])
            scores = torch.stack([score.gain * layers[1][0] @ key for key in keys])
            x = feed = decoder.combine.weight @ torch.cat(
                [layers[1][0], scores.softmax(0) @ states]
            )
        logits.append(decoder.output_projection.weight @ x)
    return torch.stack(logits)


def lively(name, extra=""):
    """With weights large enough for attention to be far from uniform."""
    toy = build(name, extra=extra)
    for parameter in toy.model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return toy


@pytest.mark.parametrize("padding", ["", "--left-pad-source"])
@pytest.mark.parametrize("name", ["luong", "gnmt"])
def test_a_padded_batch_follows_the_equations(name, padding):
    # The flag switches left padding off: fairseq inverts a bool that defaults to True.
    toy = lively(name, padding)
    batch = toy.batch()
    logits = toy.model(**batch["net_input"])[0]
    for row, index in enumerate(batch["id"].tolist()):
        item = toy.task.dataset("train")[index]
        expected = literal_logits(toy.model, item["source"], [EOS, *item["target"][:-1]])
        assert_close(logits[row, : len(expected)], expected)


@pytest.mark.parametrize("name", ["luong", "gnmt"])
def test_beam_search_scores_what_the_model_scores(name):
    toy = lively(name)
    batch = toy.batch()
    generator = SequenceGenerator([toy.model], toy.task.target_dictionary, beam_size=3, max_len_b=6)
    for index, beam in zip(batch["id"].tolist(), generator.generate([], batch), strict=True):
        tokens, source = beam[-1]["tokens"], toy.task.dataset("train")[index]["source"]
        lprobs = literal_logits(toy.model, source, [EOS, *tokens[:-1]]).log_softmax(-1)
        assert_close(beam[-1]["positional_scores"], lprobs.gather(1, tokens[:, None])[:, 0], 1e-3)


@pytest.mark.parametrize(
    ("arch", "width", "layers"),
    [("iwslt15", 512, (1, 2)), ("wmt16", 1024, (2, 4)), ("gigaword", 256, (1, 1))],
)
def test_the_architectures_have_the_papers_sizes(arch, width, layers):
    with torch.device("meta"):
        model = build(f"--arch attention_lstm_{arch}").model
    lstm = model.encoder.lstm
    assert (lstm.input_size, lstm.hidden_size, lstm.bidirectional) == (width, width, True)
    assert (lstm.num_layers, len(model.decoder.layers)) == layers
    assert {layer.hidden_size for layer in model.decoder.layers} == {width}


def test_weights_start_within_a_tenth_and_forget_gates_open():
    decoder = build("luong").model.decoder
    assert 0.09 < decoder.layers[0].weight_ih.abs().max() <= 0.1
    assert decoder.layers[0].bias_hh.view(4, -1).mean(1).tolist() == [0, 1, 0, 0]
    assert decoder.score.gain == 1


@pytest.mark.parametrize(("attention", "is_learned"), [("luong", False), ("scaled_luong", True)])
def test_the_gain_scales_luongs_scores(attention, is_learned):
    def score(gain):
        return build(
            "luong", extra=f"--attention {attention} --attention-gain {gain}"
        ).model.decoder.score

    query, keys = torch.tensor([[1.0, 2.0]]), torch.tensor([[[3.0, 4.0], [-1.0, 0.0]]])
    assert score(0.5)(query, keys).tolist() == [[5.5, -0.5]]
    assert bool(list(score(0.5).parameters())) == is_learned
    with pytest.raises(SystemExit, match="--attention-gain"):
        score(0)


def test_gnmts_attention_refuses_a_gain():
    with pytest.raises(SystemExit, match="does not apply"):
        build("gnmt", extra="--attention-gain 0.5")
