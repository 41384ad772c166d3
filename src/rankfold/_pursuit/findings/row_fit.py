"""Robust regression of each row on a few components: the kernel of the refit and of fold-in.

A row is fitted, the cells that stand furthest out are set aside, and it is fitted again, until
what is left looks like noise. No row reads another, so its answer cannot depend on its batch.
"""

import numpy as np

from rankfold._engine.jit import kernel

# A cell this many noise deviations from the fit is left out of it.
CUT = 3.3
# The variance of the logarithm of `robust_scale`, times the degrees of freedom.
SCALE_VARIANCE = 0.65


@kernel
def robust_scale(values: np.ndarray) -> float:
    """The deviation about zero of values whose noise is near 1, ignoring NaN and up to half."""
    half = 0.0
    for value in values:
        half += 0.5 * (value == value)
    # Bracketing the median by counting is several times faster than selecting it.
    scale = 1.0
    while _within(values, scale)[0] < half and scale < 1e150:
        scale *= 2
    while scale > 1e-9 and _within(values, scale / 2)[0] >= half:
        scale /= 2
    for _ in range(3):
        count, squares = _within(values, 3 * scale)
        # Cutting a Gaussian at three deviations leaves this share of its variance.
        scale = max(np.sqrt(squares / (0.9733 * max(count, 1.0))), 1e-9)
    return scale


@kernel
def _within(values: np.ndarray, limit: float) -> tuple[float, float]:
    count = squares = 0.0
    for j in range(len(values)):
        inside = abs(values[j]) <= limit
        count += 1.0 if inside else 0.0
        squares += values[j] * values[j] if inside else 0.0
    return count, squares


@kernel
def robust_scales(rows: np.ndarray, out: np.ndarray) -> None:
    """Write `robust_scale` of each row to `out`."""
    for i in range(len(rows)):
        out[i] = robust_scale(rows[i])


@kernel
def fit_rows(
    X: np.ndarray,
    Vt: np.ndarray,
    prior: np.ndarray,
    odds: np.ndarray,
    floor: np.ndarray,
    spread: float,
    novelty: float,
    weights: np.ndarray,
    scores: np.ndarray,
    scales: np.ndarray,
) -> None:
    """Fit each row of X, given in noise deviations, as `weights @ Vt`.

    Vt has orthonormal rows, `prior` is the precision of each weight, and `odds` is h / (1 − h)
    for each column's leverage h. `spread` is the variance of the logarithm of the rows' noise
    levels, and no cell's level is put under `floor`. `scales` gets each row's level as measured,
    and as used. A cell's score is its error when left out of the fit, over that error's deviation.
    """
    (r, n), m = Vt.shape, len(X)
    gram, factor, column = np.empty((r, r)), np.empty((r, r)), np.empty(r)
    errors, kept = np.empty(n), np.empty(n, np.bool_)
    for i in range(m):
        x, z = X[i], scores[i]
        for a in range(r):
            for b in range(r):
                gram[a, b] = 1 + prior[a] if a == b else 0.0
        for j in range(n):
            kept[j], z[j] = True, 0 * x[j]
        count = observed = n - _keep(z, np.inf, Vt, kept, gram, column)[1]
        level, settled, raw, scale = np.inf, 0, 1.0, 1.0
        for _ in range(64):
            _cholesky(gram, factor)
            _regress(x, kept, Vt, factor, weights[i], errors)
            freedom = max(count - r, 0.5)
            thinning = max(n - r, 1) / freedom
            for j in range(n):
                inflation = np.sqrt(1 + odds[j] * thinning)
                z[j] = errors[j] * inflation if kept[j] else errors[j] / inflation
            raw = robust_scale(z) if observed > r else 1.0
            # Few cells say little about a row's noise, so it is drawn towards the typical row's.
            scale = max(raw, np.exp(-3 * np.sqrt(spread))) ** (
                spread / (spread + SCALE_VARIANCE / freedom)
            )
            for j in range(n):
                z[j] /= max(scale, floor[j])
            cut = _next_cut(z, kept, level / scale, (observed + r + 1) // 2)
            level = cut * scale
            settled += cut <= CUT
            if settled > 4:
                break
            changed, dropped = _keep(z, cut, Vt, kept, gram, column)
            count = n - dropped
            if not changed:
                break
        # A row that is wrong throughout has no single cell that stands out.
        scale = max(scale, raw / 2)
        for j in range(n):
            if kept[j]:
                variance = 1 / (1 + odds[j] * thinning)
            else:
                variance = novelty * (1 + _leverage(Vt, j, factor, column))
            z[j] = errors[j] / (np.sqrt(variance) * max(scale, floor[j]))
        scales[0, i], scales[1, i] = raw, scale


@kernel
def _next_cut(z: np.ndarray, kept: np.ndarray, previous: float, fewest: int) -> float:
    """Lower the cut a step: a gross error smears over its row, and hides the lesser ones."""
    largest = squares = count = 0.0
    for j in range(len(z)):
        size = abs(z[j]) if kept[j] else 0.0
        largest = size if size > largest else largest
        squares += size * size
        count += kept[j]
    cut = max(CUT, min(previous, 0.7 * largest, 2.5 * np.sqrt(squares / max(count, 1.0))))
    while cut < largest and _within(z, cut)[0] < fewest:
        cut *= 1.2
    return cut


@kernel
def _keep(
    z: np.ndarray, cut: float, Vt: np.ndarray, kept: np.ndarray, gram: np.ndarray, v: np.ndarray
) -> tuple[bool, int]:
    """Keep the cells within the cut, and update `gram`. Return any change, and how many are out."""
    changed, dropped = False, 0
    for j in range(len(z)):
        keep = abs(z[j]) <= cut
        dropped += not keep
        if keep != kept[j]:
            changed, kept[j] = True, keep
            for a in range(len(v)):
                v[a] = Vt[a, j]
            for a in range(len(v)):
                signed = v[a] if keep else -v[a]
                for b in range(a + 1):
                    gram[a, b] += signed * v[b]
    return changed, dropped


@kernel
def _cholesky(gram: np.ndarray, factor: np.ndarray) -> None:
    for a in range(len(gram)):
        for b in range(a + 1):
            rest = gram[a, b]
            for c in range(b):
                rest -= factor[a, c] * factor[b, c]
            # Where a row's cells cannot see a component, only rounding is left of its pivot.
            factor[a, b] = rest / factor[b, b] if b < a else np.sqrt(max(rest, 1e-14))


@kernel
def _forward(factor: np.ndarray, v: np.ndarray) -> None:
    for a in range(len(v)):
        rest = v[a]
        for b in range(a):
            rest -= factor[a, b] * v[b]
        v[a] = rest / factor[a, a]


@kernel
def _leverage(Vt: np.ndarray, j: int, factor: np.ndarray, v: np.ndarray) -> float:
    for a in range(len(v)):
        v[a] = Vt[a, j]
    _forward(factor, v)
    return _within(v, np.inf)[1]


@kernel
def _regress(
    x: np.ndarray,
    kept: np.ndarray,
    Vt: np.ndarray,
    factor: np.ndarray,
    weights: np.ndarray,
    errors: np.ndarray,
) -> None:
    """Solve the normal equations of the kept cells, and write every cell's error."""
    r, n = Vt.shape
    for j in range(n):
        errors[j] = x[j] if kept[j] else 0.0
    for a in range(r):
        total = 0.0
        for j in range(n):
            total += Vt[a, j] * errors[j]
        weights[a] = total
    _forward(factor, weights)
    for j in range(n):
        errors[j] = x[j]
    for a in range(r - 1, -1, -1):
        weight = weights[a] = weights[a] / factor[a, a]
        for b in range(a):
            weights[b] -= factor[a, b] * weight
        for j in range(n):
            errors[j] -= weight * Vt[a, j]
