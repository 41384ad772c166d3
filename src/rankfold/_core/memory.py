"""How much memory this process may still take."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

# By controller, for both versions of Linux's control groups: the folder, the files of the limit
# and of the use, and the name of the cached part of that use, which is given up on demand.
_LAYOUTS = {
    "": ("", "memory.max", "memory.current", "inactive_file"),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def free_memory(root: Path = Path("/")) -> int:
    """In bytes. A container or a batch job is killed at its own limit, whatever the machine has."""
    return min([psutil.virtual_memory().available, *_room_in_groups(root)])


def _room_in_groups(root: Path) -> Iterator[int]:
    listing = root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else []:
        _, controller, group = line.split(":", 2)
        if controller not in _LAYOUTS:
            continue
        mount, limit, use, cached = _LAYOUTS[controller]
        own = Path(group.lstrip("/"))
        for folder in (root / "sys/fs/cgroup" / mount / part for part in (own, *own.parents)):
            # A group with no limit says "max", or has no such file.
            with suppress(OSError, ValueError, KeyError):
                room = int((folder / limit).read_text()) - int((folder / use).read_text())
                figures = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                yield max(room + int(figures[cached]), 0)
