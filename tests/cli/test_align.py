import json
import shutil
from xml.etree import ElementTree

import pytest

from fairseq_ot.cli.main import main
from tests.toy import MLE, train, train_flags

PAIRS = "w1 w2 w3 ||| w3 w1 w2\n\nw4 w5 ||| w4 w5\nw6 |||\nw7 w8 w9 w0 ||| w0 w9 w8 w7\n"
LINKS = "0-1 1-2 2-0\n\n0-0 1-1\n\n0-3 1-2 2-1 3-0\n"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its embeddings are shared, so a word's best partner is itself."""
    folder = tmp_path_factory.mktemp("model")
    flags = train_flags("prenorm", MLE, "--optimizer adam --lr 0.001 --max-update 1")
    train([*flags, "--save-dir", str(folder)])
    return folder / "checkpoint_last.pt"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pairs").write_text(PAIRS)
    (tmp_path / "gold").write_text(LINKS)


def align(*words):
    return main(["align", *map(str, words)])


def test_it_reproduces_the_published_error_rate(corpora, capsys):
    folder = corpora / "alignments"
    files = ("--links", folder / "enfr.awesome-align.out.gz", "--gold", folder / "enfr.gold.gz")
    assert align(*files) == 1
    assert "--gold-first-index 1" in capsys.readouterr().err
    assert align(*files, "--gold-first-index", 1) == 0
    assert "AER 4.1," in capsys.readouterr().out


def test_possible_links_count_for_precision_alone(tmp_path, capsys):
    (tmp_path / "gold").write_text("0-0 1-1 2p2 3?3\n")
    (tmp_path / "links").write_text("0-0 2-2 4-4\n")
    assert align("--links", "links", "--gold", "gold", "--json") == 0
    scores = json.loads(capsys.readouterr().out)["systems"][0]["scores"]
    assert scores == pytest.approx({"aer": 40, "precision": 200 / 3, "recall": 50})


def test_links_that_count_from_one_need_their_flag(tmp_path, capsys):
    (tmp_path / "links").write_text("1-1 2-2 3-3\n1-2 2-1\n")
    flags = ("--links", "links", "--gold", "links", "--gold-first-index", 1)
    assert align(*flags) == 1
    assert "--links-first-index 1" in capsys.readouterr().err
    assert align(*flags, "--links-first-index", 1) == 0
    assert "AER 0.0," in capsys.readouterr().out


def test_links_with_the_target_first_are_refused(tmp_path, capsys):
    (tmp_path / "gold").write_text("0-1 1-2 2-3\n")
    (tmp_path / "links").write_text("1-0 2-1 3-2\n")
    assert align("--links", "links", "--gold", "gold") == 1
    assert "put the source first" in capsys.readouterr().err


def test_links_error_rates_and_heat_maps_for_two_checkpoints(model, tmp_path, capsys):
    for name in ("mle", "$ot&"):
        (tmp_path / name).mkdir()
        shutil.copy(model, tmp_path / name / "best.pt")
    capsys.readouterr()
    flags = ("--pairs", "pairs", "--gold", "gold", "--out", "out", "--plot", 5, "--json")
    assert align("mle/best.pt", "$ot&/best.pt", *flags) == 0
    systems = json.loads(capsys.readouterr().out)["systems"]
    assert [(each["name"], each["scores"]["aer"]) for each in systems] == [("mle", 0), ("$ot&", 0)]
    assert (tmp_path / "out" / "mle.pharaoh").read_text() == LINKS
    texts = [node.text for node in ElementTree.parse("out/pair-5.svg").iterfind(".//{*}text")]
    assert {"mle", "$ot&"} <= set(texts) and texts.count("w7") == 4


@pytest.mark.parametrize(
    ("pair", "reason"),
    [
        ("w1@@ w2 ||| w1 w2 w3 w4", "the source has subword"),
        ("w1 w2 w3 w4 w5 ||| 小猫在晒太阳", "the target is in Chinese"),
    ],
)
def test_text_whose_spaces_do_not_part_words_is_refused(pair, reason, model, tmp_path, capsys):
    (tmp_path / "pairs").write_text(pair, encoding="utf-8")
    assert align(model, "--pairs", "pairs", "--out", "out", "--plot") == 1
    assert reason in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_plans_that_did_not_converge_give_no_links(model, tmp_path, capsys, monkeypatch):
    def give_up(aligner, pairs):
        pairs[0].converged = False

    monkeypatch.setattr("fairseq_ot.analysis.alignment.aligner.Aligner.solve", give_up)
    assert align(model, "--pairs", "pairs", "--out", "out") == 1
    assert "raise --epsilon" in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_two_windows_files_give_what_one_clean_file_gives(model, tmp_path):
    sides = zip(*(f"{line}|||".split("|||")[:2] for line in PAIRS.splitlines()), strict=True)
    for name, lines in zip("st", sides, strict=True):
        (tmp_path / name).write_bytes(("\r\n".join(lines) + "\r\n\r\n").encode("utf-16"))
    for out, files in (("one", ["pairs"]), ("two", ["s", "t"])):
        assert align(model, "--pairs", *files, "--out", out, "--features", "hidden", "--plot") == 0
    one, two = ((tmp_path / out / "checkpoint_last.pharaoh").read_text() for out in ("one", "two"))
    assert one == two and one.count("\n") == 5 and "-" in one


@pytest.mark.parametrize(
    ("name", "text", "flags", "reason"),
    [
        ("pairs", PAIRS.replace("w5 |||", "w5"), (), "line 3: expected"),
        ("pairs", PAIRS.replace("w4", "w4 " * 2000), (), "pair 3 is over 1000 tokens"),
        ("pairs", PAIRS.replace("w", "v"), (), "lacks 100% of the tokens"),
        ("pairs", PAIRS, ("--plot", 4), "line 4 holds no sentence pair"),
        ("gold", LINKS + "0-0\n", (), "has 5 lines but gold has 6"),
        ("gold", LINKS.replace("1-1", "1:1"), (), "line 3: '1:1' is no link"),
        ("gold", LINKS.replace("1-1", "1-2"), (), "line 3: a link points past"),
        ("gold", LINKS, ("--gold-first-index", 1), "links position 0"),
    ],
    ids=range(8),
)
def test_bad_input_gets_one_line_and_no_output(name, text, flags, reason, model, tmp_path, capsys):
    (tmp_path / name).write_text(text)
    capsys.readouterr()
    assert align(model, "--pairs", "pairs", "--gold", "gold", "--out", "out", *flags) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert reason in line and not (tmp_path / "out").exists()
