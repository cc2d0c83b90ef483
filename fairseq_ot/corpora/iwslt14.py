"""What makes IWSLT14 De-En the benchmark that fairseq's example defined."""

from collections import Counter
from collections.abc import Iterable, Iterator

from fairseq_ot.corpora.cleaning import length_fault
from fairseq_ot.corpora.config import Row
from fairseq_ot.corpora.tokenization import moses_tokenize

_MAX_TOKENS = 175
_MAX_RATIO = 1.5

# In the release's test set, counted from 0: English line 1793 translates German lines 1793 and
# 1794, and German line 1864 is English lines 1863 and 1864. The pairs between are off by one.
_TEST_SIZE = 6750
_SPLIT_GERMAN = 1793
_SPLIT_ENGLISH = 1863


def clean_training(rows: Iterable[Row], dropped: Counter[str]) -> Iterator[Row]:
    """Drop and count the (German, English) pairs that Moses' cleaning drops.

    This runs whatever the recipe's tokenizer is, since the valid split is every 23rd survivor.
    """
    for german, english in rows:
        tokens = moses_tokenize(german, "de"), moses_tokenize(english, "en")
        if fault := length_fault([len(side) for side in tokens], _MAX_TOKENS, _MAX_RATIO):
            dropped[fault] += 1
        else:
            yield german, english


def clean_test(rows: Iterable[Row], mend: bool, warnings: list[str]) -> list[Row]:
    """Straighten the apostrophes and, if asked, realign the 72 shifted pairs."""
    pairs = [tuple(side.replace("’", "'") for side in row) for row in rows]
    if not mend:
        return pairs
    german, english = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    if len(pairs) != _TEST_SIZE or english[_SPLIT_ENGLISH + 1].split() != ["century", "."]:
        warnings.append("this test set lacks IWSLT14's known misalignment, so none was mended")
        return pairs
    for lines, first in ((german, _SPLIT_GERMAN), (english, _SPLIT_ENGLISH)):
        lines[first : first + 2] = [" ".join(lines[first : first + 2])]
    return list(zip(german, english, strict=True))
