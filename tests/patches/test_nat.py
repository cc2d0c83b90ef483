"""What the plugin mends in fairseq's non-autoregressive models."""

from argparse import Namespace

import pytest
import sacrebleu
import torch
from fairseq import options

from tests.criterions.test_order_agnostic import CMLM, COPYING, VANILLA
from tests.toy import assert_close, build, logged

LEFT_PADDED = COPYING.removesuffix(" --left-pad-source")  # That flag turns left padding off.


def decode(toy, sample, **settings):
    generator = toy.task.build_generator([toy.model], Namespace(**settings))
    return [best for best, *_ in generator.generate([toy.model], sample)]


@pytest.mark.parametrize(("model", "padded"), [(LEFT_PADDED, 0), (COPYING, -1)])
def test_a_padded_source_is_translated_as_it_is_alone(model, padded):
    toy = build(model, "nat_loss")
    # An untrained model would write hundreds of words; this one writes two more than it reads.
    toy.model.decoder.forward_length = lambda encoder_out, normalize: torch.eye(256)[
        [130] * encoder_out["encoder_out"][0].size(1)
    ]
    batch = toy.batch()
    assert batch["net_input"]["src_tokens"][:, padded].eq(1).any()
    for row, together in zip(batch["id"].tolist(), decode(toy, batch), strict=True):
        (alone,) = decode(toy, toy.batch([row]))
        assert torch.equal(together["tokens"], alone["tokens"])
        assert_close(together["positional_scores"], alone["positional_scores"])


@pytest.mark.parametrize(
    ("model", "settings", "further_passes"),
    [
        (VANILLA, {}, 0),
        (VANILLA, {"iter_decode_max_iter": 2}, 2),
        (f"{VANILLA} --noise random_mask", {}, 10),
        (f"{CMLM} --noise full_mask", {}, 10),
    ],
)
def test_a_model_that_never_read_its_output_decodes_in_one_pass(model, settings, further_passes):
    toy = build(model, "nat_loss")
    assert toy.task.build_generator([toy.model], Namespace(**settings)).max_iter == further_passes


@pytest.mark.parametrize(("flags", "passes"), [("--iter-decode-max-iter 10", 10), ("", 0)])
def test_ten_further_passes_can_still_be_asked_for(flags, passes):
    toy = build(VANILLA, "nat_loss")
    args = options.parse_args_and_arch(options.get_generation_parser(), ["data", *flags.split()])
    assert args.iter_decode_max_iter == 10
    assert toy.task.build_generator([toy.model], args).max_iter == passes


@pytest.mark.parametrize("criterion", ["nat_loss", "order_agnostic"])
def test_eval_bleu_scores_the_translations(criterion):
    toy = build(VANILLA, criterion, "--eval-bleu --eval-tokenized-bleu --label-smoothing 0")
    batch, optimizer = toy.batch(), torch.optim.Adam(toy.model.parameters(), 0.02)
    batch["prev_target"] = toy.task.inject_noise(batch["target"])
    teacher = build(VANILLA, "nat_loss").criterion
    for _ in range(12):
        optimizer.zero_grad()
        teacher(toy.model, batch)[0].backward()
        optimizer.step()
    text = toy.task.target_dictionary.string
    written = [text(each["tokens"]) for each in decode(toy, batch, iter_decode_max_iter=0)]
    references = [text(row[row != 1]) for row in batch["target"]]
    expected = sacrebleu.corpus_bleu(written, [references], tokenize="none").score
    logs = toy.task.valid_step(toy.batch(), toy.model, toy.criterion)[2]
    assert 0 < logged(toy, logs)["bleu"] == pytest.approx(expected, abs=0.01)


def test_empty_translations_score_zero():
    toy = build(VANILLA, "nat_loss", "--eval-bleu")
    toy.model.decoder.embed_length.weight.data[:] = 0  # All lengths tie, and the first is taken.
    toy.model.decoder.output_projection.weight.data[:] = 0  # Likewise BOS, which is not written.
    logs = toy.task.valid_step(toy.batch(), toy.model, toy.criterion)[2]
    assert logs["_bleu_sys_len"] == logged(toy, logs)["bleu"] == 0
