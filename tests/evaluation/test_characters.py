from hypothesis import given, settings
from hypothesis import strategies as st
from sacrebleu.metrics import CHRF

from fairseq_ot.evaluation import overlap
from fairseq_ot.evaluation.options import ScoreOptions

LINES = st.text("aAb İ\u00a0猫\U0010ffff\0", max_size=14)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.tuples(LINES, LINES), min_size=1, max_size=5), st.booleans())
def test_the_counts_are_sacrebleus(pairs, lowercase):
    # Each reference also meets a text that shares its long n-grams, and has them twice.
    pairs = [*pairs, *((ours + 2 * theirs, theirs) for ours, theirs in pairs)]
    hypotheses, references = map(list, zip(*pairs, strict=True))
    (ours,) = overlap.chrf([references], ScoreOptions(lowercase=lowercase)).statistics([hypotheses])
    theirs = CHRF(lowercase=lowercase)._extract_corpus_statistics(hypotheses, [references])
    assert ours["chrf"].values.tolist() == theirs
