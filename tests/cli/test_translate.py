"""`fairseq-ot translate`, on a run folder that an earlier release made somewhere else."""

import dataclasses
import io
import shutil
from pathlib import Path

import pytest

from fairseq_ot.cli.main import main
from fairseq_ot.corpora import read_lines
from fairseq_ot.experiments.finished import open_model
from fairseq_ot.experiments.progress import Display
from fairseq_ot.experiments.translation import _source_limit, translate

MODEL = Path("run/models/sfot-c/seed-1")


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).parents[1] / "release" / "e3b0636.tar.xz", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    Path("input.txt").write_text("ein Hund\n")


@pytest.mark.slow
def test_the_test_source_gives_the_runs_own_output():
    assert main(["translate", "run", "run/data/text/test.source.txt", "--out", "new/out.txt"]) == 0
    assert Path("new/out.txt").read_bytes() == (MODEL / "outputs/test.txt").read_bytes()


@pytest.mark.slow
def test_long_and_strange_input_is_translated_with_progress_and_warnings(capsys):
    sources = list(read_lines("run/data/text/test.source.txt"))
    lines = [*(sources * 200)[:200], "", "собака бежит по лугу " * 400]
    Path("input.txt").write_text("\n".join(lines), encoding="utf-8")
    assert main(["translate", "run", "input.txt"]) == 0
    printed = capsys.readouterr()
    outputs = printed.out.splitlines()
    assert [bool(line) for line in outputs] == [bool(line) for line in lines]
    for message in ("1 line(s) were cut, first line 202", "are unknown to the", "of 201 lines"):
        assert message in printed.err


@pytest.mark.slow
def test_a_line_over_the_batch_size_is_read_whole(capsys):
    model = open_model("run")
    model = dataclasses.replace(model, flags=model.flags | {"max-tokens": 3})
    [output] = translate(model, [next(read_lines("run/data/text/test.source.txt"))], Display())
    assert output and "cut" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "limit"),
    [
        ({}, 1022),
        ({"max-source-positions": 256}, 255),
        ({"max-source-positions": 256, "task": "translation_lev"}, 254),
        ({"task": "translation_from_pretrained_bart", "prepend-bos": True}, 1021),
    ],
)
def test_a_cut_line_leaves_room_for_what_the_task_adds(flags, limit):
    assert _source_limit(dataclasses.replace(open_model("run"), flags=flags)) == limit


SGML = b'<srcset setid="a">\n<doc docid="b">\n<seg id="1"> </seg>\n</doc>\n</srcset>\n'


@pytest.mark.parametrize(
    ("text", "expected"), [(b"", ""), (b"\n \r\n\xef\xbb\xbf\n", "\n\n\n"), (SGML, "\n")]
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
        ("run missing.txt", "missing.txt does not exist"),
        (f"run {MODEL}/checkpoints/checkpoint_best.pt", "checkpoint_best.pt"),
        ("run input.txt --out ./input.txt", "would overwrite the input"),
        ("run input.txt --out toy", "is not a file"),
    ],
)
def test_bad_input_gets_one_line(words, reason, capsys):
    assert main(["translate", *words.split()]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert reason in line and Path("input.txt").read_text() == "ein Hund\n"


@pytest.mark.slow
def test_a_damaged_checkpoint_gets_one_line_and_the_output_file_is_kept(capsys):
    (MODEL / "checkpoints/checkpoint_best.pt").write_bytes(b"")
    Path("input.txt").write_text(next(read_lines("run/data/text/test.source.txt")))
    Path("out.txt").write_text("kept")
    assert main(["translate", "run", "input.txt", "--out", "out.txt"]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert "check that the run folder is whole" in line and Path("out.txt").read_text() == "kept"
