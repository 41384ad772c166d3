"""What is read from a spectrum: a rank, and the components that it counts."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np


@dataclass(frozen=True, eq=False)
class RankChoice:
    """A rank, the reason for it, and the falling `spectrum` that it was read from.

    `threshold` is where that spectrum was cut. `equalised` says that it is the spectrum after
    the noise was evened out, in units of a typical value, and not that of the matrix itself.
    """

    rank: int
    reason: str
    spectrum: np.ndarray
    threshold: float
    equalised: bool = False


@dataclass(frozen=True, eq=False)
class Reading:
    """A choice made on some `columns` of a tall matrix, each times its entry in `weights`.

    `vectors()` are the leading right singular vectors of that evened matrix, as columns, and
    `plain()` those of the matrix without weights. Both cost time, and an exact rank has neither.
    `values` are the singular values without weights, where all of them were found.
    """

    choice: RankChoice
    values: np.ndarray | None
    weights: np.ndarray
    vectors: Callable[[], np.ndarray]
    plain: Callable[[], np.ndarray]
    columns: np.ndarray | slice = field(default_factory=lambda: slice(None))

    def among_plain(self) -> RankChoice:
        """The choice, raised until the plain components hold the counted ones.

        Noisy columns or rows make plain components of their own, which may come first. It is
        enough to hold nine tenths of a component, or all of it that stands clear.
        """
        choice, weights = self.choice, self.weights[:, np.newaxis]
        if not (choice.equalised and (rank := choice.rank)):
            return choice
        counted, plain = self.vectors()[:, :rank], self.plain()
        shares = (plain.T @ (counted / weights)) * (plain.T @ (counted * weights))
        # One column alone is no evidence of signal.
        shared = np.square(counted).max(axis=0) < 0.9
        allowed = np.maximum(choice.threshold / choice.spectrum[:rank], 0.1)
        short = (np.abs(1 - shares.cumsum(axis=0)) > allowed)[rank - 1 : -1, shared].any(axis=1)
        if not (more := int(np.logical_and.accumulate(short).sum())):
            return choice
        # Signal that is spread thinly over many plain components is not worth them all.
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
