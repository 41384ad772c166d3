"""What a command writes and says. Its folder takes all of its files or none."""

from __future__ import annotations

import json
import math
import os
import re
import shutil
import sys
import tempfile
import textwrap
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import rankfold
from rankfold._cli.folder import Folder
from rankfold._core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from rankfold._core.result import Result
    from rankfold._files.tables import FileTable
    from rankfold._files.text.grid import Style
    from rankfold._report.parts import Part


class Output:
    """One command's folder, sentences and summary.

    `facts` are added to summary.json, and `conclusions` are said after the result's own finding.
    `model`, if set, is saved and drawn in the result's stead. `held` closes once all is written,
    and `last` once all is in place.
    Where the result is only a means, `finding` is said in place of its own, and the report shows
    the `answer`. `lists`, if it is a dictionary, keeps those that are written.
    """

    def __init__(self, folder: Path, verb: str) -> None:
        self.folder = Folder(folder)
        self.facts: dict[str, Any] = {"command": verb, "version": rankfold.__version__}
        self.conclusions: list[str] = []
        self.finding: list[str] = []
        self.answer: list[Part] = []
        self.lists: dict[str, pd.DataFrame] | None = None
        self.converged = True
        self.model: Result | None = None
        self.held, self.last = ExitStack(), ExitStack()
        self._sentences: list[str] = []
        self._warnings: list[str] = []

    def use_scratch(self) -> None:
        """Keep temporary files in the folder: the system's own place for them may be in memory."""
        scratch = self.folder.scratch
        scratch.mkdir()
        self.held.callback(shutil.rmtree, scratch, ignore_errors=True)
        self.held.callback(setattr, tempfile, "tempdir", tempfile.tempdir)
        tempfile.tempdir = str(scratch.resolve())

    def protect(self, path: Path) -> None:
        """Mark a file or a folder as an input, which no output may replace."""
        self.folder.inputs.append(path)

    def lock(self, path: Path) -> None:
        """Keep other runs from a file that this one will replace."""
        from filelock import FileLock, Timeout

        try:
            lock = FileLock(path.with_name(f".{path.name}.lock"))
            self.last.enter_context(lock.acquire(blocking=False))
        except Timeout:
            raise InputError(f"Another run is updating {path}.") from None

    def reserve(self, *names: str, suffix: str = "") -> None:
        """Refuse now, before solving, to replace the user's files. Bare names take the `suffix`."""
        self.folder.check(name if "." in name else name + suffix for name in names)

    def path(self, name: str) -> Path:
        """Where to write the file or folder that is to appear under this name."""
        return self.folder.staging / name

    def say(self, sentence: str) -> None:
        self._sentences.append(sentence)

    def warn(self, message: str) -> None:
        if (message := with_flags(message)) not in self._warnings:
            self._warnings.append(message)
            show(f"warning: {message}", sys.stderr)

    def write_like(self, name: str, table: FileTable, values: Any) -> None:
        """Write the input in its own format, with a computed matrix in place of its numbers."""
        table.write(self.path(name + table.style.suffix), values, patched=False)

    def write_patched(self, name: str, table: FileTable, values: Any, where: Any = None) -> None:
        """Write the input as it came, but for the cells in which `values` differs from it."""
        table.write(self.path(name + table.style.suffix), values, patched=True, where=where)

    def write_array(self, name: str, values: Any) -> None:
        """Write a memory map or a Dask array as .npy, a piece at a time."""
        import numpy as np

        from rankfold._engine.places import admit
        from rankfold._files.arrays import write_array

        with self.path(f"{name}.npy").open("wb") as file:
            write_array(file, admit(values).values if values.size else np.asarray(values))

    def write_list(self, name: str, frame: pd.DataFrame, style: Style) -> None:
        """Write any other table as CSV, with the input's separator and decimal mark."""
        from rankfold._files.outputs import write_list
        from rankfold._files.text.grid import Style

        delimiter = style.delimiter if style.suffix == ".csv" else ","
        decimal = "." if delimiter == "," else style.decimal
        style = Style(delimiter=delimiter, decimal=decimal, mark=style.mark)
        write_list(frame, self.path(f"{name}.csv"), style)
        if self.lists is not None:
            self.lists[name] = frame

    def write_by_column(self, name: str, frame: pd.DataFrame, style: Style) -> None:
        """Write a list whose index is the input's columns, which may have several levels."""
        flat = frame.set_axis(frame.index.to_flat_index().rename("column"))
        flat.columns = flat.columns.to_flat_index()
        self.write_list(name, flat.reset_index(allow_duplicates=True), style)

    def write_report(self, result: Result) -> None:
        from rankfold._report.page import write_report
        from rankfold._report.parts import Context

        context = Context(
            title=self.facts.get("input", {}).get("file"),
            source=[*self._sentences],
            warnings=self._warnings,
            conclusions=self.conclusions,
            files=[name for name in self._files() if name != "report.html"],
            finding=self.finding,
            answer=self.answer,
            reword=with_flags,
        )
        write_report(result, self.path("report.html"), context)

    def finish(self, result: Result | None, save_result: bool) -> None:
        """Add the files that every verb writes."""
        if result is not None:
            self.facts = {**self.facts, **result.summary()}
            self.converged = result.convergence.converged
            model = self.model or result
            # People pass the model on, so it must not give their data away.
            model.save(self.path("model.npz"), data=False)
            if save_result:
                model.save(self.path("result.npz"))
            self.write_report(model)
        self._sentences += self.finding or [*map(with_flags, result.describe() if result else ())]
        self._sentences += self.conclusions
        files = self._files()
        self.facts |= {"sentences": self._sentences, "warnings": self._warnings, "files": files}
        self.facts["checksums"] = self.folder.checksums()
        self.path("summary.json").write_text(self._json() + "\n", encoding="utf-8")

    def print(self, as_json: bool) -> None:
        wrote = f"Wrote to {self.folder.path}: {', '.join(self.facts['files'])}"
        lines = [
            textwrap.fill(line, 100, subsequent_indent="  ", break_on_hyphens=False)
            for line in self._sentences
        ]
        show(self._json() if as_json else "\n".join([*lines, wrote]), sys.stdout)

    def _files(self) -> list[str]:
        return sorted({"summary.json", *(path.name for path in self.folder.staging.iterdir())})

    def _json(self) -> str:
        return json.dumps(_plain(self.facts), indent=2)


def with_flags(sentence: str) -> str:
    """The library's advice, in the command's own options.

    >>> with_flags('Pass scale="sd", or raise max_iter.')
    'Pass --scale sd, or raise --max-iter.'
    """
    sentence = sentence.replace("ordered=False", "--no-ordered")
    sentence = sentence.replace('values_are="counts"', "--values-are counts")
    sentence = re.sub(r'\b(scale|center|method|noise)="(\w+)"', r"--\1 \2", sentence)
    return re.sub(r"(?<=raise )(max|time)_(iter|limit)\b", r"--\1-\2", sentence)


def show(text: str, stream: TextIO) -> None:
    """Print, without the control characters by which a label could drive the terminal."""
    try:
        print(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text), file=stream, flush=True)
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _plain(value: Any) -> Any:
    """Strict JSON has no NaN and no infinity: they become null."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)
