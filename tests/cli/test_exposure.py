import json
from statistics import fmean

import pytest
import torch

from fairseq_ot.analysis.loading import load_model
from fairseq_ot.cli.main import main
from tests.criterions.test_equations import Sentence
from tests.device.cases import NAT
from tests.toy import MLE, Toy, train, train_flags, write_corpus

pytestmark = pytest.mark.slow


def checkpoint(folder, model, extra=""):
    flags = train_flags(model, MLE, f"--optimizer adam --lr 1e-5 --max-update 1 {extra}")
    train([*flags, "--save-dir", str(folder), "--disable-validation"])
    return str(folder / "checkpoint_last.pt")


@pytest.mark.parametrize("model", ["transformer", "luong", "transformer_lm"])
def test_the_gap_is_that_of_decoding_each_sentence_alone(model, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("fairseq_ot.analysis.exposure._BATCH_TOKENS", 60)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    path, out = checkpoint(tmp_path, model), tmp_path / "gap.json"
    assert main(["exposure", path, "--split", "train", "--out", str(out)]) == 0
    trained = load_model(tmp_path / "checkpoint_last.pt", None)
    trained.task.load_dataset("train")
    sentences = [Sentence(Toy(trained.task, trained.model, None), row) for row in range(24)]
    forced = [each.states(each.target) for each in sentences]
    centre, distances = torch.cat(forced).mean(0), {}
    for sentence, reference in zip(sentences, forced, strict=True):
        for position, state in enumerate(sentence.states(sentence.free_running())):
            cosine = torch.cosine_similarity(state - centre, reference[position] - centre, 0)
            distances.setdefault(position, []).append(1 - cosine.item())
    found = json.loads(out.read_text())
    assert found["sentences"] == [len(each) for each in distances.values()]
    assert found["distances"] == pytest.approx(list(map(fmean, distances.values())), abs=1e-4)
    assert (
        found["distances"][1] > 1e-3 and f"{found['distances'][1]:.3f}" in capsys.readouterr().out
    )
    assert list(found["cosines"]) == ["encoder", "decoder"][model.endswith("_lm") :]


def test_what_cannot_be_measured_gets_one_line(tmp_path, capsys):
    path = checkpoint(tmp_path / "plain", "lstm")
    uneven = write_corpus(tmp_path)
    (uneven / "valid.x-y.y").write_text("w1\n")
    for arguments, reason in [
        ([path, "--split", "dev"], "cannot read the split 'dev'"),
        ([path, "--data", str(uneven)], "cannot read the split 'valid'"),
        ([path, "--out", ""], "is a folder"),
        ([path, "--out", path], "would overwrite"),
        ([checkpoint(tmp_path / "left", "lstm", "--left-pad-target")], "--left-pad-target"),
        ([checkpoint(tmp_path / "nat", NAT, "--criterion nat_loss")], "non-autoregressive"),
    ]:
        capsys.readouterr()
        assert main(["exposure", *arguments]) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert reason in line
