"""`fairseq-ot export`: the program on a folder's card translates as we do, without the plugin."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from fairseq_ot.cli.main import main
from fairseq_ot.corpora import DataConfig, PreparedCorpus, prepare_corpus
from fairseq_ot.experiments.launch.progress import Display
from fairseq_ot.experiments.store import checkpoints
from fairseq_ot.experiments.store.model import Model
from fairseq_ot.experiments.translation import translate

# Runs each card's program in its folder. With `copies`, the model only repeats its input.
STOCK = """
import json, os, sys
sys.modules["fairseq_ot"] = None
outputs = {}
for place, (text, copies) in json.loads(sys.argv[1]).items():
    os.chdir(place)
    exec(open("README.md", encoding="utf-8").read().split("```")[1].removeprefix("python"))
    if copies:
        copy = lambda tokens, *_, **__: [{"tokens": tokens}]
        model.generate = lambda x, *_, **__: list(map(copy, x)) if type(x) is list else copy(x)
    outputs[place] = translate(text)
print(json.dumps(outputs))
"""
TEXT = "Mr. Smith's well-known dog (a \"Collie\") isn't here, Zoë… It costs 3.5 € & barks."
PIECES = {"subwords": "sentencepiece", "vocab_size": 70}
MOSES = {"tokenizer": "moses"}
# The recipe's `data`, and the conventions that a named corpus or a given dictionary would bring.
CODECS = {
    "moses": (MOSES | {"subwords": "bpe", "vocab_size": 20}, {}),
    "lower case": (MOSES | PIECES | {"lowercase": True}, {}),
    "wmt": (MOSES | {"subwords": "bpe"}, {"aggressive": True, "escaped": True}),
    "tokenized": (PIECES, {"tokenized": True}),
    "short": (PIECES | {"cut_length": 9, "shared_subwords": False}, {}),
    "words": ({"subwords": "none", "vocab_size": 6}, {}),
    "gigaword": ({"subwords": "none", "vocab_size": 6}, {"tokenized": True, "unknown": "UNK"}),
    "mbert": ({"subwords": "mbert"}, {}),
}


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    for release in ("e3b0636", "346dad1", "a4cd2db"):
        shutil.unpack_archive(Path(__file__).parents[1] / "release" / f"{release}.tar.xz", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def exported(run, *arguments):
    """The folder, after it has been moved."""
    assert main(["export", run, *arguments, "--out", "out"]) == 0
    return Path("out").rename(f"{run} moved").absolute()


def with_codec(name, settings, conventions):
    """A run whose corpus is written otherwise, with one dictionary and embeddings of its size."""
    shutil.copytree("cut", name)
    model = Model.finished(name)
    Path("a.tsv").write_text(f"{TEXT}\t{TEXT[::-1]} barks. barks.\n", encoding="utf-8")
    files = dict.fromkeys(("train", "valid", "test"), "a.tsv")
    config = DataConfig(source="en", target="fr", drop_leaks=False, **files, **settings)
    manifest = prepare_corpus(config, model.folder.text).manifest
    manifest["conventions"] |= conventions
    manifest["config"]["corpus"] = name
    (model.folder.text / "corpus.json").write_text(json.dumps(manifest))
    corpus = PreparedCorpus.load(model.folder.text)
    tokens = corpus.encode(TEXT, "source", raw=True).split()[: corpus.codec.source_cut]
    known = {*tokens, "barks."} - {"<unk>"}
    for path in model.folder.dictionaries.values():
        path.write_text("".join(f"{token} 1\n" for token in sorted(known)), encoding="utf-8")

    def resized(state):
        for key, weights in state["model"].items():
            if key.endswith(("embed_tokens.weight", "output_projection.weight")):
                state["model"][key] = torch.ones(len(known) + 4, weights.shape[1])
        return state

    checkpoints.convert(model.checkpoint, model.checkpoint, resized)
    return corpus.decode(" ".join(tokens), detokenize=True)


@pytest.mark.slow
@pytest.mark.usefixtures("warm_fairseq")
def test_stock_fairseq_gives_what_translate_gives():
    jobs, expected = {}, {}
    for run, method in ("run", "sfot-c"), ("lexical", "lexical-ot"), ("nat", "nat-ot"):
        folder, model = str(exported(run, "--method", method)), Model.finished(run, method)
        model.decoding.pop("remove_repeats", None)
        jobs[folder] = "der Hund sieht ein Haus", False
        [expected[folder]] = translate(model, [jobs[folder][0]], Display())
    for name, codec in CODECS.items():
        copy, folder = with_codec(name, *codec), str(exported(name))
        jobs[folder], expected[folder] = (TEXT, True), copy
    argv = [sys.executable, "-c", STOCK, json.dumps(jobs)]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == expected
    assert all(expected.values())
    for name in ("lexical", "moses", "tokenized"):
        assert "= model.translate(text, beam=2)" in Path(f"{name} moved/README.md").read_text()
    assert "The hub leaves those in" in Path("nat moved/README.md").read_text()


def test_the_folder_has_the_weights_and_the_scores_but_no_optimizer_and_no_path(tmp_path):
    results = json.loads((path := Path("lexical/results.json")).read_text())
    results["signatures"]["bertscore"] = "nrefs:1|model:/study/my bert|layer:9"
    path.write_text(json.dumps(results))
    folder = exported("lexical", "--method", "lexical-ot")
    names = ["README.md", "dict.src.txt", "dict.tgt.txt", "model.pt", "sentencepiece.bpe.model"]
    assert sorted(path.name for path in folder.iterdir()) == names
    original = Model.finished("lexical", "lexical-ot").checkpoint
    paths = re.compile(rf"/study/|/release/|/tmp/|{re.escape(str(tmp_path))}".encode())
    assert paths.search(original.read_bytes())
    assert not any(paths.search(path.read_bytes()) for path in folder.iterdir())
    ours, theirs = map(checkpoints._load, (folder / "model.pt", original))
    torch.testing.assert_close(ours["model"], theirs["model"], rtol=0, atol=0)
    assert "last_optimizer_state" not in ours and "last_optimizer_state" in theirs

    card = (folder / "README.md").read_text()
    rows = {(row["method"], row["split"]): row["scores"] for row in results["rows"]}
    assert "{bleu:.2f} | {chrf:.2f} |".format(**rows["lexical-ot", "test"]) in card
    assert results["signatures"]["bleu"] in card and "model:my bert|" in card
    assert "| mle |" not in card and "fairseq loads this folder by itself" in card
    assert "beam 2, lenpen 1" in card


def test_scores_of_other_decoding_are_not_claimed():
    path = Model.finished("cut").output_settings
    path.write_text(path.read_text().replace('"beam": 2', '"beam": 5'))
    card = (exported("cut") / "README.md").read_text()
    assert "had not been scored" in card and "BLEU" not in card


def test_an_architecture_that_fairseq_lacks_says_where_it_is():
    card = (exported("lstm") / "README.md").read_text()
    assert "\nimport fairseq_ot\n" in card and "by itself" not in card
    path = Model.finished("cut").settings
    path.write_text(path.read_text().replace('"transformer"', '"mine"'))
    for name in ("mine/__init__.py", "mine/__pycache__/a.pyc"):
        Path("cut/user-dir", name).parent.mkdir(parents=True)
        Path("cut/user-dir", name).touch()
    folder = exported("cut")
    assert [path.name for path in (folder / "mine").iterdir()] == ["__init__.py"]
    assert 'user_dir=folder + "/mine"' in (folder / "README.md").read_text()


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("toy --out out", "toy is no run folder"),
        ("lexical --method lexical --out out", "did you mean lexical-ot"),
        ("lexical --out cut", "no empty folder"),
        ("lexical --out cut.yaml", "no empty folder"),
        ("cut --out out", "is damaged"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(words, reason, capsys):
    Model.finished("cut").checkpoint.write_bytes(b"")
    before = set(Path().rglob("*"))
    assert main(["export", *words.split()]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert reason in line and set(Path().rglob("*")) == before
