"""A batch that is padded to a larger shape, with spare rows that have no target, is the same."""

import pytest
import torch
from torch.nn.functional import pad

from tests.toy import LEXICAL, VARIANTS, assert_close, build

PAD = 1
CRITERIONS = [
    *LEXICAL.values(),
    "lexical_ot --ot-summary-ratio 1 --rdrop-weight 1",
    *(VARIANTS[name] for name in ("tfot", "sd-hidden", "sd-emb-src")),
    "sinkhorn_divergence --ot-center",
    "sinkhorn_divergence --ot-center --ot-plan identity --ot-reduction token",
    "tfot --ot-center --ot-source-weight 1",
    "consistency",
]


def padded(batch, rows=2, columns=3):
    def grown(tokens, spare):
        return pad(torch.cat([tokens, spare.expand(rows, -1)]), (0, columns), value=PAD)

    inputs, target = batch["net_input"], batch["target"]
    net_input = {k: grown(inputs[k], inputs[k][0]) for k in ("src_tokens", "prev_output_tokens")}
    net_input["src_lengths"] = net_input["src_tokens"].ne(PAD).sum(1)
    return batch | {
        "net_input": net_input,
        "target": grown(target, torch.full_like(target[0], PAD)),
    }


@pytest.mark.parametrize("criterion", CRITERIONS)
def test_spare_rows_and_columns_change_no_loss_gradient_or_count(criterion):
    toy, results = build("transformer", criterion), []
    if toy.criterion.reads_twice():  # Noise between the passes that does not follow the shape.
        toy.model.decoder.layers[0].register_forward_pre_hook(
            lambda _, args: (args[0] * (1 + torch.arange(args[0].size(1)) % 2)[:, None], *args[1:])
        )
    for batch in (toy.batch(), padded(toy.batch())):
        loss, size, logs = toy.criterion(toy.model, batch)
        ours = {k: float(x) for k, x in logs.items() if k.startswith(("ot_", "rdrop_", "nll"))}
        results.append((toy.gradients(loss), ours | {"size": size}))
    (plain, plain_logs), (grown, grown_logs) = results
    assert plain_logs["ot_weighted"] != 0
    assert grown_logs == pytest.approx(plain_logs, rel=1e-4)
    assert_close(grown, plain)
