"""chrF's counts of character n-grams, for a block of sentences at once.

sacreBLEU counts them one by one in Python, which would take half the time of a report.
"""

from collections.abc import Sequence

import numpy as np

_CODE_POINTS = 0x110001  # one more than Unicode has, for the end of a sentence
_END = _CODE_POINTS - 1


class CharacterNgrams:
    """The n-grams of references, one reference for each sentence. White space is left out.

    An n-gram's key is the rank of its first n − 1 characters among the references' keys, followed
    by its last character. The rank of no characters is the sentence's index.
    """

    def __init__(self, references: Sequence[str], orders: int) -> None:
        codes, owners, self._lengths = _characters(references)
        self._tables = []
        starts, ranks = np.arange(len(codes)), owners
        for offset in range(orders):
            goes_on = codes[starts + offset] != _END
            starts, ranks = starts[goes_on], ranks[goes_on]
            keys, first, ranks, counts = np.unique(
                ranks * _CODE_POINTS + codes[starts + offset],
                return_index=True,
                return_inverse=True,
                return_counts=True,
            )
            self._tables.append((keys, counts, owners[starts[first]]))

    def statistics(self, hypotheses: Sequence[str]) -> np.ndarray:
        """(sentences, 3 × orders): the output's n-grams, the reference's, and the matches."""
        codes, ranks, lengths = _characters(hypotheses)
        starts, columns = np.arange(len(codes)), []
        for offset, (keys, counts, owners) in enumerate(self._tables):
            # Only an n-gram that the reference has can begin a longer one that it has.
            wanted = ranks * _CODE_POINTS + codes[starts + offset]
            ranks = np.searchsorted(keys, wanted)
            found = np.append(keys, -1)[ranks] == wanted
            starts, ranks = starts[found], ranks[found]
            clipped = np.minimum(np.bincount(ranks, minlength=len(keys)), counts)
            ours, theirs = (np.maximum(each - offset, 0) for each in (lengths, self._lengths))
            columns += [ours * (theirs > 0), theirs, np.bincount(owners, clipped, len(lengths))]
        return np.stack(columns, axis=1)


def _characters(lines: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """All code points, with `_END` after each line; each one's line; and each line's length."""
    texts = ["".join(line.split()) for line in lines]
    lengths = np.array(list(map(len, texts)), dtype=np.int64)
    encoded = " ".join([*texts, ""]).encode("utf-32-le", "surrogatepass")
    codes = np.frombuffer(encoded, "<u4").astype(np.int64)
    codes[codes == ord(" ")] = _END
    return codes, np.repeat(np.arange(len(texts)), lengths + 1), lengths
