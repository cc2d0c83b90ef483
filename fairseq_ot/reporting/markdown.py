"""The report as GitHub-flavoured Markdown."""

import re

from fairseq_ot.reporting.document import Document
from fairseq_ot.reporting.table import Table, one_line

# An underscore within a word, and < or & before a space, mean nothing and stay readable.
_SPECIAL = re.compile(r"[\\`*\[\]>|~$#]|[<&](?! )|(?<![^\W_])_|_(?![^\W_])")
_LIST_MARKER = re.compile(r"^(\d*)([-+.)])(?= |$|-)")


def render(document: Document) -> str:
    blocks = [f"# {_escape(document.title)}"]
    if document.notice:
        blocks.append(f"> **{_escape(document.notice)}**")
    for section in document.sections:
        blocks.append(f"## {section.title}")
        blocks += [f"> **{_escape(warning)}**" for warning in section.warnings]
        blocks += map(_escape, section.paragraphs)
        terms = (f"- **{_escape(term)}**: {_escape(text)}" for term, text in section.terms.items())
        blocks.append("\n".join(terms))
        for plot in section.plots:
            blocks += [f"![{_escape(plot.title)}](figures/{plot.name}.svg)", _escape(plot.caption)]
        for table in section.tables:
            blocks += [f"### {_escape(table.title)}", _table(table), *map(_escape, table.notes)]
    if document.notes:
        blocks += ["## Notes", "\n".join(f"- {_escape(note)}" for note in document.notes)]
    for title, facts in document.provenance.items():
        # An indented code block needs no escapes, so a signature can be copied as it is.
        items = (one_line(f"    {key}: {value}") for key, value in facts.items())
        blocks += [f"## {title}", "\n".join(items)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _table(table: Table) -> str:
    rule = ["---" if column < table.labels else "--:" for column in range(len(table.header))]
    body = [[_escape(cell.text) + _escape(cell.mark) for cell in row] for row in table.rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in [map(_escape, table.header), rule, *body])


def _escape(text: str) -> str:
    text = _SPECIAL.sub(r"\\\g<0>", one_line(text).strip())
    return _LIST_MARKER.sub(r"\1\\\2", text)
