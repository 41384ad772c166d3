"""What a command writes and says. Files are made in a hidden folder, then moved together."""

from __future__ import annotations

import json
import math
import os
import re
import shutil
import sys
import tempfile
import textwrap
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import rankfold
from rankfold._core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from rankfold._core.result import Result
    from rankfold._files.tables import Table
    from rankfold._files.text.grid import Style


class Output:
    """One command's folder, sentences and summary.

    `facts` are added to summary.json, and `conclusions` are said after the result's own finding.
    `model`, if set, is saved and drawn in the result's stead. `held` closes once all is written.
    """

    def __init__(self, folder: Path, verb: str) -> None:
        self.folder = folder
        self.facts: dict[str, Any] = {"command": verb, "version": rankfold.__version__}
        self.conclusions: list[str] = []
        self.converged = True
        self.model: Result | None = None
        self.held = ExitStack()
        self._sentences: list[str] = []
        self._warnings: list[str] = []
        self._inputs: list[Path] = []
        self._staging = folder / f".rankfold-{os.urandom(4).hex()}"
        self._scratch = folder / f"{self._staging.name}-scratch"
        self._new_folders: list[Path] = []

    def open(self) -> None:
        """Make the folder first, so that a long solve is not lost for want of it."""
        try:
            self._new_folders = [p for p in (self.folder, *self.folder.parents) if not p.exists()]
            self._staging.mkdir(parents=True)
        except OSError as error:
            raise InputError(f"Cannot write to {self.folder}: {error.strerror}.") from None

    def use_scratch(self) -> None:
        """Keep temporary files in the folder: the system's own place for them may be in memory."""
        self._scratch.mkdir()
        self.held.callback(shutil.rmtree, self._scratch, ignore_errors=True)
        self.held.callback(setattr, tempfile, "tempdir", tempfile.tempdir)
        tempfile.tempdir = str(self._scratch.resolve())

    def protect(self, path: Path) -> None:
        """Mark a file or a folder as an input, which no output may replace."""
        self._inputs.append(path)

    def path(self, name: str) -> Path:
        """Where to write the file or folder that is to appear under this name."""
        return self._staging / name

    def say(self, sentence: str) -> None:
        self._sentences.append(sentence)

    def warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.append(message)
            show(f"warning: {message}", sys.stderr)

    def write_like(self, name: str, table: Table, values: Any) -> None:
        """Write a matrix of the input's shape in the input's format, with its labels and text."""
        from rankfold._files.outputs import write_table

        write_table(table.like(values), self.path(name + table.style.suffix), table.style)

    def write_array(self, name: str, values: Any) -> None:
        """Write a memory map or a Dask array as .npy, a piece at a time."""
        import numpy as np

        from rankfold._engine.places import admit
        from rankfold._files.arrays import write_array

        with self.path(f"{name}.npy").open("wb") as file:
            write_array(file, admit(values).values if values.size else np.asarray(values))

    def write_list(self, name: str, frame: pd.DataFrame, style: Style) -> None:
        """Write any other table as CSV, with the input's separator and decimal mark."""
        from rankfold._files.outputs import write_table
        from rankfold._files.text.grid import Style

        delimiter = style.delimiter if style.suffix == ".csv" else ","
        decimal = "." if delimiter == "," else style.decimal
        style = Style(delimiter=delimiter, decimal=decimal, mark=style.mark)
        write_table(frame, self.path(f"{name}.csv"), style)

    def write_by_column(self, name: str, frame: pd.DataFrame, style: Style) -> None:
        """Write a list whose index is the input's columns, which may have several levels."""
        flat = frame.set_axis(frame.index.to_flat_index().rename("column"))
        flat.columns = flat.columns.to_flat_index()
        self.write_list(name, flat.reset_index(allow_duplicates=True), style)

    def write_report(self, result: Result) -> None:
        from rankfold._report.page import write_report

        source = {
            "Command": f"rankfold {self.facts['command']}",
            "Input": " ".join(self._sentences),
        }
        if self._warnings:
            source["Warnings"] = " ".join(self._warnings)
        write_report(result, self.path("report.html"), source)

    def finish(self, result: Result | None, save_result: bool) -> None:
        """Add the files that every verb writes."""
        if result is not None:
            self.facts = {**self.facts, **result.summary()}
            self.converged = result.convergence.converged
            model = self.model or result
            # People pass the model on, so it must not give their data away.
            from rankfold._files.saved.archive import KINDS

            converted = any(kind.__name__ in KINDS for kind in type(model).__mro__)
            model.save(self.path("model.npz"), data=not converted)
            if save_result:
                model.save(self.path("result.npz"))
            self.write_report(model)
            self._sentences += [*result.describe(), *self.conclusions]
        files = sorted({"summary.json", *(path.name for path in self._staging.iterdir())})
        self.facts |= {"sentences": self._sentences, "warnings": self._warnings, "files": files}
        self.path("summary.json").write_text(self._json() + "\n", encoding="utf-8")

    def publish(self) -> None:
        """Move the files into the folder, unless any of them would replace an input."""
        drafts = [path for path in self._staging.rglob("*") if path.is_file()]
        targets = [self.folder / draft.relative_to(self._staging) for draft in drafts]
        for target in filter(Path.exists, targets):
            if target.is_dir():
                raise InputError(f"{target} is a folder. Choose another --out.")
            for given in filter(Path.exists, self._inputs):
                if given.samefile(target) or given.samefile(target.parent):
                    raise InputError(
                        f"Writing {target} would replace an input. Choose another --out."
                    )
        for draft, target in zip(drafts, targets, strict=True):
            target.parent.mkdir(parents=True, exist_ok=True)
            draft.replace(target)
        shutil.rmtree(self._staging)

    def discard(self) -> None:
        for folder in (self._staging, self._scratch):
            # After Ctrl-C the work goes on for a moment, and must not add files to the folder.
            with suppress(OSError):
                folder = folder.rename(f"{folder}-gone")
            shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):
            for folder in self._new_folders:
                folder.rmdir()

    def print(self, as_json: bool) -> None:
        wrote = f"Wrote to {self.folder}: {', '.join(self.facts['files'])}"
        lines = [
            textwrap.fill(line, 100, subsequent_indent="  ", break_on_hyphens=False)
            for line in self._sentences
        ]
        show(self._json() if as_json else "\n".join([*lines, wrote]), sys.stdout)

    def _json(self) -> str:
        return json.dumps(_plain(self.facts), indent=2)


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
