import pytest

from fairseq_ot.errors import UserError
from fairseq_ot.evaluation.generate_output import is_generate_output, parse_generate_output

LOG = """\
2024-01-01 10:00:00 | INFO | fairseq_cli.generate | loading model(s) from H-1.pt
S-2\tdrei
T-2\tthree
H-2\t-0.25\tthr@@ ee
D-2\t-0.25\tthree
P-2\t-0.1 -0.4
H-2\t-1.5\ttr@@ ee
D-2\t-1.5\ttree
S-0\teins
H-0\t-9.5e-05\tone\tcolumn
D-0\t-9.5e-05\tone\tcolumn
S-1\tzwei
H-1\t-inf\t
D-1\t-inf
Generate test with beam=5: BLEU4 = 1.00""".splitlines()


def without(*prefixes):
    return [line for line in LOG if not line.startswith(prefixes)]


def test_best_detokenized_hypotheses_come_in_corpus_order():
    assert parse_generate_output(LOG, "log", 3) == ["one\tcolumn", "", "three"]


def test_h_lines_serve_where_there_are_no_d_lines():
    assert parse_generate_output(without("D-"), "log") == ["one\tcolumn", "", "thr@@ ee"]


def test_plain_text_is_not_mistaken_for_a_log():
    assert is_generate_output(LOG)
    assert not is_generate_output(["H-1 visas rose", "D-0\tday\tone", "S-300\t5\tmissiles"])


@pytest.mark.parametrize(
    ("lines", "count", "message"),
    [
        (without("S-1", "H-1", "D-1"), None, "log lacks 1 of 3 sentences, first id 1"),
        (without("D-2"), None, "first id 2"),
        (LOG, 5, "lacks 2 of 5 sentences, first id 3"),
        (LOG, 2, "ids up to 2, but there are 2 references"),
        (LOG + LOG, None, "sentence 2 twice"),
        (LOG[:1], None, "no H- or D- lines"),
        (["H-999999999\t-1\tx"], None, "first id 0"),
    ],
)
def test_incomplete_or_mixed_output_is_refused(lines, count, message):
    with pytest.raises(UserError, match=message):
        parse_generate_output(lines, "log", count)
