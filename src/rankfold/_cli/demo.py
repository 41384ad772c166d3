"""Write sample files, then run svd, complete and rpca on them.

The samples are real data sets that come with scikit-learn. For complete, a tenth of the cells
are hidden; for rpca, a few are spoilt on purpose, and planted.csv lists them.

Example:
  rankfold demo
"""

import shlex
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

_COMMANDS = [
    ("svd", "digits.csv", "--center"),
    ("complete", "wine_with_gaps.csv"),
    ("rpca", "cells_with_errors.csv"),
]


def run(args: Namespace, main: Callable[[list[str]], int]) -> int:
    from rankfold._cli.output import show
    from rankfold._cli.running import BAD_INPUT

    try:
        write_samples(args.out)
    except OSError as error:
        show(f"rankfold demo: error: Cannot write to {args.out}: {error.strerror}.", sys.stderr)
        return BAD_INPUT
    for verb, sample, *flags in _COMMANDS:
        command = [verb, str(args.out / sample), *flags, "--out", str(args.out / verb)]
        show(f"$ rankfold {shlex.join(command)}", sys.stdout)
        if code := main(command):
            return code
        show("", sys.stdout)
    reports = (f"  {args.out / verb / 'report.html'}" for verb, *_ in _COMMANDS)
    show("\n".join(["Open the reports in a browser:", *reports]), sys.stdout)
    return 0


def write_samples(folder: Path) -> None:
    import numpy as np
    import pandas as pd
    from sklearn.datasets import load_breast_cancer, load_digits, load_wine

    from rankfold._files.atomic import atomic_path

    rng = np.random.default_rng(0)
    digits, wine, cells = (
        load(as_frame=True).data.rename_axis("sample")
        for load in (load_digits, load_wine, load_breast_cancer)
    )
    # A slipped decimal point, the commonest error in a typed table.
    spoilt = (rng.random(cells.shape) < 0.003) & (cells > 0)
    rows, columns = np.nonzero(spoilt)
    planted = {"column": cells.columns[columns], "true_value": cells.to_numpy()[rows, columns]}
    samples = {
        "digits.csv": digits,
        "wine_with_gaps.csv": wine.mask(rng.random(wine.shape) < 0.1),
        "cells_with_errors.csv": cells.mask(spoilt, 10 * cells),
        "planted.csv": pd.DataFrame(planted, cells.index[rows]),
    }
    texts = {
        folder / name: frame.to_csv(float_format="%.10g").encode()
        for name, frame in samples.items()
    }
    for path, text in texts.items():
        if path.exists() and path.read_bytes() != text:
            raise FileExistsError(0, f"{path.name} is there already, and is not the sample")
    for path, text in texts.items():
        with atomic_path(path) as draft:
            draft.write_bytes(text)
