"""What a screen finds in some rows: those that it was learnt from, or new ones."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

from rankfold._approximate.low_rank import LowRank
from rankfold._approximate.rank_choice import choose_rank
from rankfold._approximate.svd import truncated_svd
from rankfold._approximate.threshold import RankChoice
from rankfold._completion.imputer import Imputer
from rankfold._core.elsewhere import Elsewhere, fetch
from rankfold._core.parameters import UNSAVED, Saved, index, stored
from rankfold._core.result import Absent
from rankfold._description.codes import coded
from rankfold._description.description import column_ends
from rankfold._description.profile import FEWEST
from rankfold._description.table import Table
from rankfold._engine.blocks import allocate, is_mapped, map_blocks, sum_blocks
from rankfold._engine.cells import cellwise, where
from rankfold._engine.linalg import norm_and_count
from rankfold._engine.places import in_memory
from rankfold._engine.threads import own_threads
from rankfold._engine.tiles import map_tiles, pick
from rankfold._models.cell_test import find_threshold
from rankfold._models.components.model import ComponentModel
from rankfold._models.components.noise import original_columns
from rankfold._models.paths.feed import keys_of
from rankfold._screening.choice import Fitted, Start, choose, condition, learning_sample
from rankfold._screening.events import Events
from rankfold._screening.paths import judge_by_paths
from rankfold._screening.preprocessing import Preprocessing
from rankfold._screening.screen import Screen
from rankfold._screening.series import Runs, Series
from rankfold._screening.shifts import Flags, Populations, Shifts, Tally, find_groups, suspects
from rankfold._stats.sampling import column_counts, original_rows


@dataclass(frozen=True, eq=False)
class Findings:
    """The screen expects `A @ B` of the encoded rows X.

    `signs` is the sign of each flagged cell's score, and 0 elsewhere. It, `X`, `A` and `scores` may
    be in any place that a kernel can read. `factors` says that A and B are the data's own
    components, at the rank of `choice`, which is None where the convex split was exact. `stale`
    runs count their rows in the order `by_date`, if that is not the rows' own.
    """

    X: Annotated[Any, Saved("m n", allow="nan", data=True)]
    screen: Screen
    A: Annotated[Any, Saved("m r", data=True)]
    B: Annotated[np.ndarray, Saved("r n")]
    scores: Annotated[Any, Saved("m n", allow="nan inf", data=True)]
    signs: Annotated[Any, Saved("m n", -1, 1, dtype="int8", data=True)]
    flagged: Annotated[int, Saved(low=0)]
    row_events: Annotated[Events, Saved(data=True, sizes={"along": "m"})]
    stale: Annotated[Runs, Saved(data=True)]
    by_date: Annotated[np.ndarray | None, index("m", "m", data=True)] = None
    shifts: Annotated[Shifts | None, Saved(data=True)] = None
    factors: Annotated[bool, UNSAVED] = False
    choice: Annotated[RankChoice | None, UNSAVED] = None

    @classmethod
    def of(cls, table: Table, start: Start, rate: float, ordered: bool | str) -> Findings:
        """Learn a screen from a described table, and flag its cells at a false-discovery rate."""
        X, description, keys = table.values, table.description, keys_of(table)
        with own_threads():
            # A repeated row would pass for a lack of noise, so it is learnt from only once.
            learnt, distinct = X, _distinct_rows(X)
            if distinct is not None:
                learnt, start = fetch(X, distinct), start._replace(U=fetch(start.U, distinct))
            chosen = choose(learnt, description, start)
            screen, model = Screen.of(learnt, description, chosen, rate), chosen.model
            fitted = chosen.fitted if distinct is None else condition(X, screen.encoding, model)
            # A matrix that is no larger than a sample was fitted in this process.
            whole, X = X, X if isinstance(fitted.scores, Elsewhere) else fetch(X)
            events, smooth = level(X, screen, fitted), screen.encoding.floor == 0
            if isinstance(model, ComponentModel):
                smooth &= model.noise.columns > 2 * model.noise.floor
            order = description.row_order
            sure = ordered is True or bool(order and order.dated)
            series, stale, by_date = None, Runs.none(), order.by_date if order else None
            # One column is its own component, which is no exact fit.
            exact, paths = chosen.exact and model.rank < len(description.numeric), None
            if (local := in_memory(X) and not (exact or is_mapped(X))) and keys is not None:
                paths = judge_by_paths(X, keys, screen, fitted, sure or table.keys is not None)
            if paths:
                fitted, events = paths.fitted, paths.events or events
                screen = replace(screen, by_path=paths.chosen)
                chosen = chosen._replace(factors=False, exact=False)
            if table.keys is None and (sure or (ordered and not chosen.exact)):
                cells, scores = (in_order(part, by_date) for part in (X, fitted.scores))
                series, stale = Series.of(cells, scores, ~description.nominal, smooth, sure)
                put_back(scores, fitted.scores, by_date)
            scores = fitted.scores if distinct is None else fetch(fitted.scores, distinct)
            rank, lightest = (
                None if chosen.exact else model.rank * (not paths),
                series.df if series else math.inf,
            )
            threshold = find_threshold(scores, rate, rank, lightest, smooth.mean() >= 0.5)
            screen = replace(screen, series=series)
            threshold = (
                threshold.capped() if screen.in_time or screen.widths is not None else threshold
            )
            followed = screen.to_follow() if paths or (local and sure and order) else None
            screen = replace(screen, threshold=threshold, followed=followed)
            found = cls._flag(X, screen, fitted, events, stale, by_date, paths and paths.jumps)
            # Nothing was learnt of a column that never varied, so new rows may hold anything there.
            still = ~np.less(*column_ends(X)) & ~description.nominal
            found = found._with_shifts(~still & ~description.nominal, table.keys)
            encoding = replace(screen.encoding, muted=screen.encoding.muted | still)
            found = replace(found, screen=replace(found.screen, encoding=encoding))
            return replace(found, X=whole, factors=chosen.factors, choice=chosen.choice)

    @classmethod
    def of_new(
        cls, X: Any, screen: Screen, fitted: Fitted, events: Events, stale: Runs, by_date: Any,
        shifts: Shifts | None = None,
    ) -> Findings:  # fmt: skip
        """Flag new rows. A frozen value is flagged only once its run is too long."""
        lengths = screen.series.stale_from if screen.series else None
        found = cls._flag(X, screen, fitted, events, stale, by_date, shifts, lengths)
        if not (known := screen.populations):
            return found
        return found._without(known.among(found._movable(known.columns)))

    @classmethod
    def _flag(
        cls, X: Any, screen: Screen, fitted: Fitted, events: Events, stale: Runs, by_date: Any,
        shifts: Any, lengths: np.ndarray | None = None,
    ) -> Findings:  # fmt: skip
        (A, scores, _, B, _), limit = fitted, screen.threshold.score
        frozen = stale.cells(by_date, lengths)

        def step(rows: range, X: Any, A: Any, scores: Any, signs: Any) -> int:
            screen.mark(rows, X, A, scores, B, events.positions, frozen)
            signs[...] = (scores >= limit).view(np.int8) - (scores <= -limit).view(np.int8)
            return int(np.count_nonzero(signs))

        signs = allocate(X, dtype=np.int8)
        blocks = [range(len(X)), X, A, scores, signs]
        flagged = sum_blocks(step, blocks, writes=[scores, signs], min_rows=16)
        return cls(X, screen, A, B, scores, signs, flagged, events, stale, by_date, shifts)

    def _with_shifts(self, varied: np.ndarray, keys: np.ndarray | None) -> Findings:
        """Take the flags off the cells that moved together. Those of a wide matrix are too few."""
        (m, n), screen = self.X.shape, self.screen
        if not (self.flagged and varied.any()) or m < n:
            return self
        tally, description = (
            Tally.of(in_order(self.signs, self.by_date), varied),
            screen.description,
        )
        if not len(columns := suspects(tally, m, description, screen.series is not None)):
            return self
        dates = np.argsort(in_order(np.arange(m), self.by_date)) if screen.series else None
        runs, others = find_groups(self.X, self._movable(columns), tally, description, dates, keys)
        screen = replace(screen, populations=Populations.of(others))
        return replace(self._without(runs + others), screen=screen)

    def _movable(self, columns: np.ndarray) -> Flags:
        """The flags in some columns, but for codes for missing and stale values."""
        flags, codes = self.flags(columns=columns), self.screen.encoding.codes
        rows, frozen = self.stale.cells(self.by_date)
        stale = rows * len(self.B.T) + frozen
        kept = ~np.isin(flags.rows * len(self.B.T) + flags.columns, stale)
        if codes is not None:
            kept &= ~coded(flags.values, codes[flags.columns])
        return flags.only(kept)

    def _without(self, groups: list[Flags]) -> Findings:
        if not groups:
            return self
        down, across = (np.concatenate([each[axis] for each in groups]) for axis in (0, 1))

        def clear(rows: range, signs: Any) -> None:
            own = (rows.start <= down) & (down < rows.stop)
            signs[down[own] - rows.start, across[own]] = 0

        sum_blocks(clear, [range(len(self.X)), self.signs], writes=[self.signs], min_rows=16)
        shifts = Shifts.of(groups)
        shifts = Shifts(*map(np.append, self.shifts, shifts)) if self.shifts else shifts
        return replace(self, flagged=self.flagged - len(down), shifts=shifts)

    def is_consistent(self, sizes: Mapping[str, int]) -> bool:
        starts, lengths = self.stale.starts, self.stale.lengths
        absent = not isinstance(starts, np.ndarray)
        return absent or bool(((starts >= 0) & (starts + lengths <= sizes["m"])).all())

    @stored
    def gaps(self) -> Annotated[int, Saved(low=0)]:
        return (
            0
            if isinstance(self.X, Absent)
            else math.prod(self.X.shape) - int(column_counts(self.X).sum())
        )

    def outliers(self) -> Any:
        return map_tiles(lambda _, signs: signs != 0, [self.X, self.signs], dtype=bool)

    def finite_scores(self) -> Any:
        """The scores in the precision of X, and 0 in the cells that are not judged."""
        largest = np.finfo(self.X.dtype).max
        return map_tiles(
            lambda _, scores: np.where(scores == scores, scores.clip(-largest, largest), 0),
            [self.X, self.scores],
        )

    def cleaned(self, imputer: Imputer | None) -> Any:
        """X with what the screen expects of its outliers, and it or the `imputer` of its gaps."""
        out, blocks = allocate(self.X, dtype=self.X.dtype), [self.X, self.signs, self.A]
        return map_blocks(clean_block, blocks, self.screen, self.B, imputer, out=out, min_rows=16)

    def flags(self, top: int | None = None, columns: np.ndarray | None = None) -> Flags:
        """The flagged cells, worst first: the `top` ones, or those in some `columns`."""
        screen, B = self.screen, self.B
        wanted = columns is None or np.isin(np.arange(B.shape[1]), columns)

        def in_block(X: Any, signs: Any, scores: Any, A: Any) -> tuple[np.ndarray, ...]:
            rows, columns = np.nonzero(signs * wanted)
            if top is not None:
                kept = np.argsort(-np.abs(scores[rows, columns]), kind="stable")[:top]
                rows, columns = rows[kept], columns[kept]
            held, places = np.unique(rows, return_inverse=True)
            expected = screen.replacements(X[held], A[held], B)[places, columns].astype(X.dtype)
            return rows, columns, X[rows, columns], expected, scores[rows, columns]

        found = pick(in_block, [self.X, self.signs, self.scores, self.A], min_rows=16)
        return Flags(*found).only(np.argsort(-np.abs(found[-1]), kind="stable")[:top])


def clean_block(
    X: Any, signs: Any, A: Any, screen: Screen, B: np.ndarray, imputer: Imputer | None = None
) -> np.ndarray:
    values = np.ascontiguousarray(screen.replacements(X, A, B), np.float64)
    # That a row is odd for its city does not tell whether the city is wrong, so text stays.
    wrong = signs * ~screen.description.worded if screen.description.texts else signs
    keep_sound(values, np.ascontiguousarray(X), np.ascontiguousarray(wrong), 0.0)
    if imputer and len(at := np.flatnonzero(np.isnan(X).any(axis=1))):
        sound = Table(np.where(signs[at], np.nan, X[at]), description=screen.description)
        filled = screen.possible(imputer.condition(sound).filled())
        own = True if screen.by_path is None else ~screen.by_path
        values[at] = np.where(np.isnan(X[at]) & own, filled, values[at])
    return values


def _keep_sound(_: float, expected: Any, X: Any, sign: Any) -> tuple[Any, tuple[Any]]:
    return where((sign == 0) & (X == X), X, expected), (sign,)


keep_sound = cellwise(_keep_sound)


def in_order(X: Any, by_date: np.ndarray | None) -> Any:
    return X if by_date is None else X[by_date]


def put_back(cells: Any, X: Any, by_date: np.ndarray | None) -> None:
    if by_date is not None:
        X[by_date] = cells


def level(X: Any, screen: Screen, fitted: Fitted) -> Events:
    blocks = [range(len(X)), X, *fitted[:3]]
    found = sum_blocks(screen.level, blocks, *fitted[3:], writes=[fitted.scores], min_rows=16)
    return Events.joined(found)


def _distinct_rows(X: Any) -> np.ndarray | None:
    """One of each of the rows that are learnt from; None if few of them repeat."""
    rows = learning_sample(X.shape)
    sampled = fetch(X, rows)
    if any(len(np.unique(cells)) > 0.9 * len(cells) for cells in sampled.T[:3]):
        return None
    found = original_rows(sampled)
    if not FEWEST <= len(found) <= 0.9 * len(sampled):
        return None
    return found if rows is None else rows[found]


def components(found: Findings, units: Preprocessing, like: Any, **fields: Any) -> LowRank:
    """The signal of the numeric columns, placed as `like` is. Its error is on sound cells."""
    numeric = found.screen.description.numeric
    columns = slice(None) if len(numeric) == found.X.shape[1] else numeric
    if found.factors:
        center, choice = found.screen.encoding.center[columns], found.choice
        A, B = found.A, found.B[:, columns]
    else:
        center, A, B, choice = _of_cleaned(found, columns, units)

    def norm(X: Any, signs: Any, A: Any) -> list[float]:
        errors = A @ B
        errors += center
        errors -= X[:, columns]
        with np.errstate(invalid="ignore"):
            errors *= signs[:, columns] == 0
        return norm_and_count(errors)[0]

    residual = math.hypot(*sum_blocks(norm, [found.X, found.signs, A], min_rows=16))
    pca = LowRank.from_factors(A, B, center=center, residual=residual, choice=choice, **fields)
    kind = like.dtype
    U = map_blocks(lambda U: U, [pca.left], out=allocate(like, pca.rank, kind))
    values, right, origin = (part.astype(kind) for part in (pca.values, pca.right, center))
    return replace(pca, left=U, values=values, right=right, origin=origin)


def _of_cleaned(
    found: Findings, columns: Any, units: Preprocessing
) -> tuple[np.ndarray, Any, np.ndarray, RankChoice]:
    """Where the screen's model is not linear, take the components of the cleaned table."""
    screen, basis, blocks = found.screen, found.B, [found.X, found.signs, found.A]
    rows = learning_sample(found.X.shape)
    X, signs, weights = (fetch(part, rows) for part in blocks)
    Z = clean_block(X, signs, weights, screen, basis)[:, columns]
    center = Z.mean(axis=0) if units.center_rule == "median" else units.center
    Z = Z - center
    scale = np.abs(Z - Z.mean(axis=0)).mean(axis=0)
    scale = np.where(scale > 1e-12 * np.abs(Z[0]), scale, np.abs(Z[0]) + (Z[0] == 0))
    Z /= scale
    # With no noise at all, what the solver left in the replaced cells would count towards the rank.
    dither = np.random.default_rng(0).uniform(-1e-5, 1e-5, Z.shape)
    choice, most = (
        choose_rank((Z + dither)[:, original_columns(X[:, columns])]),
        max(min(Z.shape) // 2, 1),
    )
    if not 0 < choice.rank <= most:
        rank = min(max(choice.rank, 1), most)
        choice = replace(choice, rank=rank, reason=f"{choice.reason} Rank {rank} was kept.")
    Vt = truncated_svd(Z, choice.rank, tol=1e-4).Vt

    def project(X: Any, signs: Any, A: Any) -> np.ndarray:
        return (clean_block(X, signs, A, screen, basis)[:, columns] - center) / scale @ Vt.T

    A = map_blocks(project, blocks, out=allocate(found.X, len(Vt)), min_rows=16)
    return center, A, Vt * scale, choice
