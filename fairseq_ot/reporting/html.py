"""The report as one HTML page, with no script and nothing to fetch."""

from collections.abc import Sequence
from difflib import SequenceMatcher

import jinja2
import regex

from fairseq_ot.reporting.document import Document
from fairseq_ot.reporting.examples import Example
from fairseq_ot.reporting.systems import grouped, system_name
from fairseq_ot.reporting.table import score_name


def render(document: Document, examples: Sequence[Example]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fairseq_ot.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html").render(
        document=document,
        examples=grouped(examples, lambda each: (system_name(each), each.split, each.seed)),
        score_name=score_name,
        differences=_differences,
    )


def _differences(text: str, other: str) -> list[tuple[str, bool]]:
    """Cut `text` into stretches, each with whether it differs from `other`."""
    ours, theirs = (regex.findall(r"\w+\s*|\W\s*", each) for each in (text, other))
    matcher = SequenceMatcher(a=list(map(str.strip, ours)), b=list(map(str.strip, theirs)))
    return [
        ("".join(ours[start:end]), kind != "equal")
        for kind, start, end, _, _ in matcher.get_opcodes()
        if start < end
    ]
