"""`fairseq-ot translate`, on a run folder that an earlier release made somewhere else."""

import dataclasses
import io
import json
import shutil
from pathlib import Path

import pytest

from fairseq_ot.cli.main import main
from fairseq_ot.corpora import PreparedCorpus, read_lines
from fairseq_ot.experiments.launch.progress import Display
from fairseq_ot.experiments.store.model import Model
from fairseq_ot.experiments.translation import source_limit, translate

MODEL = Path("run/models/sfot-c/seed-1")


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).parents[1] / "release" / "e3b0636.tar.xz", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    Path("input.txt").write_text("ein Hund\n")


@pytest.mark.slow
@pytest.mark.usefixtures("warm_fairseq")
def test_strange_input_is_translated_line_for_line_with_progress_and_a_warning(capsys):
    sources = list(read_lines("run/data/text/test.source.txt"))
    lines = [*(sources * 100)[:100], *["собака бежит по лугу"] * 100, "", "\u200b", "ein Hund"]
    Path("input.txt").write_text("\n".join(lines), encoding="utf-8")
    assert main(["translate", "run", "input.txt"]) == 0
    printed = capsys.readouterr()
    assert [bool(line) for line in printed.out.splitlines()] == [True] * 200 + [False, False, True]
    assert "are unknown to the" in printed.err and "of 201 lines" in printed.err


@pytest.mark.slow
@pytest.mark.usefixtures("warm_fairseq")
def test_a_long_line_is_cut_where_the_recipe_asks_and_then_fits_any_batch(capsys):
    model = Model.finished("run")
    flags = {"max-tokens": 3, "truncate-source": True, "max-source-positions": 20}
    model.decoding["generate"] |= flags
    assert translate(model, ["der Hund sieht ein Haus " * 9], Display()) != [""]
    assert "cut to 19 tokens" in capsys.readouterr().err


@pytest.mark.parametrize(("cut_scored", "length"), [(True, 3), (False, None)])
def test_new_text_is_cut_as_the_scored_sources_were(cut_scored, length, monkeypatch):
    manifest = json.loads((path := Path("run/data/text/corpus.json")).read_text())
    manifest["config"] |= {"cut_length": 3, "cut_scored": cut_scored}
    path.write_text(json.dumps(manifest))
    given = []

    def generate(command, *_):
        given.extend((command.subject / "new.src-tgt.src").read_text().split())
        return [""]

    monkeypatch.setattr("fairseq_ot.experiments.translation._generate", generate)
    translate(Model.finished("run"), ["ein " * 8], Display())
    whole = PreparedCorpus.load(path.parent).encode("ein " * 8, "source").split()
    assert given == whole[:length] and len(whole) >= 8


@pytest.mark.parametrize(
    ("flags", "limit"),
    [
        ({}, 1022),
        ({"max-source-positions": 256}, 255),
        ({"max-source-positions": 64, "task": "translation_lev"}, 62),
        ({"task": "translation_lev"}, 253),
        ({"task": "translation_from_pretrained_bart", "prepend-bos": True}, 1021),
    ],
)
def test_the_limit_leaves_room_for_what_the_task_adds(flags, limit):
    model = dataclasses.replace(Model.finished("run"), flags=flags)
    assert source_limit(model, PreparedCorpus.load(model.folder.text)) == limit


SGML = b'<srcset setid="a">\n<doc docid="b">\n<seg id="1"> </seg>\n</doc>\n</srcset>\n'


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (b"", ""),
        (b"\n \r\n\xef\xbb\xbf\n", "\n\n\n"),
        (SGML, "\n"),
        ("\u200b\u00ad \u2060\u3164\ufe0f\n".encode(), "\n"),
    ],
)
def test_input_without_words_needs_no_model(text, expected, capsys, monkeypatch):
    (MODEL / "checkpoints/checkpoint_best.pt").write_bytes(b"")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text)))
    assert main(["translate", "run"]) == 0
    assert capsys.readouterr().out == expected


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("toy input.txt", "toy is no run folder"),
        ("run input.txt --method sfot", "did you mean sfot-c"),
        ("run input.txt --seed 2", "no finished seed 2"),
        ("run long.txt", "line 2 has"),
        ("run records", "the input holds JSON"),
        ("run missing.txt", "missing.txt does not exist"),
        (f"run {MODEL}/checkpoints/checkpoint_best.pt", "checkpoint_best.pt"),
        ("run input.txt --out ./input.txt", "would overwrite the input"),
        ("run input.txt --out toy", "is not a file"),
    ],
)
def test_bad_input_gets_one_line(words, reason, capsys):
    Path("long.txt").write_text("ein Hund\n" + "ein Haus " * 600)
    Path("records").write_text('{"id": 1, "text": "ein Hund"}\n')
    assert main(["translate", *words.split()]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert reason in line and Path("input.txt").read_text() == "ein Hund\n"


@pytest.mark.slow
@pytest.mark.usefixtures("warm_fairseq")
def test_a_damaged_checkpoint_gets_one_line_and_the_output_file_is_kept(capsys):
    (MODEL / "checkpoints/checkpoint_best.pt").write_bytes(b"")
    Path("input.txt").write_text(next(read_lines("run/data/text/test.source.txt")))
    Path("out.txt").write_text("kept")
    assert main(["translate", "run", "input.txt", "--out", "out.txt"]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert "check that the run folder is whole" in line and Path("out.txt").read_text() == "kept"
