"""The logic for flags that come late from a GPU, with flags that are made to come late."""

import warnings
from types import SimpleNamespace

import pytest
import torch

from fairseq_ot.transport import ConvergenceWarning, convergence


class LateFlag(convergence.HostFlag):
    """Arrives when it is asked for the third time."""

    def __init__(self, flag):
        super().__init__(flag)
        answers = iter([False, False])
        self._event = SimpleNamespace(query=lambda: next(answers, True), synchronize=lambda: None)


def test_a_warning_from_a_gpu_comes_at_a_later_call_or_at_exit(monkeypatch):
    def report(converged):
        on_gpu = SimpleNamespace(is_cuda=True, all=lambda: torch.tensor(converged))
        convergence.warn_unless_converged(on_gpu, "missed")

    monkeypatch.setattr(convergence, "HostFlag", LateFlag)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        report(False)
        report(True)
    with pytest.warns(ConvergenceWarning):
        report(False)
    with pytest.warns(ConvergenceWarning):
        convergence.flush_warnings()
