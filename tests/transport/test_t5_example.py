import runpy
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "scripts" / "t5_example.py"


def test_the_example_lowers_the_divergence_through_both_stacks(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "fairseq", None)
    main = runpy.run_path(str(EXAMPLE))["main"]
    losses = main.__globals__["losses"]

    def ot_alone(model, source, target):
        cross_entropy, ot = losses(model, source, target)
        ot.backward(retain_graph=True)
        for stack in (model.encoder, model.decoder):
            assert stack.final_layer_norm.weight.grad.norm() > 0
        return 0 * cross_entropy, ot

    main.__globals__["losses"] = ot_alone
    main()
    first, second, third = (
        float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()
    )
    assert first > second > third > 0
