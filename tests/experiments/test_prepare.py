"""The prepare stage with the real fairseq-preprocess, called in this process."""

import json
import logging
import shutil

import pytest
from fairseq import options
from fairseq.data import Dictionary, data_utils
from fairseq_cli import preprocess

from fairseq_ot.corpora import PreparedCorpus
from fairseq_ot.experiments.stages import prepare

NEWS = ("--set", "data.more_tests.news=news.tsv")
FROM_BINARY = (
    "data.columns=null",
    "data.binarized=data-bin",
    "data.train=null",
    "data.valid=null",
    "data.test=null",
)


def binarize(*arguments):
    logging.disable()
    try:
        preprocess.main(options.get_preprocessing_parser().parse_args(list(map(str, arguments))))
    finally:
        logging.disable(logging.NOTSET)


@pytest.fixture
def workspace(workspace, monkeypatch):
    def in_this_process(study, command):
        shutil.rmtree(command.flags["destdir"], ignore_errors=True)
        binarize(*command.arguments)

    monkeypatch.setattr(prepare, "binarize", in_this_process)
    (workspace.root / "news.tsv").write_text("das ist neu\tthis is the line\nEnde\tthe end\n")
    workspace.binary = workspace.out / "data" / "bin"
    return workspace


def sentences(folder, split, ending=".src-tgt.tgt", dictionary="dict.tgt.txt"):
    """What fairseq itself reads."""
    symbols = Dictionary.load(str(folder / dictionary))
    dataset = data_utils.load_indexed_dataset(str(folder / (split + ending)), symbols)
    return [symbols.string(dataset[index]) for index in range(len(dataset))]


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def test_a_set_is_added_to_a_finished_run_and_nothing_else_changes(workspace):
    workspace.run()
    before = stamps(workspace.out / "data") | stamps(workspace.out / "models")
    assert "Examples: 2 news" in workspace.run(*NEWS, stages="prepare train")
    assert workspace.calls("train") == []
    assert before.items() <= (after := stamps(workspace.out)).items()
    assert sentences(workspace.binary, "news") == ["this is the line", "the end"]

    (workspace.root / "news.tsv").unlink()
    assert "reusing the prepared ones" in workspace.run(*NEWS, stages="prepare")
    assert stamps(workspace.binary).items() <= after.items()


def test_a_changed_set_is_prepared_again_and_its_outputs_are_kept_aside(workspace):
    workspace.run(*NEWS, stages="prepare train")
    outputs = workspace.model() / "outputs"
    outputs.mkdir()
    (outputs / "news.txt").write_text("old\n")
    shutil.copyfile("news.tsv", "renamed.tsv")
    workspace.run("--set", "data.more_tests.news=renamed.tsv", stages="prepare")
    assert (outputs / "news.txt").exists()
    assert "is not prepared" in workspace.run(*NEWS, stages="generate", fails=True)

    (workspace.root / "news.tsv").write_text("Ende\tend\n")
    workspace.run(*NEWS, stages="prepare")
    assert sentences(workspace.binary, "news") == ["end"]
    assert [(path.name, path.read_text()) for path in outputs.iterdir()] == [
        ("news.old-1.txt", "old\n")
    ]


def test_another_test_set_is_pointed_to_more_tests(workspace):
    workspace.run(stages="prepare train")
    assert "data.more_tests" in workspace.run("--set", "data.test=news.tsv", fails=True)


def test_a_language_model_gets_further_sets_too(workspace):
    workspace.run(*NEWS, "data.source=null", "data.columns=[2]", stages="prepare")
    assert sentences(workspace.binary, "news", "", "dict.txt") == ["this is the line", "the end"]


def test_own_dictionary_keeps_its_ids(workspace):
    words = ["unused", "Ende", "das", "ist", "train", "this", "is", "line", "the", "end"]
    entries = [f"{word} 1" for word in words] + ["<unk> 1 #fairseq:overwrite"]
    (workspace.root / "dict.txt").write_text("\n".join(entries))
    workspace.run("--set", "data.dictionary=dict.txt", "--dry-run", stages="prepare")
    assert "--joined-dictionary" in workspace.printed  # the check of the recipe's flags wants it
    workspace.run(*NEWS, "data.dictionary=dict.txt", stages="prepare")
    symbols = Dictionary.load("dict.txt").symbols
    assert prepare.symbols(workspace.binary / "dict.tgt.txt") == symbols
    assert Dictionary.load(str(workspace.binary / "dict.src.txt")).symbols == symbols

    workspace.run("--set", "data.dictionary=dict.txt", stages="train")
    (workspace.root / "dict.txt").write_text("\n".join(entries[1:]))
    assert "dictionaries" in workspace.run("--set", "data.dictionary=dict.txt", fails=True)


@pytest.fixture
def data_bin(workspace):
    """Made for the other direction, as fairseq allows."""

    def make(*flags):
        for split, count in (("train", 30), ("valid", 3), ("test", 4)):
            for code, text in (("de", "d@@ er H@@ und {}\n"), ("en", "the d@@ og {}\n")):
                lines = (text.format(number) for number in range(count))
                (workspace.root / f"{split}.{code}").write_text("".join(lines))
        prefixes = [f"--{split}pref={split}" for split in ("train", "valid", "test")]
        binarize("-s", "en", "-t", "de", *prefixes, "--destdir", "data-bin", *flags)
        return workspace.root / "data-bin"

    return make


@pytest.mark.parametrize("kind", ["mmap", "lazy"])
def test_a_data_bin_folder_keeps_its_ids_and_gives_references(workspace, data_bin, kind):
    folder = data_bin("--joined-dictionary", "--dataset-impl", kind)
    before = stamps(folder)
    workspace.run("--set", *FROM_BINARY, "data.subwords=bpe", stages="prepare")
    assert stamps(folder) == before
    assert (workspace.binary / "dict.tgt.txt").read_text() == (folder / "dict.en.txt").read_text()
    assert sentences(workspace.binary, "train") == [f"the d@@ og {n}" for n in range(30)]
    corpus = PreparedCorpus.load(workspace.out / "data" / "text")
    assert corpus.references("test").read_text() == "".join(f"the dog {n}\n" for n in range(4))


def test_the_codes_of_a_data_bin_folder_may_be_named_after_training(workspace, data_bin):
    data_bin("--joined-dictionary")
    settings = ("--set", *FROM_BINARY, "data.subwords=bpe")
    workspace.run(*settings, stages="prepare train")
    assert "data.subword_model" in workspace.run(*settings, NEWS[1], fails=True)
    (workspace.root / "codes").write_text("#version: 0.2\nt h\nth e</w>\no g</w>\n")
    (workspace.root / "news.tsv").write_text("der Hund\tthe dog\n")
    workspace.run(*settings, NEWS[1], "data.subword_model=codes", stages="prepare train")
    assert workspace.calls("train") == []
    assert sentences(workspace.binary, "news") == ["the d@@ og"]


def test_a_data_bin_folder_can_have_its_test_set_held_out(workspace, data_bin):
    data_bin("--joined-dictionary")
    workspace.run("--set", *FROM_BINARY, "data.subwords=bpe", "data.test=5", stages="prepare")
    manifest = json.loads((workspace.out / "data" / "text" / "corpus.json").read_text())
    assert manifest["sizes"] == {"train": 25, "valid": 3, "test": 5}


def test_what_is_wrong_with_a_data_bin_folder_is_named(workspace, data_bin):
    folder = data_bin()

    def refusal(*settings):
        return workspace.run("--set", *FROM_BINARY, *settings, stages="prepare", fails=True)

    assert "set data.subwords: bpe" in refusal()
    assert "holds en-de" in refusal("data.source=fr")
    assert "different dictionaries" in refusal("data.subwords=bpe")
    (folder / "dict.en.txt").write_text("d@@ 1\n")
    assert "was not made with" in refusal("data.subwords=bpe")
    (folder / "test.en-de.en.bin").unlink()
    assert "set data.test" in refusal("data.subwords=bpe")
