"""The manual's examples run, its links lead somewhere, and so do the experiment scripts."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return "\n".join(
        re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    )


def run(arguments, folder):
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_links_lead_to_files():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


@pytest.mark.parametrize("page", ["README.md", "docs/results.md"])
def test_the_tables_are_those_of_the_records(page, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "experiments")
    text = (ROOT / page).read_text(encoding="utf-8")
    emptied = re.sub(r"-->\n\n\|.*?<!-- end", "-->\n<!-- end", text, flags=re.DOTALL)
    assert emptied != text
    assert importlib.import_module("record").filled(emptied) == text


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    (tmp_path / "page.py").write_text(examples(page), encoding="utf-8")
    run(["page.py"], tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "last_row"),
    [
        ("cifar_history.py --dataset=mnist_5k --steps=2", "densenet40"),
        ("mnist_1998.py --steps=20", "boosted LeNet-4"),
        ("depth_degradation.py --steps=2", "resnet56"),
        ("ablations.py --steps=2 --seeds=2", "net5"),
        ("imagenet_winners.py", "60,192,808"),
    ],
)
def test_experiment_scripts_run(script, last_row, tmp_path):
    name, *flags = script.split()
    assert last_row in run([str(ROOT / "experiments" / name), *flags], tmp_path)
