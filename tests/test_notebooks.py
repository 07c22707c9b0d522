"""The tour, and an interrupted cell, in a real kernel. It is reached through socket files."""

import os
import re
import tempfile
from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient

from tests.pages import Page

ROOT = Path(__file__).parents[1]
TOUR = ROOT / "docs" / "tour.ipynb"


def execute(notebook, folder, **options):
    """Runs it in this Python, whichever kernels are installed, and returns its code cells."""
    with tempfile.TemporaryDirectory() as sockets:  # The path of a socket must be short.
        manager = AsyncKernelManager(
            transport="ipc", ip=f"{sockets}/kernel", kernel_spec_manager=KernelSpecManager(kernel_dirs=[])
        )
        environment = os.environ | {
            "PYTHONPATH": str(ROOT),
            "IPYTHONDIR": str(folder / "ipython"),
            "JAX_PLATFORMS": os.environ.get("JAX_PLATFORMS", "cpu"),
        }
        client = NotebookClient(notebook, manager, **options)
        client.execute(cwd=folder, env=environment, cleanup_kc=True)
    nbformat.write(notebook, folder / "executed.ipynb")
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def pages(cell):
    return [
        Page(output.data["text/html"]) for output in cell.outputs if "text/html" in output.get("data", {})
    ]


def test_the_tour_is_valid_and_has_no_outputs():
    tour = nbformat.read(TOUR, as_version=4)
    nbformat.validate(tour)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in tour.cells)


@pytest.mark.slow
def test_the_tour_runs_and_every_cell_shows_something(tmp_path):
    *cells, last = execute(nbformat.read(TOUR, as_version=4), tmp_path)
    for cell in cells:
        *bars, result = cell.outputs  # No printed line and no warning.
        assert len(bars) == ("cnnlab.train(" in cell.source or "cnnlab.compare(" in cell.source), cell.source
        assert all("Done in" in bar.data["text/html"] for bar in bars)
        is_picture = "image/png" in result.data or "image/svg+xml" in result.data
        assert is_picture or re.search("<img|<svg", result.data["text/html"]), cell.source
    [printed] = last.outputs
    assert float(printed.text.split()[-1].removesuffix("%")) < 10


INTERRUPTED = """
import os, signal
import cnnlab
from cnnlab.training.progress import Progress

def interrupt(*_):
    Progress.validated = validated
    os.kill(os.getpid(), signal.SIGINT)

validated, Progress.validated = Progress.validated, interrupt
"""


@pytest.mark.slow
def test_an_interrupted_cell_continues_when_it_is_run_again(tmp_path):
    call = 'cnnlab.train("softmax", epochs=2)'
    cells = [nbformat.v4.new_code_cell(source) for source in (INTERRUPTED, call, call)]
    _, stopped, continued = execute(nbformat.v4.new_notebook(cells=cells), tmp_path, allow_errors=True)
    assert stopped.outputs[-1].ename == "KeyboardInterrupt"
    assert "Stopped after" in pages(stopped)[0].text
    assert "continuing from step" in continued.outputs[1].text
    bar, run = pages(continued)
    assert "Done in" in bar.text
    assert "Test error" in run.text
