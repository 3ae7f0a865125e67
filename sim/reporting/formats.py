"""A table, and its forms for the terminal, CSV and LaTeX. In each of them, users' text stays text."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", '"': "''"}
    | {"±": r"$\pm$", "−": "$-$", "×": r"$\times$", "–": "--", "≥": r"$\geq$", "≤": r"$\leq$"}
    | {"α": r"$\alpha$", "β": r"$\beta$", "λ": r"$\lambda$", "μ": r"$\mu$", "η": r"$\eta$"}
)


@dataclass(frozen=True)
class Number:
    """A table's entry. Without a value it is unknown, and its note may say why."""

    value: float | None = None
    margin: float | None = None
    style: str = ".1f"
    note: str = ""
    strong: bool = False

    @property
    def digits(self) -> str:
        if self.value is None:
            return "" if self.note else "–"
        return format(self.value, self.style).replace("-", "−")

    @property
    def interval(self) -> str:
        return "" if self.margin is None else f"± {self.margin:{self.style.lstrip('+')}}"

    def __str__(self) -> str:
        note = f"({self.note})" if self.note and self.value is not None else self.note
        return " ".join(filter(None, (self.digits, self.interval, note)))


Entry = str | Number


@dataclass(frozen=True)
class Table:
    name: str
    """Of its files."""
    title: str
    columns: Sequence[str]
    notes: Sequence[str]
    groups: Sequence[str] = ()
    """If given, a heading above each column; neighbours that share one are joined."""
    rows: Sequence[Sequence[Entry]] = ()
    references: Sequence[Sequence[Entry]] = ()
    """Rows to set the others against, below a rule."""

    @property
    def all_rows(self) -> list[Sequence[Entry]]:
        return [*self.rows, *self.references]

    @property
    def spans(self) -> list[tuple[str, int]]:
        return [(group, len(list(columns))) for group, columns in groupby(self.groups)]

    @property
    def numeric(self) -> list[bool]:
        return [any(isinstance(entry, Number) for entry in column) for column in zip(*self.all_rows, strict=True)]


def plain(text: object) -> str:
    """On one line, with nothing that a terminal would obey."""
    return "".join(character if character.isprintable() else " " for character in str(text))


def inert(value: Any) -> Any:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def as_text(table: Table) -> str:
    groups = [text for group, span in table.spans for text in [group, *[""] * (span - 1)]]
    head = [groups, table.columns] if groups else [table.columns]
    lines = [[plain(entry) for entry in row] for row in [*head, *table.all_rows]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    texts = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
    rule = "-" * max(map(len, texts))
    if table.references:
        texts.insert(len(head) + len(table.rows), rule)
    texts.insert(len(head), rule)
    return "\n".join(["", table.title, *texts, *map(plain, table.notes), ""])


def as_csv(table: Table) -> str:
    """Numbers unrounded, with their margins and notes in columns of their own."""
    columns: list[list[Any]] = []
    for index, entries in enumerate(zip(*table.all_rows, strict=True)):
        name = f"{table.groups[index] if table.groups else ''} {table.columns[index]}".strip()
        columns.append([name, *(entry.value if isinstance(entry, Number) else entry for entry in entries)])
        for part in ("margin", "note"):
            values = [getattr(entry, part, None) for entry in entries]
            if any(value not in (None, "") for value in values):
                columns.append([f"{name} {part}", *values])
    columns.append(["notes", *[" ".join([f"{table.title}.", *table.notes])] * len(table.all_rows)])
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(inert, row) for row in zip(*columns, strict=True))
    return text.getvalue()


def as_latex(table: Table) -> str:
    """A `table` environment, which shrinks if it is wider than the text."""

    def escaped(entry: Entry) -> str:
        text = re.sub(r'"\b', "``", plain(entry)).translate(LATEX)
        return rf"\textbf{{{text}}}" if isinstance(entry, Number) and entry.strong else text

    def lines(rows: Sequence[Sequence[Entry]]) -> list[str]:
        return [" & ".join(map(escaped, row)) + r" \\" for row in rows]

    groups = " & ".join(rf"\multicolumn{{{span}}}{{c}}{{{escaped(group)}}}" for group, span in table.spans)
    parts = [
        r"% Needs \usepackage{booktabs,graphicx}.",
        r"\begin{table}",
        r"\centering\small\setlength{\belowcaptionskip}{6pt}",
        rf"\caption{{{escaped(' '.join([f'{table.title}.', *table.notes]))}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{''.join('r' if numeric else 'l' for numeric in table.numeric)}}}",
        r"\toprule",
        *([groups + r" \\"] if groups else []),
        *lines([table.columns]),
        r"\midrule",
        *lines(table.rows),
        *([r"\midrule", *lines(table.references)] if table.references else []),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(parts) + "\n"
