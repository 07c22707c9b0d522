import csv
import html
import re

import pytest
from markdown_it import MarkdownIt

from cnnlab.report.grid import Grid, to_csv

NAMES = ["<b>", "a_b&c", "a|b", "=1+1", "_x_ *y* `z`", "[a](b)", "back\\|slash", "&amp;", "007"]


def cells(page):
    return [html.unescape(cell).strip() for cell in re.findall(r"<td[^>]*>([^<]*)</td>", page)]


@pytest.mark.parametrize(
    "render", [Grid.html, lambda grid: MarkdownIt().enable("table").render(grid.markdown())]
)
def test_names_stay_text_in_html_and_markdown(render):
    assert cells(render(Grid(["Model"], [[name] for name in NAMES]))) == NAMES


def test_names_stay_text_in_latex():
    text = Grid(["Model", "Error %"], [["a_b&c", "1 ± 2"], ["[<b>|\\x", "3"]], "two\nlines").latex()
    assert "two lines" in text
    assert all(
        part in text
        for part in (
            r"a\_b\&c",
            r"Error \%",
            r"1 $\pm$ 2",
            r"{[}\textless{}b\textgreater{}\textbar{}\textbackslash{}x",
        )
    )


def test_latex_has_minus_signs_in_figures_and_wraps_long_cells():
    text = Grid(["Model", "Gap"], [["LeNet-5 -1", "-0.11 (-0.25 to +0.03), within noise"]]).latex()
    assert "LeNet-5 -1" in text
    assert r"{\raggedright $-$0.11 ($-$0.25 to +0.03), within noise\strut}" in text


def test_a_spreadsheet_gets_no_formula():
    _, *rows = csv.reader(to_csv(["a", "b"], [["=1+1", -1.5], ["@x", None], ['a,"b"', "-x"]]).splitlines())
    assert rows == [["'=1+1", "-1.5"], ["'@x", ""], ['a,"b"', "'-x"]]
