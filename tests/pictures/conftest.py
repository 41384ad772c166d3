import json

import pytest

from rankfold._cli import main


@pytest.fixture
def command(tmp_path, capsys):
    """Run a verb. Return its folder and summary, or its message if it refuses the input."""

    def run(*words):
        out = tmp_path / "out"
        if main([*map(str, words), "--out", str(out)]) == 2:
            return capsys.readouterr().err
        return out, json.loads((out / "summary.json").read_text())

    return run


@pytest.fixture(autouse=True)
def _no_report(monkeypatch):
    """Drawing the report is most of a small command's time, and is tested elsewhere."""
    monkeypatch.setattr("rankfold._cli.output.Output.write_report", lambda *_: None)
