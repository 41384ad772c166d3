"""A saved `StressResult`."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from rankfold._files.saved.common import (
    read_convergence,
    read_settings,
    upgrade_convergence,
    write_convergence,
)
from rankfold._files.saved.reader import Reader
from rankfold.lab.stress_result import CELL_KINDS, StressResult

_RECORD = ("task", "sweep", "settings", "results")


def write(result: StressResult, data: bool) -> dict[str, Any]:
    # A sketch of the user's table shows where its gaps are.
    examples = result.examples if data else {}
    return {
        **{key: getattr(result, key) for key in _RECORD},
        "examples": _listed(examples),
        "convergence": write_convergence(result.convergence),
    }


def read(saved: Reader) -> StressResult:
    result = StressResult(
        task=saved.text("task", ["complete", "separate", "fold_in"]),
        sweep=read_settings(saved, "sweep"),
        settings=read_settings(saved),
        results=saved.value("results", pd.DataFrame),
        examples={part.text("title"): _read_cells(part) for part in saved.parts("examples")},
        convergence=read_convergence(saved.part("convergence")),
    )
    # The table of scores is sound if the findings can be read from it.
    result.describe()
    return result


def upgrade(old: dict[str, Any]) -> dict[str, Any]:
    return {
        **{key: old[key] for key in _RECORD},
        "examples": _listed(old["examples"]),
        "convergence": upgrade_convergence(old["convergence"]),
    }


def _listed(examples: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    return [{"title": title, "cells": cells.astype(np.uint8)} for title, cells in examples.items()]


def _read_cells(saved: Reader) -> np.ndarray:
    return saved.array("cells", "m n", 0, len(CELL_KINDS) - 1, dtype=np.uint8)
