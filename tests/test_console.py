"""Progress in a pipe, a terminal and a notebook. tests/test_notebooks.py has a real kernel."""

import io
import re
import sys
import types

import IPython
import pytest

import cnnlab
from cnnlab import console, panel
from cnnlab.console import log, long_call, note, progress_bar
from cnnlab.training.progress import Progress, Work, overall_progress
from tests import tiny
from tests.pages import Page


class Output(list):
    """Each state of one output of a notebook."""

    def update(self, bundle, raw):
        self.append(bundle["text/html"])

    @property
    def shares(self):
        return [float(share) for page in self for share in re.findall(r'<progress value="(.*?)"', page)]


@pytest.fixture
def outputs(monkeypatch):
    """Those of a notebook's cell, in which every update of a bar is drawn."""
    made = []

    def display(bundle, raw, display_id):
        made.append(Output([bundle["text/html"]]))
        return made[-1]

    monkeypatch.setattr(IPython, "get_ipython", lambda: types.SimpleNamespace(kernel=object()))
    monkeypatch.setattr("IPython.display.display", display)
    monkeypatch.setattr(panel, "SECONDS_BETWEEN_UPDATES", 0)
    monkeypatch.setattr(console, "QUIET_SECONDS", 0)
    return made


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_comparison_has_one_bar_that_only_advances_and_prints_no_results(outputs, capsys):
    first = cnnlab.Entry(tiny.Linear, "<b>one</b>")
    cnnlab.compare([first, first.vary(learning_rate=0.5)], tiny.dataset(), seeds=1, steps=4, batch_size=8)
    [output] = outputs
    assert output.shares == sorted(output.shares)
    assert output.shares[0] == 0
    assert 0.5 in output.shares
    assert output.shares[-2] == 1
    assert any(re.search(r"Training 2 of 2: \d+%, about \d\d:\d\d left", page) for page in output)
    assert any(re.search(r"step 4 of 4, loss .* 00:00 left", page) for page in output)
    last = Page(output[-1]).text
    assert "Done in" in last
    assert "<b>one</b>, seed 0: test error" in last
    printed = capsys.readouterr()
    assert not printed.out
    assert printed.err.splitlines() == tiny.dataset().hold_out(0.1).describe().splitlines()


def test_an_evaluation_has_a_bar_and_quiet_training_has_none(outputs):
    run = cnnlab.train(tiny.Linear, tiny.dataset(), steps=4, batch_size=8, verbose=False)
    assert not outputs
    cnnlab.evaluate(run, tiny.dataset())
    [evaluation] = outputs
    assert any("Scoring: 100%, 00:00 left" in page for page in evaluation)


def test_all_splits_of_a_folder_share_a_bar(outputs, tmp_path):
    tiny.write_folder(tmp_path / "set" / "train")
    tiny.write_folder(tmp_path / "set" / "test", size=9)
    cnnlab.load_dataset(tmp_path / "set", tmp_path)
    [output] = outputs
    assert sum("Reading images: 100%" in page for page in output) == 2


def test_quick_work_shows_nothing(outputs):
    with long_call(), progress_bar("Reading", 2, delay=3600) as bar:
        bar.update(2)
    assert not outputs


def test_an_interrupted_call_leaves_its_bar_where_it_was(outputs):
    with pytest.raises(KeyboardInterrupt), long_call(), progress_bar("Reading", 4) as bar:
        bar.update()
        raise KeyboardInterrupt
    [output] = outputs
    assert output.shares[-1] == 0.25
    assert "Stopped after" in output[-1]


def test_a_notebook_prints_few_remarks_and_keeps_a_bounded_log(outputs, capsys):
    with long_call():
        for number in range(1000):
            note(f"remark {number}")
    assert len(capsys.readouterr().err.splitlines()) == console.MOST_NOTES_IN_A_NOTEBOOK + 1
    [output] = outputs
    assert Page(output[-1]).text.count("remark") == panel.MOST_LOG_LINES
    assert "remark 999" in output[-1]


def test_a_reused_row_is_no_work_done_and_the_last_row_has_its_measured_time_left(outputs):
    works = {"reused": Work(50, 1, 50), "trained": Work(10, 1, 30)}
    with overall_progress(works) as overall:
        with overall.row("reused"):
            pass
        with overall.row("trained"):
            progress = Progress("trained", 3, 0, verbose=True)
            progress.update(1, 0.5, seconds_per_step=60, batch_size=10)
            progress.close()
    assert outputs[0].shares[-2] == 0.5
    assert "Training 2 of 2: 50%, about 02:00 left" in outputs[0][-2]


def test_a_terminal_gets_a_bar_and_a_pipe_gets_lines(monkeypatch):
    def train(stream):
        monkeypatch.setattr(sys, "stderr", stream)
        with long_call():
            log("Backend cpu")
            progress = Progress("mlp", 10, 0, verbose=True)
            progress.update(10, 0.5, 0.1, batch_size=10)
            progress.validated([{"step": 10, "epoch": 1, "validation_error": 2.0}])
            progress.close()
        return stream.getvalue()

    assert re.match(r"Backend cpu\n\rmlp   0%\|.*\rmlp \(validation error 2.00%\) 100%\|", train(Terminal()))
    assert train(io.StringIO()).splitlines() == [
        "Backend cpu",
        "mlp: step 10/10, loss 0.5000, 100 images/s, 00:00 left, epoch 1, validation error 2.00%",
    ]
