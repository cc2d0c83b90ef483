"""Each criterion gives the loss, gradient and log of release e3b0636, from the same seed."""

import pytest
import torch

from tests.release import probes
from tests.toy import assert_close

STEPS = probes.recorded()["steps"]


@pytest.mark.parametrize("case", STEPS)
def test_a_step_is_the_releases(case):
    if "--dropout" in case and torch.__version__ < (2, 13):
        pytest.skip("recorded with torch 2.13; an older one drops other units from the same seed")
    old, new = STEPS[case], probes.step(case)
    for key in ("loss", "size", "valid"):
        assert new[key] == pytest.approx(old[key], rel=1e-5), key
    assert_close(torch.tensor(new["gradient"]), torch.tensor(old["gradient"]), 2e-4)
    shown = {key: new["log"].get(key) for key in old["log"]}
    assert shown == pytest.approx(old["log"], rel=2e-3, abs=2e-4)
