import json
from pathlib import Path

import pytest

from fairseq_ot.cli.main import main


@pytest.fixture
def diversity(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(samples, *flags, status=0):
        Path("samples").write_bytes(samples)
        Path("ref").write_text("a b c \n\nx y z \nq r s \n")
        assert main(["diversity", "samples", "--ref", "ref", *flags]) == status
        return capsys.readouterr()

    return run


def test_json_gives_the_chosen_order_and_the_set_sizes(diversity):
    result = json.loads(diversity(b"a b c\na b d\n", "--order", "2", "--json").out)
    # "a b d" matches 2 of 3 words and 1 of 2 bigrams of "a b c", and the reverse holds too.
    partial = (2 / 3 * 1 / 2) ** 0.5
    bleu, variety = (1 + partial) / 2, 1 - partial
    expected = {"bleu": bleu, "self_bleu": partial, "bleu_f1": 2 / (1 / bleu + 1 / variety)}
    assert {key: result[key] for key in expected} == pytest.approx(expected)
    assert result["orders"] == {"2": pytest.approx(expected)}
    assert "samples:2|references:3" in result["signature"]


def test_a_windows_file_prints_the_same_table(diversity):
    clean = diversity(b"a b c\na b d\n").out
    assert diversity("a b c \r\na  b d\r\n\r\n".encode("utf-16")).out == clean
    assert [line.split()[0] for line in clean.splitlines()[3:7]] == ["2", "3", "4", "5"]


def test_empty_samples_count_and_are_reported(diversity):
    output = diversity(b"a b c\n\nx y z\n", "--order", "3", "--json")
    assert json.loads(output.out)["bleu"] == pytest.approx(2 / 3)
    assert "1 of the 3 lines of samples are blank" in output.err


def test_blank_lines_that_only_part_the_samples_are_refused(diversity):
    spaced = b"a b c\n\nx y z\n\nq r s\n"
    assert "a blank line after every sample" in diversity(spaced, status=1).err
    assert "samples:5" in diversity(spaced, "--as-given").out


def test_an_empty_file_is_named(diversity):
    assert "samples is empty" in diversity(b"\n", status=1).err


def test_lines_that_end_in_carriage_returns_are_not_taken_for_one(diversity):
    assert "ends its lines in CR alone" in diversity(b"a b c\rx y z\rq r s\n", status=1).err


def test_pieces_are_joined_or_refused(diversity):
    words, pieces = (
        json.loads(diversity(text, "--json").out) for text in (b"ab c\nx y\n", b"a@@ b c\nx y\n")
    )
    assert pieces == words | {"signature": words["signature"] + "|pieces:joined"}
    assert "samples has subword marks" in diversity(b"a ##b c\nx y z\n", status=1).err
    assert "|text:as-given" in diversity(b"a ##b c\nx y z\n", "--as-given").out


def test_running_out_of_memory_gets_one_line(diversity, monkeypatch):
    def too_much(sentences):
        raise MemoryError

    monkeypatch.setattr("fairseq_ot.evaluation.diversity._encode", too_much)
    (line,) = diversity(b"a b c\nx y z\n", status=1).err.splitlines()
    assert "out of memory" in line
