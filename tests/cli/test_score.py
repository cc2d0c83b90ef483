import gzip
import io
import json
import statistics
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest

from fairseq_ot.cli.main import main

REFERENCE = "Der Bär schläft im Wald.\nWir gehen heute früh nach Hause.\nEs ist sehr schön hier.\n"
OUTPUT = "Der Bär schläft im Haus.\n\nEs ist sehr schön hier.\n"
LOG = "log\nD-2\t-1\tEs ist sehr schön hier.\nD-1\t-2\t\nD-0\t-1\tDer Bär schläft im Haus."
SGML = "<tstset>\n<doc>\n<seg id=1>{}</seg>\n<seg>{}</seg>\n<seg>{}</seg>\n</doc>\n</tstset>\n"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("ref").write_text(REFERENCE, encoding="utf-8")
    Path("hyp").write_text(OUTPUT, encoding="utf-8")


@pytest.fixture
def score(capsys):
    def run(*arguments):
        assert main(["score", *map(str, arguments), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


@pytest.mark.slow
def test_published_wmt17_scores(corpora, score):
    folder = corpora / "wmt_en_de" / "wmt17_systems"
    systems = score(*sorted(folder.glob("newstest*")), "--ref", folder / "ref.de.gz")["systems"]
    rounded = [[round(value, 1) for value in each["scores"].values()] for each in systems]
    assert rounded == [[26.6, 55.9], [20.8, 52.0], [26.7, 56.3]]
    assert systems[1]["p_values"]["bleu"] < 0.01 < 0.05 < systems[2]["p_values"]["bleu"]


def test_published_tokenized_bleu(corpora, score):
    folder = corpora / "iwslt15_en_vi"
    output, reference = folder / "system" / "tst2013.t2t_base.vi.gz", folder / "tst2013.vi.gz"
    result = score(output, "--ref", reference, "--metrics", "bleu", "--tokenize", "none")
    assert result["systems"][0]["scores"] == pytest.approx({"bleu": 27.69}, abs=0.005)


@pytest.mark.slow
def test_published_rouge(corpora, score):
    folder = corpora / "gigaword"
    output, reference = folder / "system" / "contextual_match.txt.gz", folder / "task1_ref0.txt.gz"
    scores = score(output, "--ref", reference, "--metrics", "rouge")["systems"][0]["scores"]
    assert scores == pytest.approx({"rouge1": 26.49, "rouge2": 10.06, "rougeL": 24.43}, abs=0.005)
    assert list(scores.values()) == pytest.approx([26.48, 10.05, 24.41], abs=0.03)  # Perl ROUGE


def test_json_has_every_score_and_its_p_value(score):
    result = score("hyp", "ref", "--ref", "ref", "--metrics", "rouge", "bleu", "chrf")
    baseline, perfect = result["systems"]
    names = ["bleu", "chrf", "rouge1", "rouge2", "rougeL"]
    assert (baseline["name"], baseline["p_values"]) == ("hyp", {})
    assert perfect["scores"] == pytest.approx(dict.fromkeys(names, 100))
    assert list(perfect["p_values"]) == names and next(iter(perfect["scores"])) == "rouge1"
    assert list(result["signatures"]) == ["bleu", "chrf", "rouge", "significance"]


@pytest.mark.parametrize("flags", [["--ref", "ref", "hyp"], ["--ref", "ref", "--ref", "hyp"]])
def test_several_references(flags, score):
    result = score("ref", *flags)
    assert result["signatures"]["bleu"].startswith("nrefs:2")


def test_seeds_give_mean_and_spread(score):
    alone = score("hyp", "--ref", "ref")["systems"][0]["scores"]["bleu"]
    arguments = ["hyp", "ref", "ref", "hyp", "--ref", "ref", "--seeds-per-system", 2]
    first, second = score(*arguments)["systems"]
    assert first["scores"]["bleu"] == pytest.approx((alone + 100) / 2)
    assert first["spread"]["bleu"] == pytest.approx(statistics.stdev([alone, 100]))
    assert second["p_values"] == {"bleu": 1, "chrf": 1}


@pytest.mark.parametrize(
    "content",
    [
        OUTPUT.replace("\n", "\r\n").encode("utf-8-sig"),
        OUTPUT.rstrip().encode("utf-16"),
        unicodedata.normalize("NFD", OUTPUT + "\n\n").encode(),
        gzip.compress(OUTPUT.encode(), mtime=0),
        LOG.encode(),
        SGML.format(*OUTPUT.splitlines()).encode(),
    ],
    ids=["windows", "utf-16", "decomposed", "gzip", "fairseq-generate", "sgml"],
)
def test_files_as_people_save_them_score_the_same(content, score):
    Path("saved").write_bytes(content)
    clean, saved = score("hyp", "saved", "--ref", "ref")["systems"]
    assert saved["scores"] == clean["scores"]


def test_the_table_shows_names_as_they_are(capsys):
    Path("[bold]x").write_text(OUTPUT * 4, encoding="utf-8")
    Path("ref").write_text(REFERENCE * 4, encoding="utf-8")
    assert main(["score", "ref", "[bold]x", "--ref", "ref"]) == 0
    output = capsys.readouterr()
    assert all(text in output.out for text in ("[bold]x", "100.00", "‡↓", "BLEU: nrefs:1|"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["short"], "short has 1 sentences, but ref has 3"),
        (["pieces"], "pieces has subword marks (##)"),
        (["absent"], "absent does not exist"),
        (["hyp", "--seeds-per-system", "2"], "1 files do not make systems of 2"),
        (["hyp", "--seeds-per-system", "0"], "do not make systems"),
        (["hyp", "--bertscore-layer", "0"], "need bertscore among --metrics"),
    ],
)
def test_mistakes_get_one_line(arguments, message, capsys):
    Path("short").write_text("one\n")
    Path("pieces").write_text("Der Ba ##er\nWir\nEs\n")
    assert main(["score", *arguments, "--ref", "ref"]) == 1
    output = capsys.readouterr()
    assert message in output.err
    assert (output.out, output.err.count("\n")) == ("", 1)


@pytest.mark.slow
def test_scoring_imports_neither_torch_nor_fairseq():
    program = """
import sys
from fairseq_ot.cli.main import main
assert main("score hyp ref --ref ref --metrics bleu chrf rouge".split()) == 0
assert main("diversity hyp --ref ref".split()) == 0
assert "matplotlib" not in sys.modules
open("log", "w").write('{"num_updates": "5"}')
assert main("score hyp --ref ref --logs log --report report".split()) == 0
print(sorted({"torch", "fairseq", "transformers"} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert done.stdout.splitlines()[-1] == b"[]"


def test_the_table_prints_in_an_ascii_locale(tmp_path, monkeypatch):
    path = tmp_path / "a.txt"
    path.write_text("one two three four\n")
    stdout = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    monkeypatch.setattr(sys, "stdout", stdout)
    assert main(["score", str(path), str(path), "--ref", str(path)]) == 0
    assert b"100.00" in stdout.buffer.getvalue() and rb"\u2020" in stdout.buffer.getvalue()


def test_as_given_scores_pieces_and_says_so(score):
    Path("hyp").write_text(REFERENCE.replace("sch", "sch@@ "), encoding="utf-8")
    joined, given = (score("hyp", "--ref", "ref", *flags) for flags in ([], ["--as-given"]))
    assert joined["systems"][0]["scores"]["bleu"] == pytest.approx(100)
    assert given["systems"][0]["scores"]["bleu"] < 60
    assert given["signatures"]["bleu"].endswith("|text:as-given")


@pytest.mark.parametrize(
    "command", ["score big --ref ref", "diversity hyp --ref big", "align --links big --gold big"]
)
def test_a_file_too_large_to_hold_is_refused(command, monkeypatch, capsys):
    monkeypatch.setattr("fairseq_ot.corpora.files.text.MAX_WHOLE_LINES", 100)
    Path("big").write_bytes(gzip.compress(b"0-0\n" * 101))
    assert main(command.split()) == 1
    assert "big is past the limit of 100 lines" in capsys.readouterr().err
