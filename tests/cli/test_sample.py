import collections

import pytest
import torch
from scipy.stats import chisquare

from fairseq_ot.analysis.loading import load_model
from fairseq_ot.cli.main import main
from tests.toy import LANGUAGE_MODEL, MLE, train, train_flags

pytestmark = pytest.mark.slow

PAD, EOS = 1, 2


def checkpoint(folder, model, criterion=MLE, extra=""):
    flags = train_flags(model, criterion, f"--optimizer adam --lr 0.03 --max-update 8 {extra}")
    if criterion != MLE:
        del flags[flags.index("--label-smoothing") : flags.index("--label-smoothing") + 2]
    train([*flags, "--save-dir", str(folder), "--disable-validation"])
    return folder / "checkpoint_last.pt"


def sample(path, folder, flags):
    return main(["sample", str(path), "--out", str(folder), *flags.split()])


@pytest.mark.parametrize(
    ("model", "criterion", "extra"),
    [
        ("lstm_lm", MLE, ""),
        (f"{LANGUAGE_MODEL} --arch fconv_lm --decoder-layers [(8,3)]", MLE, "--lr 0.003"),
        ("transformer_lm", MLE, "--add-bos-token"),
        ("transformer_lm", "adaptive_loss", "--adaptive-softmax-cutoff 8 --ddp-backend legacy_ddp"),
    ],
)
def test_samples_follow_the_tempered_model(model, criterion, extra, tmp_path):
    path = checkpoint(tmp_path, model, criterion, extra)
    assert sample(path, tmp_path, "--count 6000 --max-length 2 --inverse-temperatures 1.5") == 0
    lines = (tmp_path / "alpha-1.5.txt").read_text().splitlines()
    trained = load_model(path, None)
    dictionary, start = trained.task.target_dictionary, [0, EOS] if "bos" in extra else [EOS]

    @torch.no_grad()
    def following(*tokens):
        output = trained.model(torch.tensor([[*start, *tokens]], device=trained.device))
        lprobs = trained.model.get_normalized_probs(output, log_probs=True)[0, -1].double().cpu()
        return (1.5 * lprobs).index_fill(0, torch.tensor(PAD), -torch.inf).softmax(0).tolist()

    expected = collections.Counter()
    for first, p in enumerate(following()):
        for second, q in enumerate(following(first)) if first != EOS else [(EOS, 1)]:
            words = (dictionary[token] for token in (first, second) if token != EOS)
            expected[" ".join(words)] += p * q * len(lines)
    common = [text for text, count in expected.items() if count > 10]
    tables = [[each[text] for text in common] for each in (collections.Counter(lines), expected)]
    assert len(lines) == 6000 and len(common) > 20
    assert chisquare(*([*table, len(lines) - sum(table)] for table in tables)).pvalue > 1e-4


def test_the_seed_decides_the_samples(tmp_path):
    path, texts = checkpoint(tmp_path, "lstm_lm"), []
    for flags in ("--seed 1", "--seed 1 --inverse-temperatures 2 1", "--seed 2"):
        sample(path, tmp_path, f"--count 20 {flags}")
        texts.append((tmp_path / "alpha-1.txt").read_text())
    assert texts[0] == texts[1] != texts[2]


def test_what_cannot_be_sampled_gets_one_line_and_no_file(tmp_path, capsys):
    path = checkpoint(tmp_path, "lstm")
    (tmp_path / "cut.pt").write_bytes(path.read_bytes()[:500])
    for given, flags, reason in [
        (path, "", "not a language model"),
        (path, f"--data {tmp_path}", "give --data"),
        (tmp_path / "cut.pt", "", "damaged"),
        (tmp_path / "none.pt", "", "not a file"),
        (path, "--inverse-temperatures 1 1.0000001", "share a file"),
    ]:
        capsys.readouterr()
        assert sample(given, tmp_path / "out", flags) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert reason in line and not list(tmp_path.glob("out/*"))


def test_a_diverged_model_gives_no_samples_and_no_exposure_gap(tmp_path, capsys):
    """Its weights may be NaN, or so large that its outputs are."""
    path, out = checkpoint(tmp_path, "transformer_lm", extra="--max-update 1"), tmp_path / "out"
    state = torch.load(path)
    for factor in 1e20, torch.nan:
        scaled = {name: each * factor for name, each in state["model"].items() if "weight" in name}
        torch.save(state | {"model": state["model"] | scaled}, path)
        for command in "sample", "exposure":
            capsys.readouterr()
            assert main([command, str(path), "--out", str(out / command)]) == 1
            (line,) = capsys.readouterr().err.splitlines()
            assert "diverged" in line and not [file for file in out.rglob("*") if file.is_file()]
