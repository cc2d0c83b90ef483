"""The logic for flags that come late from a GPU, with flags that are made to come late."""

import warnings
from types import SimpleNamespace

import pytest
import torch

from fairseq_ot.transport import ConvergenceWarning, convergence, reference
from fairseq_ot.transport.problem import Sinkhorn
from tests.transport.support import ragged_batch, with_gradients


class LateFlag(convergence.HostFlag):
    """Arrives when it is asked for the third time."""

    def __init__(self, flag):
        super().__init__(flag)
        answers = iter([False, False])
        self._event = SimpleNamespace(query=lambda: next(answers, True), synchronize=lambda: None)


def test_a_late_stop_changes_no_result(monkeypatch):
    batch = ragged_batch([9, 1, 14], [7, 3, 14])

    def loss(*batch):
        return reference.loss(*batch, "sqeuclidean", Sinkhorn(0.05, 1e-4))[0]

    expected = with_gradients(loss, *batch)
    monkeypatch.setattr(convergence, "HostFlag", LateFlag)
    torch.testing.assert_close(with_gradients(loss, *batch), expected, atol=0, rtol=0)


def test_a_warning_from_a_gpu_comes_at_a_later_call_or_at_exit(monkeypatch):
    def report(converged):
        on_gpu = SimpleNamespace(is_cuda=True, all=lambda: torch.tensor(converged))
        convergence.warn_unless_converged(on_gpu, "missed")

    monkeypatch.setattr(convergence, "HostFlag", LateFlag)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        report(False)
        report(True)
    with pytest.warns(ConvergenceWarning):
        report(False)
    with pytest.warns(ConvergenceWarning):
        convergence.flush_warnings()
