"""Reading the sides of a corpus in step."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from fairseq_ot.corpora.config import Row
from fairseq_ot.errors import UserError


def zip_sides(sides: Sequence[Iterator[str]], names: Sequence[str]) -> Iterator[Row]:
    """Pair line n of each side. One side may outlast the other by blank lines only."""
    for paired, row in enumerate(zip_longest(*sides)):
        if None not in row:
            yield row
            continue
        longer = 1 - row.index(None)
        surplus, has_text = 1, bool(row[longer].strip())
        for line in sides[longer]:
            surplus, has_text = surplus + 1, has_text or bool(line.strip())
        if has_text:
            counts = [paired + surplus * (side == longer) for side in range(2)]
            raise UserError(
                f"{names[0]} has {counts[0]} lines but {names[1]} has {counts[1]}; "
                "line n of one must belong with line n of the other"
            )
        return
