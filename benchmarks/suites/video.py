"""The street clip through the command line, from start-up to the last file written."""

import json
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import av

from benchmarks.data import street_clip
from benchmarks.measure import Row


def separate(clip=None):
    yield _row(clip or street_clip(), "rpca", "to background, foreground and mask videos")


def compress(clip=None):
    yield _row(clip or street_clip(), "svd", "rebuilt at rank 20", "--rank", "20")


def _row(clip, verb, task, *options):
    with TemporaryDirectory() as out:
        words = [sys.executable, "-m", "rankfold", verb, str(clip), *options, "--out", out]
        quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
        # A child's peak starts from its parent's, so forget ours.
        Path("/proc/self/clear_refs").write_text("5")
        started = perf_counter()
        _, _, usage = os.wait4(os.posix_spawn(words[0], words, os.environ, file_actions=quiet), 0)
        seconds = perf_counter() - started
        count, height, width, _ = json.loads(Path(out, "summary.json").read_text())["input"][
            "shape"
        ]
    with av.open(str(clip)) as container:
        playing = float(count / container.streams.video[0].average_rate)
    problem = f"{count} frames of {width}×{height}, {task}"
    return Row(problem, seconds, f"peak {usage.ru_maxrss / 1e6:.2f} GB", "playing it", playing)
