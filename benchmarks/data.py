"""Real data, read from the packages that publish it. None of it may be committed."""

import subprocess
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

CACHE = Path(__file__).parent / ".data"
CLIP = "usr/share/doc/opencv-doc/examples/data/vtest.avi"


def package_file(package, name):
    """Find a file in a package without importing it."""
    return next(Path(find_spec(package).origin).parent.rglob(name))


def returns():
    """Daily simple returns of 20 S&P 500 stocks, 8312×20, from skfolio."""
    path = package_file("skfolio", "sp500_dataset.csv.gz")
    return pd.read_csv(path, index_col=0, parse_dates=True).pct_change().iloc[1:]


def street_clip():
    """The path of OpenCV's street clip, unpacked from Debian's opencv-doc if not installed."""
    if Path("/", CLIP).exists():
        return Path("/", CLIP)
    if not (CACHE / CLIP).exists():
        CACHE.mkdir(exist_ok=True)
        subprocess.run(["apt-get", "download", "opencv-doc"], cwd=CACHE, check=True)
        subprocess.run(["dpkg-deb", "-x", next(CACHE.glob("opencv-doc*.deb")), CACHE], check=True)
    return CACHE / CLIP


def street_video(first=0):
    """200 of the clip's 795 frames, grey, 192×144, from 0 to 1, one frame a column."""
    import av

    with av.open(str(street_clip())) as clip:
        frames = [
            frame.to_ndarray(width=192, height=144, format="gray", interpolation="AREA").ravel()
            for frame in islice(clip.decode(video=0), first, first + 200)
        ]
    return np.column_stack(frames) / 255
