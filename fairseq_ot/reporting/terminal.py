"""Tables for a terminal. All text goes in as `Text`, so none is read as rich's markup."""

import io
import sys

from rich import box
from rich.console import Console, Group, JustifyMethod
from rich.padding import Padding
from rich.table import Table as RichTable
from rich.text import Text

from fairseq_ot.reporting import tables, temperature
from fairseq_ot.reporting.results import Results
from fairseq_ot.reporting.table import Table, one_line, score_name
from fairseq_ot.reporting.verdict import verdict


def terminal_report(results: Results) -> Group:
    """The main tables and, last, the verdict, for `show`."""
    scores = [
        *tables.score_tables(results),
        *tables.ensemble_tables(results),
        *(temperature.chosen_temperature_tables(results) or temperature.sweep_tables(results)),
    ]
    others = [
        *(tables.decoding_tables(results) if results.settings.get("remove_repeats") else []),
        *tables.paper_tables(results),
        *tables.training_tables(results),
    ]
    return Group(
        Text(one_line(results.title), style="bold underline"),
        *(Text(one_line(f"{name}: {text}")) for name, text in tables.method_lines(results).items()),
        *(Group(Text(), _render(table)) for table in scores),
        *(Text(one_line(text), style="bold yellow") for text in tables.score_warnings(results)),
        *(Group(Text(), _render(table)) for table in others),
        Text("\nVerdict", style="bold"),
        *(Text(f"\n{one_line(paragraph)}") for paragraph in verdict(results)),
    )


def show(group: Group) -> None:
    """Print. Where the locale's encoding lacks a character, such as †, its escape is printed."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    Console().print(group)


def print_table(table: Table, signatures: dict[str, str]) -> None:
    show(_render(table))
    print_signatures(signatures)


def print_signatures(signatures: dict[str, str]) -> None:
    """Unwrapped, so that they can be copied into a paper."""
    print()
    for name, signature in signatures.items():
        print(f"{score_name(name)}: {one_line(signature)}")


def _render(table: Table) -> Group:
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, padding=0)
    # Marks get columns of their own, so that the digits line up.
    marked = [any(cell.mark for cell in column) for column in zip(*table.rows, strict=True)]

    def spaced(text: str, column: int) -> Padding:
        return Padding(Text(one_line(text)), (0, 0, 0, min(column, 1)))

    for column, name in enumerate(table.header):
        # Folding keeps every character in a narrow terminal; the default would cut numbers short.
        side: JustifyMethod = "left" if column < table.labels else "right"
        grid.add_column(spaced(name, column), justify=side, overflow="fold")
        if marked[column]:
            grid.add_column(no_wrap=True)
    for group in table.groups:
        for row in group:
            cells: list[Padding | Text] = []
            for column, cell in enumerate(row):
                cells += [spaced(cell.text, column), *[Text(cell.mark)] * marked[column]]
            grid.add_row(*cells)
        grid.add_section()
    notes = (Text(one_line(note), style="dim") for note in table.notes)
    return Group(Text(one_line(table.title), style="bold"), grid, *notes)
