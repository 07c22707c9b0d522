"""A table of text in each format. Whatever a cell holds, it stays text."""

import csv
import dataclasses
import html
import io
import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from tabulate import tabulate

_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # After the end of a row, [ and * would be read as its options.
    "*": "{*}",
    "±": r"$\pm$",
}
_LATEX_FRAME = r"""\noindent\begin{minipage}{\linewidth}\centering\footnotesize\setlength{\tabcolsep}{4pt}
\sbox0{%s}
\ifdim\wd0>\linewidth\ifdefined\resizebox\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi
\makebox[\linewidth]{\usebox0}\par\smallskip
\raggedright %s
\end{minipage}
"""
LONGEST_LATEX_LINE = 28
CAPTION_WIDTH = 100
TERMINAL_WIDTH = 110


@dataclasses.dataclass(frozen=True)
class Grid:
    """A table of text, for a terminal, a notebook, Markdown, LaTeX or HTML.

    Columns that are empty throughout are left out.

    Attributes:
        header: the columns' titles.
        rows: the text of each cell.
        caption: stands under the table.
        notes: the title of a column of long text. A terminal and LaTeX show that under the table, and a
            terminal also continues such a table's columns in a further block where they get too wide.

    Example:
        >>> import cnnlab
        >>> print(cnnlab.Grid(["Model", "Year"], [["lenet5", "1998"]]))
        Model      Year
        -------  ------
        lenet5     1998
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    notes: str | None = None

    def without(self, *titles: str) -> Grid:
        """The table without the columns of these titles."""
        kept = [number for number, title in enumerate(self.header) if title not in titles]
        header, *rows = ([row[number] for number in kept] for row in (self.header, *self.rows))
        return dataclasses.replace(self, header=header, rows=rows)

    def only(self, *titles: str) -> Grid:
        """The table with only the columns of these titles."""
        return self.without(*set(self.header).difference(titles))

    def columns(self) -> dict[str, list[str]]:
        """Those that are not empty, by title."""
        columns = zip(self.header, *self.rows, strict=True)
        return {title: cells for title, *cells in columns if any(cells)}

    def __str__(self) -> str:
        blocks = [self] if self.notes is None else self.without(self.notes)._blocks()
        notes = "\n".join(_wrapped(note, indent="  ") for note in self._footnotes())
        parts = [*(block._format("simple", str) for block in blocks), notes, _wrapped(self.caption)]
        return "\n\n".join(part for part in parts if part)

    def markdown(self) -> str:
        """A Markdown table over its caption."""
        caption = f"\n{_escape_markdown(_one_line(self.caption))}\n" if self.caption else ""
        return self._format("pipe", _escape_markdown) + "\n" + caption

    def latex(self) -> str:
        """A `tabular` over its caption. It needs no package, and with graphicx shrinks to fit the line."""
        body = self if self.notes is None else self.without(self.notes)
        below = [_escape_latex(_one_line(text)) for text in (*self._footnotes(), self.caption)]
        return _LATEX_FRAME % (body._format("latex_raw", _latex_cell), "\\par\n".join(below))

    def html(self) -> str:
        """An HTML table, without the caption."""
        return self._format("unsafehtml", html.escape)

    def _repr_html_(self) -> str:
        # The classes keep Jupyter from typesetting the dollars in anyone's names.
        content = f"{self.html()}<p>{html.escape(self.caption)}</p>"
        return f'<div class="tex2jax_ignore mathjax_ignore" style="overflow-x: auto">{content}</div>'

    def _footnotes(self) -> list[str]:
        if self.notes not in self.header:
            return []
        column = self.header.index(self.notes)
        return [f"{row[0]}: {row[column]}" for row in self.rows if row[column]]

    def _blocks(self) -> list[Grid]:
        """Runs of columns that fit a terminal, each after the first column."""
        widths = {title: 2 + max(len(title) + 2, *map(len, cells)) for title, cells in self.columns().items()}
        if not widths:
            return [self]
        first, *others = widths
        blocks = [[first]]
        for title in others:
            if (
                len(blocks[-1]) > 1
                and sum(map(widths.__getitem__, [*blocks[-1], title])) > TERMINAL_WIDTH + 2
            ):
                blocks.append([first])
            blocks[-1].append(title)
        return [self.only(*titles) for titles in blocks]

    def _format(self, style: str, escape: Any) -> str:
        columns = [
            column for column in zip(self.header, *self.rows, strict=True) if any(column[1:]) or not self.rows
        ]
        alignment = ["right" if all(map(_is_figure, column[1:])) else "left" for column in columns]
        header, *rows = ([escape(_one_line(cell)) for cell in row] for row in zip(*columns, strict=True))
        return str(tabulate(rows, header, style, disable_numparse=True, colalign=alignment if rows else None))


def to_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. Numbers stay numbers."""
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    for row in header, *rows:
        writer.writerow([f"'{cell}" if _is_formula(cell) else cell for cell in row])
    return output.getvalue()


def _is_formula(cell: Any) -> bool:
    return isinstance(cell, str) and (
        cell.lstrip().startswith(tuple("=+-@")) or cell.startswith(("\t", "\r"))
    )


def _is_figure(cell: str) -> bool:
    return re.fullmatch(r"([-+]?\d.*)?", cell) is not None


def _one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+", " ", text)


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(_one_line(text), CAPTION_WIDTH, subsequent_indent=indent, break_on_hyphens=False)


def _escape_markdown(text: str) -> str:
    # An underscore between letters or digits has no meaning, so names such as vgg11_bn stay as they are.
    text = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
    return html.escape(text, quote=False)


def _escape_latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in text)


def _latex_cell(text: str) -> str:
    cell = _escape_latex(text)
    if _is_figure(text):
        cell = re.sub(r"(?<![^ (])-(?=\d)", "$-$", cell)
    if len(text) > LONGEST_LATEX_LINE and " " in text:
        return rf"\parbox[t]{{12.5em}}{{\raggedright {cell}\strut}}"
    return cell
