"""From the lines of users' files to sentences that can be scored."""

from collections.abc import Mapping, Sequence

from fairseq_ot.errors import UserError
from fairseq_ot.evaluation.generate_output import is_generate_output, parse_generate_output


def line_up(files: Mapping[str, list[str]], references: Sequence[str]) -> dict[str, list[str]]:
    """Give every file one sentence per test item, or say which does not fit.

    `references` names the reference files among `files`. A blank line is an empty sentence, since
    dropping it would shift all that follow. Only blank lines past the last reference are dropped.
    """
    for name in references:
        if is_generate_output(files[name]):
            raise UserError(
                f"the reference {name} is fairseq-generate output; give the raw reference file"
            )
        if not _extent(files[name]):
            raise UserError(f"the reference {name} is empty; give one sentence per line")
    longest = max(references, key=lambda name: _extent(files[name]))
    texts = {
        name: parse_generate_output(lines, name) if is_generate_output(lines) else lines
        for name, lines in files.items()
    }
    # A test set may end in an empty reference, for which a system still wrote something.
    size = max(_extent(files[longest]), min(len(files[longest]), max(map(_extent, texts.values()))))
    for name, lines in texts.items():
        if not _extent(lines) <= size <= len(lines):
            count = len(lines) if len(lines) < size else _extent(lines)
            raise UserError(
                f"{name} has {count:,} sentences, but {longest} has {size:,}; "
                "give one for each reference line, in the same order"
            )
    return {name: lines[:size] for name, lines in texts.items()}


def sentence_set(lines: list[str], name: str) -> list[str]:
    """The sentences of a file that is parallel to no other, without blank lines at its ends."""
    if is_generate_output(lines):
        return parse_generate_output(lines, name)
    if not _extent(lines):
        raise UserError(f"{name} is empty; give one sentence per line")
    first = next(index for index, line in enumerate(lines) if line.strip())
    return lines[first : _extent(lines)]


def _extent(lines: Sequence[str]) -> int:
    """The number of lines up to the last that is not blank."""
    return next((count for count in range(len(lines), 0, -1) if lines[count - 1].strip()), 0)
