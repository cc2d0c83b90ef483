"""The formats in which users' corpora come. test_own.py has TSV, CSV and parallel files."""

import csv
import gzip
import io
import json
import math
import sys
import tarfile
import zipfile
from xml.sax.saxutils import escape

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairseq_ot.corpora import records
from fairseq_ot.corpora.columns import Columns
from fairseq_ot.corpora.formats import read_examples
from fairseq_ot.errors import UserError

PAIRS = [("Grüße & Küsse", "Love & kisses"), ('Er rief "Halt"', "It's <over>"), ("nan", "1.50")]
GERMAN, ENGLISH = map(list, zip(*PAIRS, strict=True))
FLAT = [{"de": de, "en": en} for de, en in PAIRS]
NESTED = [{"id": str(number), "translation": pair} for number, pair in enumerate(FLAT)]


@pytest.fixture
def read(tmp_path):
    """The rows of the named contents, with single spaces. The warnings are in `read.warnings`."""

    def run(files, columns=None, languages=("de", "en")):
        for name, content in files.items():
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        run.warnings = []
        paths = [tmp_path / name for name in files]
        rows = read_examples(paths, Columns(columns, languages), run.warnings)
        return [tuple(" ".join(side.split()) for side in row) for row in rows]

    return run


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def parquet(items):
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(items), buffer)
    return buffer.getvalue()


def tmx(units, top=""):
    body = "".join(
        "<tu><prop type='x'>no</prop>"
        + "".join(f'<tuv xml:lang="{code}"><seg>{text}</seg></tuv>' for code, text in unit.items())
        + "</tu>"
        for unit in units
    )
    return f'<?xml version="1.0"?>{top}<tmx version="1.4"><header/><body>{body}</body></tmx>'


def memory(german="de", english="en", **options):
    units = [{english: escape(en), "fr": "non", german: escape(de)} for de, en in PAIRS]
    return tmx(units, **options)


def opus(*more):
    files = {"README": "x", "Mini.de-en.de": "\n".join(GERMAN), "Mini.de-en.en": "\n".join(ENGLISH)}
    return files | dict.fromkeys(more, "x")


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def tarred(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, text in files.items():
            info = tarfile.TarInfo(f"top/{name}")
            info.size = len(text.encode())
            archive.addfile(info, io.BytesIO(text.encode()))
    return buffer.getvalue()


ONE_FILE = {
    "nested.parquet": parquet(NESTED),
    "train-00000-of-00001": parquet(FLAT),
    "array.json": json.dumps(NESTED, indent=1),
    "one-line.json": json.dumps(FLAT),
    "array.json.gz": gzip.compress(json.dumps(FLAT, ensure_ascii=False).encode("utf-16")),
    "wrapped.json": json.dumps({"version": 1, "data": NESTED}, indent=1),
    "pairs.json": json.dumps(PAIRS),
    "lists.json": json.dumps({"de": GERMAN, "en": ENGLISH}),
    "pandas.json": json.dumps({"de": dict(enumerate(GERMAN)), "en": dict(enumerate(ENGLISH))}),
    "lines.txt": "\n".join(map(json.dumps, FLAT)),
    "python-cells.csv": table([("id", "translation"), *enumerate(map(repr, FLAT))]),
    "json-cells.csv": table([("translation",), *([json.dumps(pair)] for pair in FLAT)]),
    "python-cells.tsv": table([("id", "translation"), *enumerate(FLAT)], delimiter="\t"),
    "memory.tmx": memory(),
    "memory.xml": memory(top='<!DOCTYPE tmx SYSTEM "tmx14.dtd">'),
    "regions.tmx": memory("DE-AT", "en-GB").encode("utf-16"),
    "three-letters.tmx.gz": gzip.compress(memory("deu", "eng").encode()),
    "de-en.txt.zip": zipped(opus("LICENSE", "Mini.de-en.xml", "Mini.de-en.ids")),
    "de-en.tar.gz": tarred(opus()),
    "memory.zip": zipped({"README": "x", "a.tmx": memory()}),
}


@pytest.mark.parametrize("name", ONE_FILE)
def test_every_format_gives_the_same_pairs(read, name):
    assert read({name: ONE_FILE[name]}) == PAIRS
    assert read.warnings == []


@pytest.mark.parametrize("name", ["nested.parquet", "array.json", "memory.tmx", "de-en.txt.zip"])
def test_the_languages_choose_the_sides(read, name):
    assert read({name: ONE_FILE[name]}, languages=("en", "de")) == [pair[::-1] for pair in PAIRS]
    assert read({name: ONE_FILE[name]}, languages=("en",)) == [(text,) for text in ENGLISH]


def sgml(sentences, top="<refset setid='a'>\n", joint="\n"):
    body = joint.join(f'<seg id="{n}"> {escape(text)} </seg>' for n, text in enumerate(sentences))
    return f'{top}<doc docid="a">\n<title>no</title>\n<p>{body}</p>\n</doc>\n'


MARKUP = {
    "wmt": sgml,
    "iwslt": lambda side: sgml(side, '<?xml version="1.0"?>\n<mteval>\n'),
    "no root": lambda side: sgml(side, "\n"),
    "one line": lambda side: sgml(side, joint="").replace("\n", ""),
    "wrapped": lambda side: sgml(side).replace("> ", ">\n").replace(" &", "\n&"),
    "capitals": lambda side: sgml(side).replace("seg", "SEG").replace("refset", "REFSET"),
    "bare ampersands": lambda side: sgml(side).replace("&amp;", "&"),
    "numbers": lambda side: sgml(side).replace("ü", "&#252;").replace("ß", "&#xDF;"),
    "talks": lambda side: "<url>u</url>\n<talkid>1</talkid>\n" + "\n".join(map(escape, side)),
}


@pytest.mark.parametrize("form", MARKUP)
def test_markup_gives_its_sentences_whatever_the_name(read, form):
    assert read({"a": MARKUP[form](GERMAN), "b": MARKUP[form](ENGLISH)}) == PAIRS
    assert read({"a": MARKUP[form](GERMAN), "b": "\n".join(ENGLISH)}) == PAIRS


def test_sentences_that_hold_tags_are_sentences(read):
    assert read({"a": "<b>Halt</b>\n<seg>", "b": "<b>Stop</b>\nx"}) == [
        ("<b>Halt</b>", "<b>Stop</b>"),
        ("<seg>", "x"),
    ]


def test_a_prefix_finds_markup(prepare, lines, tmp_path):
    for code, side in (("de", GERMAN), ("en", ENGLISH)):
        (tmp_path / f"news.{code}.sgm").write_text(sgml(side), encoding="utf-8")
    corpus = prepare(train="news", valid="news", test="news")
    assert lines(corpus.folder / "train.src") == GERMAN
    assert lines(corpus.references("test")) == ENGLISH


def test_a_missing_value_is_a_blank(read):
    items = [{"de": "a", "en": math.nan}, {"de": "b", "en": None}, {"de": "c", "en": 1.5}]
    expected = [("a", ""), ("b", ""), ("c", "1.5")]
    assert read({"a.jsonl": "\n".join(map(json.dumps, items))}) == expected
    assert read({"a.json": json.dumps(items)}) == expected
    assert read({"a.parquet": parquet(items)}) == expected
    cells = [("id", "translation"), *enumerate(items)]
    assert read({"a.csv": table(cells)}) == expected


def test_a_missing_pair_is_a_blank_example(read):
    items = [{"id": 0, "translation": None}, {"id": 1, "translation": FLAT[0]}]
    cells = [items[0].keys(), *(item.values() for item in items)]
    files = {"a.json": json.dumps(items), "a.parquet": parquet(items), "a.csv": table(cells)}
    for name, content in files.items():
        assert read({name: content}) == [("", ""), PAIRS[0]]


def test_numbers_stay_as_written(read):
    assert read({"a.jsonl": '{"de": 1.50, "en": 1e3}'}) == [("1.50", "1e3")]


def test_a_memorys_formatting_codes_are_left_out(read):
    marked = "Ein <bpt>&lt;b&gt;</bpt><hi>gutes</hi><ept>&lt;/b&gt;</ept> Wort<ph>{1}</ph>"
    units = [{"de": marked, "en": "x"}, {"de": "allein"}, {"fr": "non"}]
    assert read({"a.tmx": tmx(units)}) == [("Ein gutes Wort", "x"), ("allein", "")]


def test_two_varieties_of_one_language(read):
    content = tmx([{"en-GB": "colour", "en-US": "color"}])
    assert read({"a.tmx": content}, ["en-US", "en-GB"], ("en", "en")) == [("color", "colour")]


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
def test_a_quoted_cell_spans_lines_between_tabs(read, name):
    rows = read({name: 'de\ten\nHallo\tHello\n"Zwei\nZeilen"\t"Two\nlines"\na\tb\n'})
    assert rows == [("Hallo", "Hello"), ("Zwei Zeilen", "Two lines"), ("a", "b")]


def test_the_name_decides_where_both_readings_fit(read):
    text = 'de\ten\nHallo\t"Hello\nthere\tyou"\na\tb\n'
    assert read({"a.csv": text}) == [("Hallo", "Hello there you"), ("a", "b")]
    assert read({"a.tsv": text}) == [("Hallo", '"Hello'), ("there", 'you"'), ("a", "b")]
    assert "line 2" in read.warnings[0]


CELLS = st.text('ab ",;\t\n', min_size=1, max_size=6).filter(str.strip)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_what_a_csv_writer_wrote_is_read_back(tmp_path_factory, pairs, delimiter):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(table([("de", "en"), *pairs], delimiter=delimiter).encode())
    rows = read_examples([path], Columns(None, ("de", "en")), [])
    assert [[side.split() for side in row] for row in rows] == [
        [side.split() for side in pair] for pair in pairs
    ]


REFUSED = {
    "column 1 holds ids": {"a.csv": table([("id", "text"), *enumerate(GERMAN)])},
    "column 2 holds dictionaries": {"a.csv": table([("x", {"fr": "a"})] * 3)},
    "has one column.*in .csv": {"a.tsv": table(PAIRS)},
    "line 2: the columns": {"a.csv": table([("id", "translation"), (0, "{'de"), (1, FLAT[0])])},
    "are not among 'fr'": {"a.parquet": parquet([{"fr": "a"}])},
    "are not among 'de', 'en.list": {"a.parquet": parquet([{"de": "a", "en": ["b"]}])},
    "damaged or cut short": {"a.parquet": parquet(FLAT)[:-9]},
    "holds both sides": {"a.de": parquet(FLAT), "a.en": "x"},
    "has no unit in de and en, only fr": {"a.tmx": tmx([{"fr": "non"}])},
    "not valid XML": {"a.tmx": memory()[:-9]},
    "defines XML entities": {"a.tmx": memory(top='<!DOCTYPE tmx [<!ENTITY a "b">]>')},
    "not one file that ends in .de": {"a.zip": zipped(opus("Other.de"))},
    "holds markup, and is no TMX": {"a.sgm": sgml(GERMAN)},
    "without <seg>": {"a": "<?xml version='1.0'?>\n<a>x</a>", "b": "x"},
    "line 5: <seg> and </seg>": {
        "a": sgml(GERMAN).replace('</seg>\n<seg id="2', "\n<seg"),
        "b": "",
    },
    "nested too deeply": {"a.json": "[" * 300_000},
    "item 2: not a JSON object": {"a.json": json.dumps([FLAT[0], "text"])},
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_refusal_names_the_cause(read, message):
    with pytest.raises(UserError, match=message):
        read(REFUSED[message])


def test_one_json_document_has_a_limit(read, monkeypatch):
    monkeypatch.setattr(records, "MAX_WHOLE_CHARACTERS", 50)
    with pytest.raises(UserError, match="save it as JSON Lines"):
        read({"a.json": json.dumps(FLAT)})


def test_parquet_without_its_library(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(UserError, match="pip install pyarrow"):
        read({"a.parquet": ONE_FILE["nested.parquet"]})
