from fairseq_ot.cli.main import main


def test_the_demo_prints_scores_and_translations(workspace, capsys):
    assert main(["demo", "--out", str(workspace.out)]) == 0
    printed = capsys.readouterr().out
    methods = [row["method"] for row in workspace.results["rows"]]
    assert methods == ["mle", "tfot", "sfot-c", "sd-hidden"]
    first = (workspace.out / "data" / "text" / "test.reference.txt").read_text().split("\n")[0]
    assert "synthetic" in printed and "BLEU" in printed
    assert f"reference  {first}\n" in printed and f"sd-hidden  {first}\n" in printed
