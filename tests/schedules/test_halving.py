import pytest
from fairseq.optim.sgd import SGD

from fairseq_ot.errors import TrainingError
from tests.toy import MLE, train, train_flags

pytestmark = pytest.mark.slow


@pytest.fixture
def rates(monkeypatch):
    """The learning rate of each update."""
    seen = []
    monkeypatch.setattr(SGD, "step", lambda self, *args, **kwargs: seen.append(self.get_lr()))
    return seen


def run(folder, every, updates, lr=1):
    """Four updates an epoch, two epochs at the full rate."""
    schedule = f"--lr-scheduler halving --halve-after-epochs 2 --halve-every-epochs {every}"
    extra = f"--optimizer sgd --lr {lr} {schedule} --max-update {updates} --disable-validation"
    train([*train_flags("lstm_lm", MLE, extra), "--save-dir", str(folder)])


def test_whole_epochs(rates, tmp_path):
    run(tmp_path, 1, 16)
    assert rates == [1] * 8 + [0.5] * 4 + [0.25] * 4


def test_half_epochs_across_resumes_within_and_between_epochs(rates, tmp_path):
    for updates in (8, 11, 16):
        run(tmp_path, 0.5, updates)
    assert rates == [1] * 8 + [0.5, 0.5, 0.25, 0.25, 0.125, 0.125, 0.0625, 0.0625]


def test_an_interval_of_zero_is_refused(tmp_path):
    with pytest.raises(TrainingError, match="above 0"):
        run(tmp_path, 0, 1)


def test_a_list_of_rates_is_refused(tmp_path):
    with pytest.raises(TrainingError, match="takes one --lr"):
        run(tmp_path, 1, 1, lr="1,0.5")
