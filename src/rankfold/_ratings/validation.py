"""What held-out events say of a completion of ratings: of its predictions, and of its lists."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from rankfold._core.wording import number
from rankfold._ratings.holdout import ListQuality

if TYPE_CHECKING:
    from rankfold._ratings.completion import RatingsCompletion

_OF_LISTS = ("ndcg", "recall", "baseline_ndcg", "baseline_recall")


@dataclass(frozen=True, eq=False, repr=False)
class RatingsValidation:
    """Each figure fits its model when it is first read, so `rmse` never waits for the lists.

    Attributes
    ----------
    rmse, mae, baseline_rmse, baseline_mae, cells
        The errors on held-out values, of the model and of each item's mean. A log has none.
    ndcg, recall, baseline_ndcg, baseline_recall
        Of top tens on held-out events, and of lists of the most popular items.
    lists
        Those four, with the number of `users` and `events` behind them and the `ndcg_error`.
    helps
        Whether the ratings, or else the lists, beat their baseline by more than chance would.
    """

    _fit: RatingsCompletion

    @property
    def lists(self) -> ListQuality | None:
        return self._fit._ranker.quality

    @property
    def helps(self) -> bool:
        found = self._fit._predictor.validation if self._rated else self.lists
        return bool(getattr(found, "helps", False))

    def __getattr__(self, name: str) -> Any:
        if name in _OF_LISTS:
            return getattr(self.lists, name, None)
        if name.startswith("_") or self._fit.values_are == "events":
            raise AttributeError(f"The validation of a log has {', '.join(_OF_LISTS)}: no {name}.")
        return getattr(self._fit._predictor.validation, name)

    def to_dict(self) -> dict[str, Any]:
        tested = self._rated and self._fit._predictor.validation
        errors = tested.to_dict() if tested else {"helps": self.helps}
        figures = {name: getattr(self, name) for name in _OF_LISTS}
        return errors | figures | {"lists": self.lists and asdict(self.lists)}

    def __repr__(self) -> str:
        """Of the models that have been fitted so far."""
        quality = getattr(self._fit._so_far("ranker"), "quality", None)
        parts = [repr(quality)] if quality else []
        if self._rated:
            parts.append(
                f"Predictions of {self.cells:,} hidden ratings were typically off by "
                f"{number(self.rmse)} (RMSE), against {number(self.baseline_rmse)} for each "
                f"item's average.{' That is not clearly better.' * (not self.helps)}"
            )
        return " ".join(parts)

    @property
    def _rated(self) -> bool:
        return self._fit.values_are == "ratings"
