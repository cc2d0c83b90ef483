"""The formats in which users' corpora come. test_local.py has how a recipe names them."""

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

from fairseq_ot.corpora import read_sentences, read_texts
from fairseq_ot.corpora.files import records
from fairseq_ot.corpora.files.columns import Columns
from fairseq_ot.corpora.files.formats import read_examples
from fairseq_ot.errors import UserError

PAIRS = [("Grüße & Küsse", "Love & kisses"), ('Er rief "Halt"', "It's <over>"), ("nan", "1.50")]
GERMAN, ENGLISH = map(list, zip(*PAIRS, strict=True))
FLAT = [{"de": de, "en": en} for de, en in PAIRS]
NESTED = [{"id": str(number), "translation": pair} for number, pair in enumerate(FLAT)]


@pytest.fixture
def read(tmp_path):
    """The rows of the named contents, with single spaces. The warnings are in `read.warnings`."""

    def run(files, columns=None, languages=("de", "en"), quoted=None):
        for name, content in files.items():
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        run.warnings = []
        paths = [tmp_path / name for name in files]
        rows = read_examples(
            paths, Columns(languages, columns and tuple(columns), quoted), run.warnings.append
        )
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
    "train-00000-of-00001.parquet": parquet(FLAT),
    "array.json": json.dumps(NESTED, indent=1),
    "one-line.json": json.dumps(FLAT),
    "array.json.gz": gzip.compress(json.dumps(FLAT, ensure_ascii=False).encode("utf-16")),
    "wrapped.json": json.dumps({"version": 1, "data": NESTED}, indent=1),
    "pairs.json": json.dumps(PAIRS),
    "lists.json": json.dumps({"de": GERMAN, "en": ENGLISH}),
    "pandas.json": json.dumps({"de": dict(enumerate(GERMAN)), "en": dict(enumerate(ENGLISH))}),
    "lines.json": "\n".join(map(json.dumps, FLAT)),
    "python-cells.csv": table([("id", "translation"), *enumerate(map(repr, FLAT))]),
    "json-cells.csv": table([("translation",), *([json.dumps(pair)] for pair in FLAT)]),
    "python-cells.tsv": table([("id", "translation"), *enumerate(FLAT)], delimiter="\t"),
    "memory.tmx": memory(),
    "memory.xml": memory(top='<!DOCTYPE tmx SYSTEM "tmx14.dtd">'),
    "regions.tmx": memory("DE-AT", "en-GB").encode("utf-16"),
    "three-letters.tmx.gz": gzip.compress(memory("deu", "eng").encode()),
    "latin-1.tmx": memory().replace('"1.0"', '"1.0" encoding="ISO-8859-1"').encode("latin-1"),
    "headed.json": json.dumps([("en", "de"), *(pair[::-1] for pair in PAIRS)]),
    "keys.json": json.dumps(
        {"de": dict(enumerate(GERMAN)), "en": dict(reversed([*enumerate(ENGLISH), (7, "x")]))}
    ),
    "mac.csv": table([("de", "en"), *PAIRS], lineterminator="\r"),
    "joined.csv": table([("de", "en"), PAIRS[0], ("de", "en"), *PAIRS[1:]]),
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
    "comments": lambda side: (
        "<!-- a\n<seg>no</seg> -->" + sgml(side).replace("</seg", "<!-- -->  </seg")
    ),
    "cdata": lambda side: sgml(side).replace("&lt;over&gt;", "<![CDATA[<over>]]>"),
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
    items += [{"de": "d", "en": math.inf}, {"de": "e", "en": -math.inf}]
    expected = [("a", ""), ("b", ""), ("c", "1.5"), ("d", ""), ("e", "")]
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
    units = [{"de": marked, "en": "one<ph>br</ph>two<ph/>."}, {"de": "allein"}, {"fr": "non"}]
    assert read({"a.tmx": tmx(units)}) == [("Ein gutes Wort", "one two.")]


def test_two_varieties_of_one_language(read):
    content = tmx([{"en-GB": "colour", "en-US": "color"}])
    assert read({"a.tmx": content}, ["en-US", "en-GB"], ("en", "en")) == [("color", "colour")]


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
def test_a_quoted_cell_spans_lines_between_tabs(read, name):
    rows = read({name: 'de\ten\nHallo\tHello\n"Zwei\nZeilen"\t"Two\nlines"\na\tb\n'})
    assert rows == [("Hallo", "Hello"), ("Zwei Zeilen", "Two lines"), ("a", "b")]


AMBIGUOUS_QUOTES = {
    'Hallo\t"Hello\nthere\tyou"': [("Hallo", "Hello there you")],
    '"Hallo."\t"Hello."\n"Ja, Herr."\t"Yes, sir."': [
        ("Hallo.", "Hello."),
        ("Ja, Herr.", "Yes, sir."),
    ],
    '"Ja, Herr."\tYes\nNein\tNo': [("Ja, Herr.", "Yes"), ("Nein", "No")],
}


@pytest.mark.parametrize("text", AMBIGUOUS_QUOTES)
def test_the_recipe_decides_where_quotes_may_be_text(read, text):
    with pytest.raises(UserError, match=r"data\.quoted"):
        read({"a.tsv": text})
    assert read({"a.tsv": text}, quoted=True) == AMBIGUOUS_QUOTES[text]
    assert read({"a.tsv": text}, quoted=False) == [tuple(r.split("\t")) for r in text.split("\n")]


@pytest.mark.parametrize("proof", ["Ja\tYes", "Nein, nie\tx", 'Er rief "Halt"\tx', '"Offen\tx'])
def test_speech_keeps_its_quotes_however_far_down_the_proof_is(read, proof):
    rows = read({"a.tsv": '"Hallo."\t"Yes, fine."\n' * 200 + proof})
    assert rows[:200] == [('"Hallo."', '"Yes, fine."')] * 200


def test_a_spreadsheet_that_quotes_its_commas(read):
    text = "de\ten\r\n" + '"Ja, gut"\tFine\r\nNein\tNo\r\n' * 3
    assert read({"a.txt": text.encode("utf-16")}) == [("Ja, gut", "Fine"), ("Nein", "No")] * 3


@pytest.mark.parametrize(
    "header",
    [
        ("en-US", "de-DE"),
        ("eng", "deu"),
        ("eng_Latn", "deu_Latn"),
        ("English", "German"),
        ("Englisch", "Deutsch"),
        ("English text", "German text"),
        ("text_en", "text_de"),
        ("Text (en)", "Text (de)"),
    ],
)
def test_a_header_may_name_the_languages_in_any_way(read, header):
    swapped = [pair[::-1] for pair in PAIRS]
    assert read({"a.csv": table([header, *swapped])}) == PAIRS
    assert (
        read({"a.json": json.dumps([dict(zip(header, p, strict=True)) for p in swapped])}) == PAIRS
    )


def test_a_sentence_about_languages_is_no_header(read):
    rows = [("Ich spreche Deutsch", "I speak English"), ("de facto", "en route")]
    assert read({"a.csv": table(rows)}) == rows


@pytest.mark.parametrize("second", [("deu", "eng"), ("fra", "eng")])
def test_columns_of_language_codes_are_no_header(read, second):
    files = {"a.csv": table([("deu", "eng", *PAIRS[0]), *((*second, *p) for p in PAIRS[1:])])}
    assert read(files, ["3", "4"], ("deu", "eng")) == PAIRS
    with pytest.raises(UserError, match=r"data\.columns"):
        read(files, None, ("deu", "eng"))


def test_a_structure_counts_as_one_column(read):
    items = [{"meta": {"page": "p", "site": "s"}, "a": de, "b": en} for de, en in PAIRS]
    assert read({"a.parquet": parquet(items)}, ["2", "3"]) == PAIRS


@pytest.mark.parametrize("count", [2, 3])
def test_shards_are_read_in_turn(read, count):
    assert read({f"{n}.parquet": parquet(FLAT) for n in range(count)}) == PAIRS * count


def test_a_memory_gives_only_the_variety_that_is_asked_for(read):
    units = [
        {"en": "a", "zh-Hans-CN": "简", "zh-Hant-TW": "繁", "pt-PT": "pt", "pt-BR": "br"},
        {"en": "b", "zh": "简", "pt-PT": "pt"},
    ]
    assert read({"a.tmx": tmx(units)}, ["en", "zh-TW"]) == [("a", "繁")]
    assert read({"a.tmx": tmx(units)}, ["en", "pt-BR"]) == [("a", "br")]
    with pytest.raises(UserError, match="'pt-PT', 'pt-BR' all fit one side"):
        read({"a.tmx": tmx(units)}, ["en", "pt"])


@pytest.mark.parametrize("code", ["zh", "zh-CN", "zh_cn"])
def test_an_archive_of_opus_with_a_region(read, code):
    files = {
        "a.zip": zipped({"T.en-zh_cn.en": "a", "T.en-zh_cn.zh_cn": "一", "T.en-zh_cn.ids": "1"})
    }
    assert read(files, None, ("en", code)) == [("a", "一")]


def documents(order, word):
    return "<refset>" + "".join(
        f'<doc docid="{name}">\n<seg id=1>{word} {name}</seg></doc>' for name in order
    )


def test_documents_are_paired_by_name(read, tmp_path):
    rows = read({"x": documents("ab", "de"), "y": documents("ba", "en")})
    assert rows == [("de a", "en a"), ("de b", "en b")]
    assert read_texts([tmp_path / "y", tmp_path / "x"], None)[1] == ["de b", "de a"]
    (tmp_path / "plain").write_text("1\n2\n")
    with pytest.raises(UserError, match="plain lines may follow either"):
        read_texts([tmp_path / name for name in ("x", "y", "plain")], None)


def wmt(*roles):
    sides = {"src": ("de", GERMAN), "ref": ("en", ENGLISH), "hyp": ("en", "xyz")}
    body = "".join(
        f'<{role} lang="{sides[role][0]}"><p>'
        + "".join(f'<seg id="{n}">{escape(text)}</seg>' for n, text in enumerate(sides[role][1]))
        + f"</p></{role}>"
        for role in roles
    )
    return f'<?xml version="1.0"?>\n<dataset id="a"><doc id="d">{body}</doc></dataset>'


def test_the_sources_in_wmts_xml_are_never_scored(read, tmp_path):
    assert read({"test.xml": wmt("src", "ref")}) == PAIRS
    (tmp_path / "system.xml").write_text(wmt("src", "hyp"))
    files = [str(tmp_path / "test.xml"), str(tmp_path / "system.xml")]
    assert read_texts(files, None) == [ENGLISH, list("xyz")]
    assert read_sentences(files[0]) == GERMAN
    with pytest.raises(UserError, match="is in de, not en"):
        read({"test.xml": wmt("src", "ref")}, None, ("en", "de"))


CELLS = st.text('ab ",;\t\n', min_size=1, max_size=6).filter(str.strip)


@pytest.mark.slow
@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_what_a_csv_writer_wrote_is_read_back(tmp_path_factory, pairs, delimiter):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(table([("de", "en"), *pairs], delimiter=delimiter).encode())
    rows = read_examples([path], Columns(("de", "en")), print)
    assert [[side.split() for side in row] for row in rows] == [
        [side.split() for side in pair] for pair in pairs
    ]


REFUSED = {
    "column 1 holds ids": {"a.csv": table([("id", "Satz"), *enumerate(GERMAN)])},
    "column 2 holds dictionaries": {"a.csv": table([("x", {"fr": "a"})] * 3)},
    "has one column.*in .csv": {"a.tsv": table(PAIRS)},
    "line 2: the columns": {"a.csv": table([("id", "translation"), (0, "{'de"), (1, FLAT[0])])},
    "are not among 'fr'": {"a.parquet": parquet([{"fr": "a"}])},
    "'en.list.element' is not text": {"a.parquet": parquet([{"de": "a", "en": ["b"]}])},
    "damaged or cut short": {"a.parquet": parquet(FLAT)[:-9]},
    "holds both sides": {"a.parquet": parquet(FLAT), "a.en": "x"},
    "end its name in .*parquet": {"train": parquet(FLAT)},
    "has one column.*jsonl": {"a.txt": json.dumps(FLAT[0])},
    "for two corpora": {"a.txt": "a\tb\n", "b.txt": "c\td\n"},
    "a.en is marked with the target's": {"a.en": "x", "a.de": "y"},
    "x is marked with the target's": {"x": "English\na", "y": "German\nb"},
    "are not among 'French', 'English'": {"a.csv": "French,English\na,b"},
    "'de-DE', 'de-AT' all fit": {"a.csv": "de-DE,de-AT,en\na,b,c"},
    "line 2 may be the header": {"a.csv": "Quelle,well\ntarget,source\na,b"},
    "both commas and semicolons": {"a.csv": "a,b;c\nd;e,f"},
    "do not pair up; give both": {"a.json": json.dumps({"de": {"a": "x"}, "en": {"b": "y"}})},
    "several references or systems": {"a.xml": wmt("src", "ref", "hyp")},
    "holds only sources": {"a.xml": wmt("src")},
    "segment '1' of document 'b'": {"a": documents("ab", "x"), "b": documents("ac", "y")},
    "comment never ends": {"a": documents("ab", "<!--"), "b": "x"},
    "is a web page": {"a": "<!DOCTYPE html>\n<html lang=en>", "b": "x\ny"},
    "has no unit in de and en, only fr": {"a.tmx": tmx([{"fr": "non"}])},
    "not valid XML": {"a.tmx": memory()[:-9]},
    "defines XML entities": {"a.tmx": memory(top='<!DOCTYPE tmx [<!ENTITY a "b">]>')},
    "not one file that ends in .de": {"a.zip": zipped(opus("Other.de"))},
    "holds markup, and is neither TMX": {"a.sgm": sgml(GERMAN)},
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


XLIFF = (
    '<xliff version="1.2"><trans-unit id="1"><source>Day</source><seg-source>Day</seg-source>'
    "<target>Tag</target></trans-unit></xliff>\n"
)
MEMORY = (
    '<tmx><body><tu><tuv xml:lang="en"><seg>Day</seg></tuv>\n'
    '<tuv xml:lang="de"><seg>Tag</seg></tuv></tu></body></tmx>\n'
)


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("a.sdlxliff", f'<?xml version="1.0"?>\n{XLIFF}', "markup without <seg>"),
        ("a", XLIFF, "markup without <seg>"),
        ("a", '<resources>\n<string name="day">Tag</string>\n</resources>', "markup without"),
        ("a", f'<?xml version="1.0"?>\n{MEMORY}', "translation memory"),
        ("a", '# A comment\nmsgid ""\n"Day"\nmsgstr "Tag"\n', "gettext"),
        ("a", "1\r\n00:00:01,000 --> 00:00:02,000\r\nTag\r\n", "subtitles"),
        ("a", "WEBVTT\n\n00:01.000 --> 00:02.000\nTag\n", "subtitles"),
        ("a", "0:00:01.000,0:00:02.000\nTag\n", "subtitles"),
        ("a", "S Tak\nA 0 1|||R:SPELL|||Tag|||REQUIRED|||-NONE-|||0\n", "an M2 file"),
        ("a", json.dumps(GERMAN, indent=2), "JSON document"),
        ("a", json.dumps(FLAT, indent=0), "JSON document"),
        ("a", "{\\rtf1\\ansi\nTag\\par\n}", "RTF"),
        ("a.csv", 'prediction\n"Tag, Welt"\n', "a .csv file"),
        ("a.yml", "day: Tag\n", "a .yml file"),
    ],
)
def test_a_structured_file_that_we_do_not_read_is_no_list_of_sentences(
    name, content, kind, tmp_path
):
    (path := tmp_path / name).write_text(content, newline="")
    with pytest.raises(UserError, match=kind):
        read_texts([path], None)
    with pytest.raises(UserError, match=kind):
        read_sentences(str(path))


def test_a_stray_time_makes_no_file_of_subtitles(tmp_path):
    lines = ["Guten Tag.", "00:01:02,000 --> 00:01:04,000", "Bis bald."]
    (path := tmp_path / "a").write_text("\n".join(lines))
    assert read_texts([path], None) == [lines]


def test_two_catalogues_are_no_parallel_files(read):
    with pytest.raises(UserError, match="gettext"):
        read(dict.fromkeys(("de.po", "en.po"), 'msgid "day"\nmsgstr "Tag"\n'))


@pytest.mark.parametrize("limit", ["MAX_LINES_IN_ALL", "MAX_CHARACTERS_IN_ALL"])
def test_the_files_of_one_command_share_a_limit(limit, tmp_path, monkeypatch):
    monkeypatch.setattr(f"fairseq_ot.corpora.files.formats.{limit}", 4)
    (path := tmp_path / "a").write_text("a\nb\n")
    assert read_texts([path] * 2, None) == [["a", "b"]] * 2
    with pytest.raises(UserError, match="in all; give fewer files"):
        read_texts([path] * 3, None)
