import random

import pytest

from fairseq_ot.experiments.repeats import known_text, without_stutters

KNOWN = known_text(["The", "an", "animal,", "(225)", "Kaffee", "couscous", "很好谢谢你", "dog."])
JOINS = {
    "▁": lambda line: " ".join(line.replace(" ", "").replace("▁", " ").split()),
    "@@": lambda line: f"{line} ".replace("@@ ", "").strip(),
    "##": lambda line: line.replace(" ##", ""),
}


@pytest.mark.parametrize(
    ("mark", "source", "output", "expected"),
    [
        ("▁", "▁ 1 0 0 0 0 €", "▁ 1 0 0 0 0 . .", "10000."),
        ("▁", "▁ 1 0 0", "▁ 1 0 0 0 0", "100"),
        ("▁", "▁1 , 000 , 000", "▁1 ▁000 ▁000 ▁€", "1 000 000 €"),
        ("▁", "▁1 , 000", "▁1 ▁000 ▁000 ▁€", "1 000 €"),
        ("▁", "▁zehn", "▁ 1 0 0", "10"),
        ("▁", "", "▁ 2 2 5 ▁Ka f f e e", "225 Kaffee"),
        ("▁", "", "▁Ka ▁Ka f f f e e", "Kaffee"),
        ("▁", "▁der ▁Hund", "▁the ▁the ▁the ▁do g g . .", "the dog."),
        ("▁", "", "▁the ▁dog ▁dog .", "the dog."),
        ("▁", "", "▁an ▁an imal", "an animal"),
        ("▁", "▁Bora ▁Bora ▁ . . .", "▁Bora ▁Bora . . .", "Bora Bora..."),
        ("▁", "", "▁ 谢 谢 他 他", "谢谢他"),
        ("▁", "", "▁ <0xE3> <0x80> <0x80>", "<0xE3><0x80><0x80>"),
        ("@@", "1@@ 0@@ 0@@ 0", "the the 1@@ 0@@ 0@@ 0 d@@ d@@ og", "the 1000 dog"),
        ("##", "", "the the c ##ous ##c ##ous 2 ##2 ##5 ##5", "the couscous 225"),
    ],
)
def test_a_repeat_stays_only_where_it_forms_something_known(mark, source, output, expected):
    join = JOINS[mark]
    assert join(without_stutters(output.split(), source, join, *KNOWN)) == expected


def test_a_number_of_the_source_survives_any_stutter_beside_it():
    rng, join = random.Random(0), JOINS["▁"]
    for _ in range(200):
        number = ["▁", *rng.choices("001", k=rng.randint(1, 14))]
        output = [*["▁the"] * rng.randint(1, 3), *number, *["."] * rng.randint(1, 3)]
        kept = without_stutters(output, " ".join(number), join, *KNOWN)
        assert kept.split() == ["▁the", *number, "."]
