"""When a bound is worth its cost of several iterations."""

from rankfold._pursuit.tuning import Reading

# Beside noise, digits serve only to pass `certify` at its default of 1e-6.
_ENOUGH = 5e-7


class StoppingRule:
    """Asks for a bound once the estimated gap is down to `required`.

    While digits still come cheaply, as they do where recovery is exact, it waits for `hoped`.
    """

    def __init__(self, required: float, hoped: float, cells: int) -> None:
        self.required, self.hoped = required, min(hoped, required)
        # The iterations that one more digit is worth: many, where they cost next to nothing.
        self._patience = 5 + 1e6 / (cells + 1e4)
        self._estimates: list[float] = []
        self._doubt = 1.15
        self._not_before = 0

    def worth_checking(self, reading: Reading) -> bool:
        self._estimates.append(reading.gap)
        if len(self._estimates) < self._not_before:
            return False
        hoped = min(max(self.hoped, _ENOUGH * reading.noisy), self.required)
        target = hoped if self._digits_are_cheap(reading) else self.required
        return self._doubt * self._latest() <= target

    def accepts(self, gap: float) -> bool:
        """Whether a proved gap ends the run. If not, trust the estimate less, and wait a while."""
        if gap <= 0.98 * self.required:
            return True
        count, estimate = len(self._estimates), self._latest()
        self._doubt = min(gap / estimate, 6 * self._doubt) if estimate else 1.0
        self._not_before = count + max(4, count // 8)
        return False

    def _latest(self) -> float:
        """The estimate swings through low values, so one alone is not believed."""
        return (self._estimates[-1] + max(self._estimates[-3:]) / 2) / 1.5

    def _digits_are_cheap(self, reading: Reading) -> bool:
        patience = max(self._patience, 50) if reading.exact else self._patience
        patience = min(patience, 15) if reading.noisy else patience
        span = int(min(patience, len(self._estimates) / 2))
        before = max(self._estimates[-span - 3 : -span], default=1.0)
        return max(self._estimates[-3:]) < before * 10 ** (-span / patience)
