"""The output folder. A run replaces the earlier run there as a whole, and touches nothing else.

The earlier run's files are those that match a checksum in its summary.json. Any other file is the
user's. A run holds the folder's lock, so the drafts that it finds there are those of a killed run.
"""

from __future__ import annotations

import json
import os
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from operator import itemgetter
from pathlib import Path

from filelock import FileLock, Timeout

from rankfold._core.errors import InputError

_SUMMARY = "summary.json"
_DRAFTS = ".rankfold-" + "[0-9a-f]" * 8 + "*"
# With the size, this much of a file tells an edit. Outputs can be larger than memory.
_SUMMED_BYTES = 2**26


class Folder:
    """Files are made in `staging`, a hidden folder inside, and then moved into place together."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.staging = path / f".rankfold-{os.urandom(4).hex()}"
        self.scratch = path / f"{self.staging.name}-scratch"
        self.inputs: list[Path] = []

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Hold the folder. It is made first, so that a long solve is not lost for want of it."""
        lock = self.path / ".rankfold.lock"
        with ExitStack() as undo:
            try:
                for folder in reversed([self.path, *self.path.parents]):
                    if not folder.is_dir():
                        folder.mkdir(exist_ok=True)
                        undo.callback(_quietly, folder.rmdir)
                held = FileLock(lock).acquire(blocking=False)
                undo.callback(_quietly, lock.unlink)
                undo.enter_context(held)
                self._clear_drafts()
                undo.callback(self._clear_drafts)
                self.staging.mkdir()
            except Timeout:
                raise InputError(f"Another run is writing to {self.path}.") from None
            except OSError as error:
                raise InputError(f"Cannot write to {self.path}: {error.strerror}.") from None
            yield

    def check(self, names: Iterable[str]) -> None:
        """Refuse, unless each of these names is free or holds an earlier output."""
        for target in filter(os.path.lexists, (self.path / name for name in names)):
            if self._is_input(target):
                raise InputError(f"Writing {target} would replace an input. Choose another --out.")
            if not self._is_ours(target):
                why = (
                    "has changed since rankfold wrote it"
                    if target in self._earlier
                    else "was not written by rankfold, or has no checksum to show that it was"
                )
                raise InputError(f"{target} {why}. Move it away, or choose another --out.")
            if target.is_file():
                try:
                    target.open("r+b").close()
                except OSError as error:
                    raise _locked(target, error) from None

    def checksums(self) -> dict[str, str]:
        """Of this run's files, and of earlier ones that stay because they are its inputs."""
        kept = filter(self._is_ours, filter(self._is_input, self._earlier))
        return {path.name: checksum(path) for path in sorted([*kept, *self.staging.iterdir()])}

    def publish(self) -> None:
        """Move the earlier run out and this one in; or, if any move fails, put everything back.

        The summary is the last to go and the first to come, so that it accounts for the files in
        place whenever the run is killed.
        """
        names = sorted(os.listdir(self.staging), key=_SUMMARY.__ne__)  # noqa: PTH208
        self.check(names)
        aside = self.path / f"{self.staging.name}-earlier"
        aside.mkdir()
        leaving = filter(self._is_ours, self._earlier)
        moves = [(path, aside / path.name) for path in leaving if not self._is_input(path)]
        moves += [(self.staging / name, self.path / name) for name in names]
        with ExitStack() as undo:
            for source, target in moves:
                # Ctrl-C may strike just after a move, so its reverse is noted first.
                undo.callback(_put_back, target, source)
                try:
                    source.rename(target)
                except OSError as error:
                    raise _locked(self.path / source.name, error) from None
            undo.pop_all()

    def _clear_drafts(self) -> None:
        for folder in list(self.path.glob(_DRAFTS)):
            # After Ctrl-C the work goes on for a moment, and must not add files to the folder.
            with suppress(OSError):
                folder = folder.rename(f"{folder}-gone")
            shutil.rmtree(folder, ignore_errors=True)

    @cached_property
    def _earlier(self) -> dict[Path, str]:
        """The checksums of the earlier run's files, and last that of its summary."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            summary = json.loads((self.path / _SUMMARY).read_bytes())
            # Another program's summary may have checksums too, but not our other keys.
            _, _, listed = itemgetter("command", "sentences", "checksums")(summary)
            # A summary may come from anywhere, and may only name what lies beside it.
            names = sorted(set(os.listdir(self.path)).intersection(listed))  # noqa: PTH208
            found = {self.path / name: listed[name] for name in names}
            return found | {self.path / _SUMMARY: checksum(self.path / _SUMMARY)}
        return {}

    def _is_ours(self, path: Path) -> bool:
        listed = path in self._earlier and path.exists() and not path.is_symlink()
        return listed and self._earlier[path] == checksum(path)

    def _is_input(self, target: Path) -> bool:
        """Whether a file is an input, or a folder holds one."""
        given = map(Path.resolve, filter(Path.exists, self.inputs))
        return target.exists() and any(
            target.samefile(place) for path in given for place in (path, *path.parents)
        )


def _put_back(target: Path, source: Path) -> None:
    if not source.exists():
        target.rename(source)


def _quietly(remove: Callable[[], None]) -> None:
    with suppress(OSError):
        remove()


def checksum(path: Path) -> str:
    """A file's size and CRC-32. For a folder of frames, the CRC-32 of their names and sizes."""
    if path.is_dir():
        listing = [(file.name, file.stat().st_size) for file in sorted(path.glob("[!.]*"))]
        return f"{len(listing)}:{zlib.crc32(json.dumps(listing).encode()):08x}"
    with path.open("rb") as file:
        return f"{path.stat().st_size}:{zlib.crc32(file.read(_SUMMED_BYTES)):08x}"


def _locked(path: Path, error: OSError) -> InputError:
    return InputError(
        f"Cannot replace {path} ({error.strerror}). If another program has it open, close it there "
        "and run again. The earlier run is as it was."
    )
