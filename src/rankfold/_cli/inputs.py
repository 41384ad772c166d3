"""Read a command's input, and say what was read."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rankfold._cli.output import Output
from rankfold._core.errors import InputError, warn
from rankfold._files import triplets
from rankfold._files.content import read_content
from rankfold._files.source import Source
from rankfold._files.tables import ID_NAME, Table, as_table
from rankfold._files.text.block import Block
from rankfold._files.text.grid import Style


@dataclass(frozen=True)
class Input:
    """An opened file, not yet taken as a table or as ratings."""

    source: Source
    content: Any
    args: Namespace
    out: Output

    @classmethod
    def open(cls, args: Namespace, out: Output) -> Input:
        source = Source.of(args.input)
        names = ("header", "decimal", "encoding", "sheet", "variable")
        content = read_content(source, **{name: getattr(args, name) for name in names})
        return cls(source, content, args, out)

    def companion(self, path: Path, header: bool | None) -> Input:
        """Open a further input, which --sheet and --variable do not speak of."""
        self.out.protect(path)
        source, args = Source.of(path), self.args
        content = read_content(source, header=header, decimal=args.decimal, encoding=args.encoding)
        return replace(self, source=source, content=content)

    @property
    def has_header(self) -> bool | None:
        return self.style.header if isinstance(self.content, Block) else None

    @property
    def is_sparse(self) -> bool:
        return hasattr(self.content, "tocsr")

    @property
    def name(self) -> str:
        return self.content.grid.name if isinstance(self.content, Block) else self.source.name

    @property
    def style(self) -> Style:
        return self.content.style if isinstance(self.content, Block) else Style()

    def holds_ratings(self) -> bool:
        """A header can say so. Columns that only look like ratings must be declared."""
        if self.is_sparse or triplets.named_as_ratings(self.content):
            return True
        refuse_if_like_ratings(self.content, self.name)
        return False

    def table(self, wanted: Collection[str] | None = None) -> Table:
        """The file as a table; of the columns `wanted` alone, if they are given."""
        index, text = self.args.index, list(self.args.text)
        if wanted is not None:
            names = triplets.column_names(self.content)
            text += [place for place, name in enumerate(names, 1) if name not in wanted]
            # What the model was fitted on is a measurement, even if it is named like a label.
            if index is None and (names[0] in wanted or any(map(ID_NAME.fullmatch, wanted))):
                index = False
        table = as_table(self.content, self.source, index=index, text=text)
        numbers, gaps = table.numbers, int(np.isnan(table.numbers.to_numpy()).sum())
        label = None if table.label_place is None else table.others[table.label_place].name
        said = [f"{gaps:,} gap{'s' * (gaps != 1)}" if gaps else "no gaps"]
        said.append(f"columns {_listed(numbers.columns)}" if table.style.header else "no header")
        if table.label_place is not None:
            named = table.style.header and label != ""
            said.append(f"row labels from column {repr(label) if named else table.label_place + 1}")
        if table.set_aside:
            said.append(f"set aside {_listed(table.set_aside)}")
        if self.is_sparse:
            said.append("cells that are not listed are 0")
        self._say(
            f"a table of {len(numbers):,} rows and {numbers.shape[1]:,} columns: {'; '.join(said)}",
            {"kind": "table", "shape": numbers.shape, "gaps": gaps, "header": table.style.header}
            | {"row_labels": label, "set_aside": table.set_aside},
        )
        if self.args.verb != "complete" and triplets.named_as_ratings(numbers):
            warn(
                "The columns are named like ratings, which only `rankfold complete` reads as such."
            )
        return table

    def sparse(self, unlisted: str) -> Any:
        (m, n), count = self.content.shape, self.content.nnz
        self._say(
            f"a sparse {m:,} × {n:,} matrix of {count:,} cells; the others are {unlisted}",
            {"kind": "sparse", "shape": (m, n), "cells": count},
        )
        return self.content

    def ratings(self) -> Any:
        from rankfold._files.ratings import as_ratings
        from rankfold._ratings.ratings import Ratings

        if self.is_sparse:
            return Ratings.from_sparse(self.sparse("missing"))
        places = triplets.find_places(self.content, self.name, self.args.columns)
        ratings, names = as_ratings(self.content, places), triplets.column_names(self.content)
        used = [names[place] if isinstance(names[place], str) else place + 1 for place in places]
        self._say(
            f"{len(ratings):,} ratings by {ratings.shape[0]:,} users of {ratings.shape[1]:,} "
            f"items: user, item and rating from the columns {_listed(used)}",
            {"kind": "ratings", "shape": ratings.shape, "ratings": len(ratings), "columns": used},
        )
        return ratings

    def _say(self, what: str, facts: dict[str, Any]) -> None:
        self.out.say(f"Read {self.name} as {what}.")
        self.out.facts.setdefault("input", {"file": self.name, **facts})


def refuse_if_like_ratings(content: Any, name: str) -> None:
    if triplets.shaped_as_ratings(content):
        raise InputError(
            f"{name} could hold user, item, rating rows, or be a narrow table. "
            "Say which: --ratings or --table."
        )


def _listed(names: Any) -> str:
    if len(names) > 5:
        return f"{names[0]!r}, {names[1]!r} ... {names[-1]!r}"
    return ", ".join(map(repr, names))
