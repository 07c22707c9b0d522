import pytest

from cnnlab.cli import main as commands
from cnnlab.cli import process


@pytest.fixture
def cnnlab(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, which it may not tune, and gives what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(process, "keep_freed_memory", lambda: None)
    monkeypatch.setattr(process, "_cache_compilations", lambda: None)

    def run(line):
        commands.main(line.split())
        return capsys.readouterr()

    return run
