import os

import pytest
import torch

from fairseq_ot.errors import UserError
from fairseq_ot.experiments.store import checkpoints


@pytest.mark.parametrize("kept", [0, 0.5, 0.999])
@pytest.mark.parametrize("name", [checkpoints.LAST, checkpoints.BEST])
def test_a_truncated_copy_is_made_again(tmp_path, save_checkpoint, name, kept):
    for age, (file, updates) in enumerate(
        [("checkpoint9.pt", 9), ("checkpoint10.pt", 10), (name, 10)]
    ):
        os.utime(save_checkpoint(tmp_path / file, updates), (age, age))
    os.truncate(tmp_path / name, int((tmp_path / name).stat().st_size * kept))
    assert checkpoints.repair(tmp_path) == [tmp_path / name]
    assert checkpoints.training_state(tmp_path / name).updates == 10
    assert checkpoints.repair(tmp_path) == []


def test_with_no_whole_checkpoint_training_starts_afresh(tmp_path):
    (tmp_path / checkpoints.LAST).write_bytes(b"PK")
    with pytest.raises(UserError, match="damaged"):
        checkpoints.training_state(tmp_path / checkpoints.LAST)
    checkpoints.repair(tmp_path)
    assert not list(tmp_path.iterdir())


def test_numbered_checkpoints_are_in_training_order(tmp_path):
    names = [f"checkpoint{suffix}.pt" for suffix in ("_2_90", "_2_100", "2", "_10_500", "10")]
    for name in [*names, checkpoints.LAST, checkpoints.BEST, "checkpoint11.pt.tmp"]:
        (tmp_path / name).touch()
    assert [path.name for path in checkpoints.numbered(tmp_path)] == names


def test_average_is_the_mean_of_the_weights(tmp_path, save_checkpoint):
    values = torch.randn(3, 4, 5, generator=torch.Generator().manual_seed(0))
    large = torch.full((2,), 60_000.0).half()
    weights = [
        {"tied": value, "also": value, "half": large, "count": torch.tensor(n)}
        for n, value in enumerate(values)
    ]
    paths = [save_checkpoint(tmp_path / f"{n}.pt", weights=each) for n, each in enumerate(weights)]
    before = paths[-1].read_bytes()
    checkpoints.average(paths, tmp_path / "average.pt")
    state = torch.load(tmp_path / "average.pt")
    mean = values.mean(0)
    expected = {"tied": mean, "also": mean, "half": large, "count": torch.tensor(2)}
    torch.testing.assert_close(state["model"], expected)
    assert "last_optimizer_state" not in state and paths[-1].read_bytes() == before


def test_a_training_with_smaller_batches_goes_on_at_the_same_update(tmp_path, save_checkpoint):
    place = {"train_iterator": {"epoch": 3, "iterations_in_epoch": 14}}
    config = {"optimization": {"update_freq": [2]}}
    path = save_checkpoint(tmp_path / checkpoints.LAST, extra_state=place, cfg=config)
    for _ in range(2):  # the first attempt may end before it saves
        checkpoints.keep_place(path, update_freq=6)
        assert torch.load(path)["extra_state"]["train_iterator"]["iterations_in_epoch"] == 7 * 6
