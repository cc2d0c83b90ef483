from fairseq_ot.experiments import logs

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
    curve = [(point["num_updates"], point.get("nll_loss")) for point in logs.history(log, "valid")]
    assert curve == [(10, 4), (20, 3), (30, None)]
    assert logs.latest_step(log) == {"epoch": 3, "update": 2.5, "num_updates": 25}


def test_a_rejected_choice_gets_a_suggestion():
    output = (
        "usage: fairseq-train [-h] [--arch ARCH]\n"
        "fairseq-train: error: argument -a: invalid choice: 'lsmt' (choose from 'a', 'lstm')\n"
    )
    assert logs.rejected_arguments(output).endswith("invalid choice: 'lsmt' (did you mean lstm?)")
    assert logs.rejected_arguments("RuntimeError: CUDA error: out of memory") is None
