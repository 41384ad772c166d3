"""Where a spectrum ends in noise, and the record of that choice.

For Y = signal + noise, ScreeNOT (Donoho, Gavish and Romanov) keeps the singular values above the t
at which t D'(t) / D(t) = −4, where D is the D-transform of the noise's own singular values. That
is the hard threshold with the least squared error, and it allows for correlated noise.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np

from rankfold._core.parameters import Saved
from rankfold._core.wording import count

# A few dependent columns, such as a total, do not make the rest of a table free of noise.
MOST_SIGNAL = 0.9
# Squared values of white noise have a relative variance of the aspect ratio. Within this much
# more, noise passes for white.
NEARLY_WHITE = 0.15
# Up to this short side, no spectrum tells correlated noise from components.
_FEW = 40
_CLOSE = 0.5


@dataclass(frozen=True, eq=False)
class RankChoice:
    """A rank, the reason for it, and the falling `spectrum` that it was read from.

    `threshold` is where that spectrum was cut. `equalised` says that it is the spectrum after
    the noise was equalised, in units of a typical value, and not that of the matrix itself.
    """

    rank: Annotated[int, Saved(low=0)]
    reason: str
    spectrum: Annotated[np.ndarray, Saved("*", 0, allow="inf")]
    threshold: Annotated[float, Saved(low=0, allow="nan inf")]
    equalised: bool = False


@dataclass(frozen=True, eq=False)
class RankEstimate:
    """A choice made on some `columns` of a tall matrix, each times its entry in `weights`.

    `vectors()` are the leading right singular vectors of that equalised matrix, as columns, and
    `unweighted()` those of the matrix itself. Both cost time, and an exact rank has neither.
    `values` are the unweighted singular values, where all of them were found.
    """

    choice: RankChoice
    values: np.ndarray | None
    weights: np.ndarray
    vectors: Callable[[], np.ndarray]
    unweighted: Callable[[], np.ndarray]
    columns: np.ndarray | slice = field(default_factory=lambda: slice(None))

    def for_unweighted(self) -> RankChoice:
        """The choice, raised until the unweighted components hold the counted ones.

        Noisy columns or rows make unweighted components of their own, which may come first. It is
        enough to hold nine tenths of a component, or all of it that stands clear.
        """
        choice, weights = self.choice, self.weights[:, np.newaxis]
        if not (choice.equalised and (rank := choice.rank)):
            return choice
        counted, unweighted = self.vectors()[:, :rank], self.unweighted()
        shares = (unweighted.T @ (counted / weights)) * (unweighted.T @ (counted * weights))
        # One column alone is no evidence of signal.
        shared = np.square(counted).max(axis=0) < 0.9
        allowed = np.maximum(choice.threshold / choice.spectrum[:rank], 0.1)
        short = (np.abs(1 - shares.cumsum(axis=0)) > allowed)[rank - 1 : -1, shared].any(axis=1)
        if not (more := int(np.logical_and.accumulate(short).sum())):
            return choice
        # Signal that is spread thinly over many unweighted components is not worth them all.
        holders = np.flatnonzero(shares[rank : rank + more, shared].sum(axis=1) > 0.25)
        note = "The leading components miss some of the signal"
        if holders.size:
            rank += int(holders[-1]) + 1
            note = f"The real patterns are spread over the first {rank} components"
        reason = (
            f"{note}, because noisy columns or rows make components of their own. If the units "
            'are unlike, pass scale="sd".'
        )
        return replace(choice, rank=rank, reason=reason)


def clear_of_noise(rank: int) -> str:
    found = {0: "no component stands", 1: "one component stands"}.get(
        rank, f"{rank} components stand"
    )
    return f"{found[0].upper()}{found[1:]} clear of the noise."


def cut_spectrum(spectrum: np.ndarray, rows: int) -> RankChoice:
    """`spectrum` is that of a tall matrix whose noise was equalised."""
    if rank := steep_drop(spectrum, rows):
        reason = f"After {rank} of them the components drop steeply, and the rest are noise."
        cut = math.sqrt(spectrum[rank - 1] * spectrum[rank])
        return RankChoice(rank, reason, spectrum, cut, equalised=True)
    threshold, loose_rank, levels_out = _settled_threshold(spectrum, rows)
    rank = int(np.sum(spectrum > threshold))
    reason = clear_of_noise(rank)
    if not levels_out:
        reason = (
            f"The count of {rank} is a rough one: the components fade gradually and show no floor "
            "of noise, so later ones may matter too."
        )
    elif loose_rank > rank:
        reason += f" Up to {loose_rank - rank} more may be real, or may be noise."
    return RankChoice(rank, reason, spectrum, threshold, equalised=True)


def at_least_shared(choice: RankChoice, gram: np.ndarray, rows: int) -> RankChoice:
    """Raise the choice to the components that the columns must share, were their noise independent.

    ScreeNOT reads the noise from the lower half of the spectrum, and in a few columns takes nearly
    any correlation for noise. But each eigenvalue of their correlations above 1 takes a common
    factor (Guttman's bound). Here it must also pass what sampling gives pure noise.
    """
    if len(gram) > _FEW:
        return choice
    return _raised(choice, shared_patterns(gram, rows))


def shared_patterns(gram: np.ndarray, rows: int) -> int:
    edge = (1 + (math.sqrt(len(gram)) + 2) / math.sqrt(rows)) ** 2
    return int(np.sum(np.linalg.eigvalsh(_correlations(gram)) > edge))


def with_measured(choice: RankChoice, gram: np.ndarray, kept: np.ndarray, rows: int) -> RankChoice:
    """The choice was made on the `kept` columns. The others were left out as near copies of them.

    But several good measures of one thing are near copies too, and that thing is a factor.
    """
    lost = shared_patterns(gram, rows) - shared_patterns(gram[np.ix_(kept, kept)], rows)
    return _raised(choice, choice.rank + lost)


def at_least_one(choice: RankChoice, gram: np.ndarray, rows: int) -> RankChoice:
    """Two columns that are closely correlated, beyond chance, are a pattern among a few."""
    if len(gram) > _FEW:
        return choice
    closest = np.abs(np.triu(_correlations(gram), 1)).max()
    # Fisher's z, against the largest of so many pairs, with a chance of about 1 in 1,000.
    chance = math.tanh(math.sqrt(2 * math.log(100 * len(gram) ** 2) / max(rows - 3, 1)))
    return _raised(choice, int(closest > max(chance, _CLOSE)))


def _raised(choice: RankChoice, rank: int) -> RankChoice:
    if (rank := min(rank, len(choice.spectrum) - 1)) <= choice.rank:
        return choice
    reason = (
        f"The data has {count(rank, 'shared pattern')} that chance would not explain, and later "
        "components may matter too."
    )
    cut = math.sqrt(choice.spectrum[rank - 1] * choice.spectrum[rank])
    return replace(choice, rank=rank, reason=reason, threshold=cut)


def _correlations(gram: np.ndarray) -> np.ndarray:
    lengths = np.sqrt(gram.diagonal()) + 1e-300
    return gram / lengths / lengths[:, np.newaxis]


def steep_drop(spectrum: np.ndarray, rows: int) -> int:
    """The rank at a steep drop in the lower half, which ScreeNOT must take for noise; else 0."""
    size = len(spectrum)
    ranks = np.arange((size + 1) // 2, min(size - 2, int(MOST_SIGNAL * size)) + 1)
    drops = np.log(spectrum[ranks - 1] / spectrum[ranks])
    # Noise drops this far with a chance that falls as the power of the rank's codimension.
    evidence = drops * (size - ranks) * (rows - ranks)
    # A steeper drop higher up is the better end of the signal, unless it only follows the mean.
    higher = np.max(spectrum[1 : (size - 1) // 2] / spectrum[2 : (size + 1) // 2], initial=2)
    steep = (drops > math.log(higher)) & (evidence > math.log(1e7))
    return int(ranks[np.argmax(drops * steep)]) if steep.any() else 0


def _settled_threshold(spectrum: np.ndarray, rows: int) -> tuple[float, int, bool]:
    """ScreeNOT needs a bound on the rank, and a loose bound mistakes correlated noise for signal.

    So unless what is left looks white, tighten the bound to just above the rank found, until the
    rank stops falling. That holds only if the values it leaves pass for pure noise on their own.
    Those of most real tables and photographs go on falling: they keep the loose cut. The rank
    under the loose bound is returned too, and whether the values were seen to level out.
    """

    def cut(bound: int, values: np.ndarray = spectrum) -> tuple[int, float]:
        threshold = _threshold(values, min(bound, (len(values) - 1) // 2), len(spectrum) / rows)
        return int(np.sum(values > threshold)), threshold

    loose = settled = cut(len(spectrum))
    rest = spectrum[loose[0] :] ** 2
    if rest.var() / rest.mean() ** 2 < len(rest) / (rows - loose[0]) + NEARLY_WHITE:
        return loose[1], loose[0], True
    while (tighter := cut(settled[0] + 2))[0] < settled[0]:
        settled = tighter
    levels_out = not cut(4, spectrum[settled[0] :])[0]
    return (settled if levels_out else loose)[1], loose[0], levels_out


def _threshold(spectrum: np.ndarray, bound: int, aspect: float) -> float:
    """ScreeNOT's cut for a signal of rank at most `bound`."""
    noise = spectrum.copy()
    # Replace the values that may be signal by the way a noise spectrum runs out to its edge.
    rise = (1 - (np.arange(bound) / bound) ** (2 / 3)) / (2 ** (2 / 3) - 1)
    noise[:bound] = spectrum[bound] + rise * (spectrum[bound] - spectrum[2 * bound])
    # The cut is where the D-transform of the noise falls as the inverse fourth power.
    cuts = noise[0] * np.geomspace(1.0001, 2, 256)
    terms = 1 / (cuts[:, np.newaxis] ** 2 - noise**2)
    resolvent = cuts * terms.mean(axis=1)
    transform = resolvent * (aspect * resolvent + (1 - aspect) / cuts)
    return float(np.interp(-4, np.gradient(np.log(transform), np.log(cuts)), cuts))
