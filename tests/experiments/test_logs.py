import pytest

from fairseq_ot.experiments.launch.supervisor import rejected_arguments
from fairseq_ot.experiments.store.log import latest_step, read_log

LOG = """\
t | INFO | valid | {"epoch": 1, "valid_nll_loss": "4", "valid_num_updates": "10"}
t | INFO | valid | {"epoch": 2, "valid_nll_loss": "3.5", "valid_num_updates": "20"}
t | INFO | train_inner | {"epoch": 3, "update": 2.5, "ppl": "inf", "wps": null, "num_updates": "25"}
t | INFO | valid | {"epoch": 2, "valid_nll_l
$ fairseq-train again
t | INFO | valid | {"epoch": 2, "valid_nll_loss": "3", "valid_num_updates": "20"}
t | INFO | valid | {"epoch": 3, "valid_nll_loss": "nan", "valid_num_updates": "30"}
"""


def test_records_survive_a_kill_and_a_divergence(tmp_path):
    log = tmp_path / "train.log"
    log.write_text(LOG)
    read = read_log(log)
    curve = [(point["num_updates"], str(point["nll_loss"])) for point in read.validations.values()]
    assert curve == [(10, "4.0"), (20, "3.0"), (30, "nan")] and read.diverged_at == 30
    assert latest_step(log)["update"] == 2.5


@pytest.mark.parametrize(
    ("events", "update"),
    [
        (["5", "4"], None),
        (["5", "nan", "4"], None),
        (["5", "inf", "nan"], 2),
        (["5", "3e17"], 2),
        (["5", "FloatingPointError: gradients are Nan/Inf"], 2),
        (["FloatingPointError: Minimum loss scale reached"], 1),
        (["5", "FloatingPointError: gradients are Nan/Inf", "$ fairseq-train again"], None),
    ],
)
def test_a_divergence_is_a_loss_that_does_not_come_back(tmp_path, events, update):
    record = 't | INFO | train_inner | {{"nll_loss": "{}", "num_updates": "{}"}}'
    lines = [e if " " in e else record.format(e, n) for n, e in enumerate(events, start=1)]
    (tmp_path / "train.log").write_text("\n".join(lines))
    assert read_log(tmp_path / "train.log").diverged_at == update


def test_a_rejected_choice_gets_a_suggestion():
    output = (
        "usage: fairseq-train [-h] [--arch ARCH]\n"
        "fairseq-train: error: argument -a: invalid choice: 'lsmt' (choose from 'a', 'lstm')\n"
    )
    assert rejected_arguments(output).endswith("invalid choice: 'lsmt' (did you mean lstm?)")
    assert rejected_arguments("RuntimeError: CUDA error: out of memory") is None


def test_times_add_up_over_attempts_and_leave_out_the_pause(tmp_path):
    def attempt(hour, resumed, update):
        return (
            f"$ fairseq-train\n| Loaded checkpoint x (epoch 1 @ {resumed} updates)\n"
            f"2024-01-01 {hour}:00:10 | INFO | fairseq.trainer | begin training epoch 1\n"
            f'2024-01-01 {hour}:01:00 | INFO | valid | {{"valid_num_updates": "{update}"}}\n'
            "# CPU seconds: 40.5\n"
        )

    path = tmp_path / "train.log"
    path.write_text(attempt(10, 0, 5) + attempt(17, 5, 10))
    assert [point["seconds"] for point in read_log(path).validations.values()] == [50, 100]
    assert read_log(path).cpu_seconds == 81
    path.write_text("$ fairseq-train, which was killed\n" + attempt(17, 0, 10))
    assert read_log(path).cpu_seconds is None
