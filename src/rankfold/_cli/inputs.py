"""Read a command's input, and say what was read."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rankfold._cli.output import Output
from rankfold._core.errors import InputError, warn
from rankfold._core.settings import check_choice
from rankfold._core.wording import count
from rankfold._description.description import KINDS, Description
from rankfold._files import triplets
from rankfold._files.columns import KEYS, Wishes, find_each
from rankfold._files.content import read_content
from rankfold._files.rows import Rows
from rankfold._files.source import Source
from rankfold._files.stored import Bare
from rankfold._files.tables import FileTable, file_table
from rankfold._files.text.block import Block
from rankfold._files.text.grid import Style


@dataclass(frozen=True)
class Input:
    """An opened file, not yet taken as a table or as ratings."""

    source: Source
    content: Any
    args: Namespace
    out: Output
    screened: bool = False

    @classmethod
    def open(cls, args: Namespace, out: Output) -> Input:
        source = Source.of(args.input)
        content = _read(source, args, header=args.header, sheet=args.sheet, variable=args.variable)
        if source.folder and args.out.resolve().is_relative_to(source.folder.resolve()):
            raise InputError(
                f"What is written to {args.out} would become part of the input. "
                "Choose an --out outside it."
            )
        return cls(source, content, args, out)

    def companion(self, path: Path, header: bool | None) -> Input:
        """Open a further input, which --sheet and --variable do not speak of."""
        self.out.protect(path)
        source = Source.of(path)
        return replace(self, source=source, content=_read(source, self.args, header=header))

    def for_screening(self) -> Input:
        """To a screen, a stray word among numbers is a finding, and no reason to stop."""
        return replace(self, screened=True)

    @property
    def has_header(self) -> bool | None:
        return self.style.header if isinstance(self.content, Block) else None

    @property
    def is_sparse(self) -> bool:
        return hasattr(self.content, "tocsr")

    @property
    def name(self) -> str:
        return getattr(self.content, "name", self.source.name)

    @property
    def style(self) -> Style:
        return getattr(self.content, "style", Style())

    def holds_ratings(self) -> bool:
        """A header can say so. Columns that only look like ratings must be declared."""
        if self.is_sparse or triplets.named_as_ratings(self.content):
            return True
        refuse_if_like_ratings(self.content, self.name)
        return False

    def table(
        self,
        wanted: Collection[str] = (),
        known: Mapping[str, str] | None = None,
        *,
        typed: bool = False,
    ) -> FileTable:
        """The file as a table. `typed` says that the solver will take `frame`, text and all.

        Given the columns `wanted` by a model, all others pass through. Those that it has `known`
        as text or as keys stay so, whatever they look like here.
        """
        args = self.args
        kinds: dict[Any, str] = dict.fromkeys(args.text, "label")
        for name, kind in args.kinds:
            kinds[name] = check_choice(f"The kind of column {name!r}", kind, KINDS)
        # What the model was fitted on is data, even if it is named like a label.
        kinds |= dict.fromkeys(wanted, "number") | dict(known or {})
        wishes = Wishes(
            args.index,
            kinds,
            args.missing,
            args.keep_totals,
            pass_empty=True,
            only_these=bool(wanted),
            pass_strays=self.screened,
        )
        table = file_table(self.content, self.source, wishes)
        self._describe(table, typed)
        if args.verb != "complete" and triplets.named_as_ratings(table.content):
            warn(
                "The columns are named like ratings, which only `rankfold complete` reads as such."
            )
        return table

    def table_for(
        self, description: Description, *, lenient: bool = False
    ) -> tuple[FileTable, pd.DataFrame, Callable[[Any], Any]]:
        """The table, its rows as a fitted model knows them, and the way back to the file's names.

        Columns go by name, or by position where either side has no names. Any keys and dates come
        last. If `lenient`, the file may lack some columns, and its new ones are handed on too.
        """
        fitted, modelled, more = description.columns, description.modelled, pd.DataFrame()
        unnamed = self.is_sparse or not self.style.header or self.content.names[0] == 0
        if unnamed or fitted is None or isinstance(description.names, pd.RangeIndex):
            labelled = description.width > len(modelled)
            table = self.table(typed=labelled or bool(description.texts))
            frame = table.frame
            if frame.shape[1] == description.width > len(modelled):
                frame = frame.iloc[:, modelled]
            elif not description.texts:
                frame = table.numbers
            if frame.shape[1] != len(modelled):
                raise InputError(
                    f"{self.name} has {frame.shape[1]} columns to match by position, but the "
                    f"model has {len(modelled)}."
                )
        else:
            whole, here = description, fitted.map(str).isin(triplets.column_names(self.content))
            if lenient and here.any():
                description, fitted = description.only(here), fitted[here]
            wanted, kinds = [*map(str, fitted)], {str(k): v for k, v in whole.by_name().items()}
            keys = {
                name: kinds[name] for name in kinds if kinds[name] in KEYS and name not in wanted
            }
            known = keys | dict.fromkeys(compress(wanted, description.worded), "text")
            table = self.table(wanted, known, typed=True)
            frame = table.frame.iloc[:, _order(table.frame.columns, wanted, self.name)]
            names, source = table.frame.columns, whole.order and whole.order.source
            handed = names.isin([*keys, source]) | (lenient & ~names.isin([*kinds]))
            more = table.frame.loc[:, handed & ~names.isin(wanted) & ~names.duplicated()]
        rows = frame.set_axis(range(frame.shape[1]) if fitted is None else fitted, axis=1)
        for j, levels in description.texts.items():
            # TRUE is a word in one file, and a truth value in another.
            if levels.inferred_type != "string":
                known = dict(zip(map(str, levels), levels, strict=True))
                rows.isetitem(j, rows.iloc[:, j].astype(object).replace(known))

        def back(values: pd.DataFrame) -> pd.DataFrame:
            if more.shape[1]:
                values = values.loc[:, ~values.columns.isin(more.columns)]
            return values.set_axis(frame.columns, axis=1)

        return table, pd.concat([rows, more], axis=1) if more.shape[1] else rows, back

    def _describe(self, table: FileTable, typed: bool) -> None:
        columns, header = table.columns, table.style.header
        handed, aside = table.modelled() if typed else (table.numbers, table.set_aside)
        strays = sum(map(len, columns.strays.values()))
        gaps = int(handed.isna().to_numpy().sum()) - strays
        said = [count(gaps, "gap") if gaps else "no gaps"]
        if limits := sum(len(column.strays) for column in columns.limits.values()):
            said.append(f"{limits:,} cells given as limits")
        said.append(f"columns {_listed(handed.columns)}" if header else "no header")
        if places := columns.label_places:
            name = repr(table.label_name) if header and table.label_name else places[0] + 1
            said.append(f"row labels from column {name}")
        if aside:
            said.append(f"set aside {_listed(aside)}")
        if self.is_sparse:
            said.append("cells that are not listed are 0")
        if isinstance(self.content, Block) and self.content.grid.encoding == "cp1252":
            said.append("text in Windows-1252 (if names look wrong, give --encoding)")
        self._say(
            f"a table of {len(handed):,} rows and {count(handed.shape[1], 'column')}: "
            + "; ".join(said),
            {"kind": "table", "shape": handed.shape, "gaps": gaps, "header": header}
            | {"row_labels": table.label_name, "set_aside": aside},
        )

    def sparse(self, unlisted: str) -> Any:
        (m, n), count = self.content.shape, self.content.nnz
        self._say(
            f"a sparse {m:,} × {n:,} matrix of {count:,} cells; the others are {unlisted}",
            {"kind": "sparse", "shape": (m, n), "cells": count},
        )
        return self.content

    def ratings(self, values_are: str | None = None) -> Any:
        from rankfold._files.ratings import as_ratings
        from rankfold._ratings.ratings import Ratings

        if self.is_sparse:
            return Ratings.from_sparse(self.sparse("missing"), values_are)
        places = triplets.find_places(self.content, self.name, self.args.columns)
        ratings = as_ratings(self.content, places, self.args.columns is not None, values_are)
        roles = [role for role in places if role != "time" or ratings.timed]
        used = [self.content.name_of(places[role]) for role in roles]
        self._say(
            f"{repr(ratings).partition(' ')[2]}: {', '.join(roles[:-1])} and {roles[-1]} "
            f"from the columns {_listed(used)}",
            {"kind": "ratings", "shape": ratings.shape, "ratings": len(ratings), "columns": used},
        )
        return ratings

    def _say(self, what: str, facts: dict[str, Any]) -> None:
        self.out.say(f"Read {self.name} as {what}.")
        self.out.facts.setdefault("input", {"file": self.name, **facts})


def _read(source: Source, args: Namespace, **own: Any) -> Any:
    shared = "sep", "decimal", "encoding", "missing", "keep_totals"
    return read_content(source, **{name: getattr(args, name) for name in shared}, **own)


def refuse_if_like_ratings(content: Any, name: str) -> None:
    """`content` is a file's rows, or an array."""
    if triplets.shaped_as_ratings(content if isinstance(content, Rows) else Bare.of(content, name)):
        raise InputError(
            f"{name} could hold ratings or a log of users and items, or be a narrow table. "
            "Say which: --ratings or --table."
        )


def _order(names: pd.Index, wanted: list[str], file: str) -> list[int]:
    """Where each wanted column is. Those of one name are taken in their order."""
    found = [*map(str, names)]
    try:
        places = find_each(found, wanted)
    except KeyError as absent:
        raise InputError(
            f"{file} has no column named {absent.args[0][0]!r}, which the model needs. "
            "Add it, with empty cells if its values are unknown."
        ) from None
    if spare := sorted({*np.delete(found, places).tolist()} & {*wanted}):
        raise InputError(f"{file} has more columns named {spare[0]!r} than the model has.")
    return places


def _listed(names: Any) -> str:
    if len(names) > 5:
        return f"{names[0]!r}, {names[1]!r} ... {names[-1]!r}"
    return ", ".join(map(repr, names))
