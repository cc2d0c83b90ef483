import tempfile
from pathlib import Path

import pytest

from fairseq_ot.errors import UserError
from fairseq_ot.experiments.launch import command as commands
from fairseq_ot.experiments.launch import devices
from fairseq_ot.experiments.launch.devices import Slot
from fairseq_ot.experiments.recipe.loading import load_recipe
from fairseq_ot.experiments.store.study import Study


def first_model(name, *overrides):
    with tempfile.TemporaryDirectory() as empty:
        return Study(load_recipe(name, overrides), Path(empty), stages=[]).models[0]


def train_line(gpus, *overrides):
    launch = load_recipe("demo", overrides).launch
    slot = Slot(tuple(map(str, range(gpus))), threads=4)
    command = first_model("sinkhorn_wmt14_en_de").train(Path("/out/data/bin"), launch, slot)
    return " ".join(command.argv)


@pytest.mark.parametrize("count", range(1, 17))
@pytest.mark.parametrize("steps", [1, 2, 6])
def test_tokens_per_update_do_not_depend_on_the_devices(count, steps):
    flags = commands.split_batch({"max-tokens": 4096, "update-freq": steps}, count)
    batches = flags["update-freq"] * count
    assert 0 <= 4096 * steps - flags["max-tokens"] * batches < batches
    assert flags["max-tokens"] <= 4096


def test_sentences_must_divide_evenly():
    assert commands.split_batch({"batch-size": 128}, 4) == {"batch-size": 32, "update-freq": 1}
    with pytest.raises(UserError, match="does not split evenly over 3"):
        commands.split_batch({"batch-size": 128}, 3)


@pytest.mark.parametrize(("size", "processes"), [(40, 2), (48, 4), (128, 4), (20, 1), (7, 1)])
def test_fairseq_makes_batches_of_the_size_that_the_recipe_gives(size, processes):
    from fairseq.data.data_utils import batch_by_size

    flags = commands.split_batch(first_model("demo", f"train.batch-size={size}").flags, processes)
    multiple = flags.get("required-batch-size-multiple", 8)
    batches = batch_by_size(range(999), lambda _: 1, None, None, flags["batch-size"], multiple)
    assert len(batches[0]) * processes == size


def test_one_gpu_accumulates_and_several_use_torchrun():
    alone, four = train_line(1), train_line(4)
    assert "--max-tokens 4096 --update-freq 2" in alone and "torchrun" not in alone
    assert "torchrun --nnodes 1 --nproc-per-node 4 --standalone" in four
    assert "--max-tokens 2048 --update-freq 1" in four and "gloo" not in four
    with pytest.raises(UserError, match="a job has 1 GPU"):
        train_line(1, "launch.processes=2")


def test_nodes_are_reached_through_the_prefix():
    line = train_line(4, "launch={nodes: 2, rendezvous: 'first:29400', prefix: [srun]}")
    assert line.startswith("srun ") and "--rdzv-endpoint first:29400" in line
    assert "--distributed-world-size 8" in line and "--max-tokens 1024" in line


def test_a_fairseq_without_scripts_is_started_as_a_module(monkeypatch, tmp_path):
    monkeypatch.setattr(commands.sysconfig, "get_path", lambda name: str(tmp_path))
    assert " -m torch.distributed.run " in train_line(2)
    assert " 127.0.0.1 -m fairseq_cli.train /out/data/bin " in train_line(2)


def test_values_become_single_words():
    flags = {"a": True, "b": False, "c": None, "d": 0, "e": -1e-9, "f": "x; y", "g": {"beam": 1}}
    expected = ["--a", "--d", "0", "--e=-1e-09", "--f", "x; y", "--g", '{"beam": 1}']
    assert commands.Command("train", None, flags).arguments == expected


@pytest.mark.parametrize(
    ("gpus", "jobs", "expected"),
    [
        ("2357", 1, ["2357"]),
        ("2357", 2, ["23", "57"]),
        ("23", 3, ["2", "3", "2"]),
        ("", 2, ["", ""]),
    ],
)
def test_jobs_share_the_gpus(gpus, jobs, expected):
    assert ["".join(slot.gpus) for slot in devices.share(gpus, 8, jobs)] == expected


def test_mbarts_tags_keep_their_ids_in_training_and_decoding():
    task = "train={task: translation_from_pretrained_bart, langs: '%s'}"
    model = first_model("demo", task % "cs, de,en,fr")
    assert model.flags["langs"] == "cs,src,tgt,fr"
    assert "--langs cs,src,tgt,fr" in model.generate("test", Slot((), 1)).line()
    with pytest.raises(UserError, match=r"source is de, which train\.langs lacks"):
        first_model("demo", task % "de_DE,en_XX")
