"""The output folder. A run replaces the earlier run there as a whole, and touches nothing else.

The earlier run's files are those that its summary.json lists, for as long as they match their
checksums: one that has been edited since is the user's.
"""

from __future__ import annotations

import json
import os
import shutil
import zlib
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from rankfold._core.errors import InputError

_SUMMARY = "summary.json"
# With the size, this much of a file tells an edit. Outputs can be larger than memory.
_SUMMED_BYTES = 2**26


class Folder:
    """Files are made in `staging`, a hidden folder inside, and then moved into place together."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.staging = path / f".rankfold-{os.urandom(4).hex()}"
        self.scratch = path / f"{self.staging.name}-scratch"
        self.inputs: list[Path] = []
        self._new_folders: list[Path] = []

    def open(self) -> None:
        """Make the folder first, so that a long solve is not lost for want of it."""
        try:
            self._new_folders = [p for p in (self.path, *self.path.parents) if not p.exists()]
            self.staging.mkdir(parents=True)
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}.") from None

    def check(self, names: Iterable[str]) -> None:
        """Refuse, unless each of these names is free or holds an earlier output."""
        for target in filter(os.path.lexists, (self.path / name for name in names)):
            if self._is_input(target):
                raise InputError(f"Writing {target} would replace an input. Choose another --out.")
            if not self._is_ours(target.name):
                edited = target.name in self._earlier
                why = (
                    "has changed since rankfold wrote it"
                    if edited
                    else "was not written by rankfold"
                )
                raise InputError(f"{target} {why}. Move it away, or choose another --out.")
            if target.is_file():
                try:
                    target.open("r+b").close()
                except OSError as error:
                    raise _locked(target, error) from None

    def checksums(self) -> dict[str, str]:
        """Of this run's files, and of earlier ones that stay because they are its inputs."""
        kept = [self.path / name for name in self._earlier if self._is_input(self.path / name)]
        paths = [*(path for path in kept if self._is_ours(path.name)), *self.staging.iterdir()]
        return {path.name: _checksum(path) for path in sorted(paths)}

    def publish(self) -> None:
        """Move the earlier run out and this one in; or, if any move fails, put everything back."""
        names = sorted(path.name for path in self.staging.iterdir())
        self.check(names)
        old = {*names, *filter(self._is_ours, self._earlier)}
        aside = self.path / f"{self.staging.name}-earlier"
        leaving = [path for name in sorted(old) if (path := self.path / name).exists()]
        moves = [(path, aside / path.name) for path in leaving if not self._is_input(path)]
        moves += [(self.staging / name, self.path / name) for name in names]
        aside.mkdir()
        done = 0
        try:
            for source, target in moves:
                done += 1
                source.rename(target)
        except BaseException as error:
            for source, target in reversed(moves[:done]):
                if not source.exists():
                    target.rename(source)
            aside.rmdir()
            if isinstance(error, OSError):
                raise _locked(self.path / moves[done - 1][0].name, error) from None
            raise
        for folder in aside, self.staging:
            shutil.rmtree(folder, ignore_errors=True)

    def discard(self) -> None:
        for folder in (self.staging, self.scratch):
            # After Ctrl-C the work goes on for a moment, and must not add files to the folder.
            with suppress(OSError):
                folder = folder.rename(f"{folder}-gone")
            shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):
            for folder in self._new_folders:
                folder.rmdir()

    @cached_property
    def _earlier(self) -> dict[str, str | None]:
        """The earlier run's files, with their checksums where it kept any."""
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            summary = json.loads((self.path / _SUMMARY).read_bytes())
            if {"command", "version", "sentences"} <= summary.keys():
                listed = dict.fromkeys(summary["files"]) | summary.get("checksums", {})
                # A summary may come from anywhere, and may only name what lies beside it.
                return {name: listed[name] for name in listed.keys() & os.listdir(self.path)}  # noqa: PTH208
        return {}

    def _is_ours(self, name: str) -> bool:
        path = self.path / name
        if name not in self._earlier or path.is_symlink() or not path.exists():
            return False
        return (
            path.is_file()
            if self._earlier[name] is None
            else self._earlier[name] == _checksum(path)
        )

    def _is_input(self, target: Path) -> bool:
        """Whether a file is an input, or a folder holds one."""
        given = (path.resolve() for path in self.inputs if path.exists())
        return target.exists() and any(
            target.samefile(place) for path in given for place in (path, *path.parents)
        )


def _checksum(path: Path) -> str:
    """A file's size and CRC-32. For a folder of frames, the CRC-32 of their names and sizes."""
    if path.is_dir():
        shown = sorted(file for file in path.iterdir() if file.name[0] != ".")
        listing = [(file.name, file.stat().st_size) for file in shown]
        return f"{len(listing)}:{zlib.crc32(json.dumps(listing).encode()):08x}"
    with path.open("rb") as file:
        return f"{path.stat().st_size}:{zlib.crc32(file.read(_SUMMED_BYTES)):08x}"


def _locked(path: Path, error: OSError) -> InputError:
    return InputError(
        f"Cannot replace {path} ({error.strerror}). If another program has it open, close it there "
        "and run again. The earlier run is as it was."
    )
