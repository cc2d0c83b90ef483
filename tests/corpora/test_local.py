import csv
import gzip
import io
import json
import unicodedata

import pytest

from fairseq_ot.errors import UserError

PAIRS = [
    ("Schöne Grüße, Welt", "Best wishes, world"),
    ('"Halt!", rief er; nichts', '"Stop!" he cried; nothing'),
    ('Ein 5" Rohr &amp; NA', 'A 5" pipe &amp; null'),
    ("1984", "1984"),
]
GERMAN, ENGLISH = map(list, zip(*PAIRS, strict=True))


def written(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def raw_tsv(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def quoted_as_by_excel(cell):
    return '"' + cell.replace('"', '""') + '"' if "," in cell or '"' in cell else cell


def json_lines(make):
    return "\n\n".join(json.dumps(make(*pair)) for pair in PAIRS)


def decomposed(text):
    return unicodedata.normalize("NFD", text)


HEADED = [("de", "en"), *PAIRS]
WIDE = [("id", "English", "Deutsch"), *((str(n), en, de) for n, (de, en) in enumerate(PAIRS))]
TABLES = {
    "bare.tsv": (raw_tsv(PAIRS), None),
    "bare.txt": (raw_tsv(PAIRS), None),
    "headed.tsv": (raw_tsv([(" EN ", "De"), *(pair[::-1] for pair in PAIRS)]), None),
    "blank-rows.tsv": (raw_tsv([("",), *HEADED[:2], ("", ""), *HEADED[2:], ("",)]), None),
    "spreadsheet.tsv": (written(HEADED, delimiter="\t"), None),
    "all-quoted.tsv": (written(HEADED, delimiter="\t", quoting=csv.QUOTE_ALL), None),
    "excel.tsv": (raw_tsv([map(quoted_as_by_excel, row) for row in HEADED]), None),
    "numbered.tsv": (raw_tsv(WIDE[1:]), ["3", "2"]),
    "bare.csv": (written(PAIRS), None),
    "roles.csv": (written([("source", "target"), *PAIRS]), None),
    "semicolons.csv": ("sep=;\n" + written(HEADED, delimiter=";"), None),
    "titled.csv": ("Export of 1 May, 2024\n\n" + written(WIDE), ["Deutsch", "English"]),
    "broken-cell.csv": (written(HEADED).replace("Grüße, ", "Grüße,\n"), None),
    "flat.jsonl": (json_lines(lambda de, en: {"b": en, "a": decomposed(de)}), ["a", "b"]),
    "nested.jsonl": (json_lines(lambda de, en: {"translation": {"de": de, "en": en}}), None),
}


@pytest.mark.parametrize("name", TABLES)
def test_every_table_gives_the_same_corpus(prepare, lines, tmp_path, name):
    text, columns = TABLES[name]
    (tmp_path / name).write_bytes(text.encode())
    (tmp_path / f"{name}.gz").write_bytes(gzip.compress(text.encode("utf-16")))
    corpus = prepare(train=f"{name}.gz", valid=name, test=[name], columns=columns)
    assert lines(corpus.folder / "train.src") == lines(corpus.sources("test")) == GERMAN
    assert lines(corpus.folder / "train.tgt") == lines(corpus.references("test")) == ENGLISH
    assert any("no header" in warning for warning in corpus.warnings) == name.startswith("bare")
    assert "Grüße" not in (corpus.folder / "corpus.json").read_text(encoding="utf-8")


def test_several_corpora_are_read_in_turn(prepare, lines, tmp_path):
    files = {
        "a.de": "a",
        "a.en": "A",
        "b.de.txt": "b",
        "b.en.txt": "B",
        "c.tsv": "c\tC",
        "d.csv": "x,y\nD,d",
        "e.tsv": "en\tde\nE\te",
        "f.de": "f",
        "f.en": "F",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    mixed = ["a", ["b.de.txt", "b.en.txt"], "c.tsv", {"files": "d.csv", "columns": ["y", "x"]}]
    for train, read in ((mixed, "abcd"), (["c.tsv", "e.tsv"], "ce"), (["f", "a"], "fa")):
        folder = prepare(train=train, valid="a", test="a").folder
        assert lines(folder / "train.src") == list(read)
        assert lines(folder / "train.tgt") == list(read.upper())
    corpus = prepare(source=None, train=["a.en", "f.en"], valid="a.en", test="a.en")
    assert lines(corpus.folder / "train.tgt") == ["A", "F"]


def test_a_prefix_finds_a_languages_only_variety(prepare, lines, tmp_path):
    for name in ("a.en", "a.zh_cn", "a.ids", "a.old.zh"):
        (tmp_path / name).write_text(f"in {name}")
    options = {"source": "en", "target": "zh", "train": "a", "valid": "a", "test": "a"}
    assert lines(prepare(**options).references("test")) == ["in a.zh_cn"]
    (tmp_path / "a.zh_tw").write_text("x")
    with pytest.raises(UserError, match="all fit one side"):
        prepare(**options)


@pytest.mark.parametrize("suffix", [".sgm", ".sgml", ".xml"])
def test_a_prefix_finds_markup(prepare, lines, tmp_path, suffix):
    for code in ("de", "en"):
        (tmp_path / f"a.{code}{suffix}").write_text(f'<seg id="1">in {code}</seg>')
    assert lines(prepare(train="a", valid="a", test="a").references("test")) == ["in en"]


@pytest.mark.parametrize(("name", "mark"), [("a.csv", ","), ("a.csv", ";"), ("a.tsv", "\t")])
def test_a_table_with_a_header_is_never_one_side(prepare, tmp_path, name, mark):
    (tmp_path / name).write_text(f"de{mark}en\nGuten Tag{mark}Good day\n")
    (tmp_path / "b.txt").write_text("de,en\nDanke,Thanks\n")
    files = [name, "b.txt"]
    with pytest.raises(UserError, match="holds both sides"):
        prepare(train=files, valid=files, test=files)


@pytest.mark.parametrize(
    ("german", "english"),
    [
        ("\n".join(GERMAN), "\r\n".join(ENGLISH) + "\r\n\r\n\r\n"),
        ("\n\n".join(GERMAN), "\n \n".join(ENGLISH)),
        ("\n".join(["de", *GERMAN]), "\n".join(["en", *ENGLISH])),
        ("\n".join(GERMAN).replace(" ", "\u2028"), "\n".join(ENGLISH).replace(" ", " \t")),
    ],
    ids=["blank tail", "blank rows", "header", "odd spaces"],
)
def test_parallel_files_by_name_or_prefix(prepare, lines, tmp_path, german, english):
    (tmp_path / "a.de").write_bytes(german.encode())
    (tmp_path / "a.en.gz").write_bytes(gzip.compress(english.encode()))
    corpus = prepare(train=["a.de", "a.en.gz"], valid="a", test="a")
    assert lines(corpus.folder / "train.src") == lines(corpus.sources("test")) == GERMAN
    assert lines(corpus.folder / "train.tgt") == lines(corpus.references("test")) == ENGLISH


@pytest.mark.parametrize(("name", "text"), [("a.txt", "x, y\n\nz\n"), ("a.csv", 'text\n"x, y"\nz')])
def test_one_language(prepare, lines, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    corpus = prepare(source=None, train=name, valid=name, test=name)
    assert lines(corpus.folder / "train.tgt") == lines(corpus.references("test")) == ["x, y", "z"]
    assert not (corpus.folder / "train.src").exists()


@pytest.mark.parametrize(("german", "english"), [(3, 5), (5, 4)])
def test_unequal_line_counts_show_even_under_a_cap(prepare, tmp_path, german, english):
    (tmp_path / "a.de").write_text("x\n" * german)
    (tmp_path / "a.en").write_text("y\n" * english)
    with pytest.raises(UserError, match=f"a.de has {german} lines but .*a.en has {english};"):
        prepare(train="a", valid="a", test="a", max_train=1, max_valid=1, max_test=1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.de", "a.en"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "de,en\nx,y\nx, y,z\n", "line 3: 3 columns where 2"),
        ("a.csv", 'de,en\nx,y\n"x,y\nx,y\n', "line 3: not valid CSV"),
        pytest.param(
            "a.csv", 'de,en\n"' + f"{'x' * 9000},y\n" * 20, "line 2: not valid CSV", id="open quote"
        ),
        ("a.tsv", "x\ty\nx\n", "line 2: 1 columns where 2"),
        ("a.tsv", "id\tfoo\tbar\n", "line 1: the columns 'de', 'en' are not among 'id', 'foo'"),
        ("a.jsonl", '{"de": "x", "en": "y"}\n{"de": "x"}', "line 2: the columns"),
        ("a.json", '[{"de": "x", "en": "y"},\n{"de": "x"', "line 2: not valid JSON"),
        ("a.jsonl", '{"de": ["x"], "en": "y"}', "item 1: 'de' is not text"),
        ("a.jsonl", '{"de": "\\ud83d", "en": "y"}\n{}', "line 1: 'de' is not text"),
        ("a.tsv", "", "check the files"),
    ],
)
def test_bad_tables_name_the_file_and_line(prepare, tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        prepare(train=name, valid=name, test=name)


def test_a_missing_side_is_named(prepare, tmp_path):
    (tmp_path / "a.de").write_text("x\n")
    with pytest.raises(UserError, match=r"a\.en does not exist"):
        prepare(train="a", valid="a", test="a")
