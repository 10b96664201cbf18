"""Tables as Markdown, CSV and LaTeX. A cell's text stays text in each."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

LATEX = {
    **{char: f"\\{char}" for char in "#$%&_{}"},
    # Braces keep these from joining into a dash or a quote, or from being read as an option of the line before.
    **{char: f"{{{char}}}" for char in "[]*"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
}


def printable(text: str) -> str:
    """Spell out line breaks and terminal controls."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def markdown_text(text: str) -> str:
    """Escape a line of text. An underscore inside a word starts no emphasis, and is left readable."""
    return re.sub(r"[\\|<*`\[~$&]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(text))


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]], notes: Iterable[str] = ()) -> str:
    """Lay out a table, with notes as a list below it."""

    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(markdown_text, cells))} |"

    table = "\n".join([line(header), "|" + "---|" * len(header), *map(line, rows)])
    # At the start of an item, these would begin a heading, a quotation or another list.
    items = (re.sub(r"^(\d+(?=[.)] )|(?=[#>+-]))", r"\1\\", markdown_text(note)) for note in notes)
    return "\n\n".join(filter(None, [table, "\n".join(f"- {item}" for item in items)]))


def _spreadsheet_cell(value: Any) -> Any:
    """Keep a spreadsheet from reading a name as a formula."""
    risky = isinstance(value, str) and (value.lstrip().startswith(tuple("=+-@")) or value.startswith(("\t", "\r")))
    return f"'{value}" if risky else value


def csv_table(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    """Lay out a table of strings, numbers and None. The byte-order mark makes Excel read UTF-8."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_spreadsheet_cell, row) for row in (header, *rows))
    return "\ufeff" + text.getvalue()


def latex_text(text: str) -> str:
    """Escape a line of text."""
    return re.sub(r"-(?=-)", "-{}", "".join(LATEX.get(char, char) for char in _one_line(text)))
