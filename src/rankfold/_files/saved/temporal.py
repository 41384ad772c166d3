"""The saved temporal model. The size "m" is the number of its dates, and "p" of its series."""

from __future__ import annotations

from typing import Any

import numpy as np

from rankfold._files.saved import row_models
from rankfold._files.saved.reader import POSITIVE, Reader
from rankfold._models.protocols import RowModel
from rankfold._models.temporal.autoregression import Autoregression, Equation
from rankfold._models.temporal.blend import Blend
from rankfold._models.temporal.dynamics import Dynamics
from rankfold._models.temporal.model import TemporalModel
from rankfold._models.temporal.rescaled import Rescaled
from rankfold._models.temporal.timeline import Timeline


def write(model: RowModel) -> dict[str, Any] | None:
    if isinstance(model, Rescaled):
        own = {"transposed": model.transposed, "model": write(model.model)}
        return {"type": "rescaled", **vars(model.scale), **own}
    if not isinstance(model, TemporalModel):
        return row_models.write(model, True)
    return {
        "type": "temporal",
        **vars(model.timeline),
        **vars(model.scale),
        **vars(model.blend),
        "logarithms": row_models.write_logarithms(model.logarithms),
        "unordered": write(model.unordered),
        "persistence": model.persistence,
        "groups": model.groups,
        "dynamics": [
            {
                **{key: getattr(each, key) for key in ("frequencies", "amplitudes", "centres")},
                "mixers": each.autoregression.mixers,
                "equations": [vars(equation) for equation in each.autoregression.equations],
            }
            for each in model.dynamics
        ],
    }


def read(saved: Reader, starts: np.ndarray, inside: bool = False) -> RowModel:
    """`starts` has the first column of each set that is observed as one, and then the width.

    The temporal model comes once, and only the unordered one is `inside` it.
    """
    kind = saved.text("type")
    if kind == "rescaled":
        m, p, transposed = saved.sizes["m"], saved.sizes["p"], saved.flag("transposed")
        own = saved.resized(m=p, p=m) if transposed else saved
        model = read(own.part("model"), np.arange(m + 1) if transposed else starts, inside)
        return Rescaled(model, row_models.read_scale(own, "p"), transposed)
    if inside:
        return row_models.read(saved, starts, True)
    saved.text("type", ["temporal"])
    spans = saved.array("spans", "grid", POSITIVE, dtype=np.float64)
    places = saved.indices("places", "m", len(spans))
    saved.require(len(np.unique(places)) == len(places), "places", "are repeated")
    parts = saved.parts("dynamics")
    groups = saved.indices("groups", "p", len(parts), low=-1)
    persistence = saved.array("persistence", "2 p", POSITIVE, 1)
    saved.require(persistence[1].max() < 1, "persistence", "is out of range")
    blend = Blend(
        saved.array("shares", "3", 0, 1),
        saved.array("odds", "3", 0),
        saved.array("factors", "3", POSITIVE),
        saved.number("growth", 0),
    )
    return TemporalModel(
        timeline=Timeline(places, spans),
        unordered=read(saved.part("unordered"), starts, inside=True),
        persistence=persistence,
        scale=row_models.read_scale(saved, "p"),
        logarithms=row_models.read_logarithms(saved.part("logarithms")),
        groups=groups,
        dynamics=tuple(
            _read_dynamics(part.resized(n=int((groups == number).sum())), len(spans))
            for number, part in enumerate(parts)
        ),
        blend=blend,
        sources=np.arange(len(starts) - 1).repeat(np.diff(starts)),
    )


def _read_dynamics(saved: Reader, dates: int) -> Dynamics:
    equations: list[Equation] = []
    reach = 0
    for part in saved.parts("equations"):
        lags = part.indices("lags", "lags", dates if equations else 1).astype(np.int64)
        rising = len(lags) and lags[0] == 0 and (np.diff(lags) > 0).all()
        part.require(rising and lags[-1] >= reach, "lags", "are out of order")
        slopes = part.array("slopes", "lags n n", dtype=np.float64)
        equations.append(Equation(lags, slopes, part.array("intercept", "n", dtype=np.float64)))
        reach = lags[-1]
    saved.require(equations, "equations", "are none")
    frequencies = saved.array("frequencies", "lines", POSITIVE, 1)
    mixers = saved.array("mixers", "regimes n n", dtype=np.float64)
    return Dynamics(
        frequencies,
        saved.array("amplitudes", f"{2 * len(frequencies)} n"),
        Autoregression(tuple(equations), mixers),
        saved.array("centres", "regimes n"),
    )
