import pytest

from fairseq_ot.corpora import DataConfig, Inputs


def needs(data_dir=None, **settings):
    return Inputs(DataConfig(source="de", target="en", **settings), data_dir).needs()


def test_only_what_the_cache_lacks_is_downloaded(tmp_path):
    before = needs(corpus="wmt16")
    assert len(before.downloads) == 4 and not list(tmp_path.iterdir())
    assert f"about 1.7 GB in {before.cache}" in "\n".join(before.lines())
    before.cache.mkdir(parents=True)
    (before.cache / "training-parallel-commoncrawl.zip").touch()
    after = needs(corpus="wmt16", max_train=1000)
    assert before.download_bytes - after.download_bytes == 918_000_000
    assert after.prepared_bytes < before.prepared_bytes / 100


def test_a_folder_without_the_corpus_is_a_problem(tmp_path):
    found = needs(tmp_path, corpus="multi30k")
    assert found.downloads == [] and "multi30k needs train.de" in found.problems[0]


def test_every_missing_file_is_named(tmp_path):
    (tmp_path / "a.tsv").write_text("x\ty\n")
    files = {"valid": "b.tsv", "more_tests": {"news": "c"}, "subword_model": "d.model"}
    problems = needs(tmp_path, train="a.tsv", test=5, **files).problems
    assert [problem.split()[-3] for problem in problems] == [
        "data.valid",
        "data.more_tests.news",
        "data.subword_model",
    ]
    assert "data.binarized" in needs(tmp_path, binarized="absent").problems[0]


@pytest.mark.slow
def test_the_disk_is_about_right(prepare):
    folder = prepare(corpus="synthetic", references="tokenized", subwords="sentencepiece").folder
    text = sum(path.stat().st_size for path in folder.iterdir())
    # fairseq's binary files add about two fifths.
    assert needs(corpus="synthetic").prepared_bytes == pytest.approx(1.4 * text, rel=0.5)
