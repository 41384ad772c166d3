"""A log of finished trials, so that an interrupted experiment can resume."""

from __future__ import annotations

import json
from os import PathLike
from pathlib import Path
from typing import Any


class Checkpoint:
    """The records of finished trials by number, also kept in `folder` if there is one.

    The log is named after the experiment's `fingerprint`, so another experiment never reads it.
    """

    def __init__(self, folder: str | PathLike[str] | None, fingerprint: str) -> None:
        self.finished: dict[int, Any] = {}
        self._log = None if folder is None else Path(folder, f".trials-{fingerprint}.jsonl")
        if self._log and self._log.exists():
            with self._log.open("r+b") as log:
                # An interruption can tear the last line.
                lines = [line for line in log if line.endswith(b"\n")]
                log.truncate(sum(map(len, lines)))
            self.finished = dict(map(json.loads, lines))

    def add(self, number: int, records: Any) -> None:
        self.finished[number] = records
        if self._log:
            self._log.parent.mkdir(parents=True, exist_ok=True)
            with self._log.open("ab") as log:
                log.write(json.dumps([number, records]).encode() + b"\n")

    def discard(self) -> None:
        """Delete the log. Were it kept, a solver edited since would be given its old scores."""
        if self._log:
            self._log.unlink(missing_ok=True)
