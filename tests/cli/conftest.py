"""Run commands in this process, in a scratch folder."""

from typing import NamedTuple

import pytest

from rankfold._cli import main


class Ran(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def rankfold(tmp_path, monkeypatch, capsys):
    """Runs one command line. The page is tested elsewhere, and is slow to draw."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "rankfold._report.page.write_report", lambda result, path, context: path.touch()
    )

    def run(command):
        code = main(command.split())
        out, err = capsys.readouterr()
        return Ran(code, " ".join(out.split()), err)

    return run
