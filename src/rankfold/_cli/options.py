"""The options that several verbs share."""

from argparse import Action, ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from pathlib import Path
from typing import Any

# What Python, its libraries and the blocks in hand take of --memory, in bytes.
OVERHEAD = 6e8
_PICTURE_SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm"),
    *(".avi", ".mp4", ".m4v", ".mov", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv"),
}


class Setting(Action):
    """Collects a solver's keyword in `args.settings`, so that the defaults stay the library's."""

    def __call__(self, parser: Any, args: Namespace, value: Any, option: Any = None) -> None:
        args.settings = {**args.settings, self.dest: self.const if self.nargs == 0 else value}


def number_or_word(text: str) -> int | float | str:
    """Leave it to the library to say which of these a setting takes."""
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text


def kind(text: str) -> tuple[str, str]:
    column, equals, word = text.rpartition("=")
    if not equals:
        raise ArgumentTypeError(f"write COLUMN=KIND, not {text!r}")
    return column, word


def is_picture(path: Path) -> bool:
    """Whether an input is a picture, a video or a folder of frames."""
    if path.is_dir():
        from rankfold._files.source import parquet_parts

        return not parquet_parts(path)
    return path.suffix.lower() in _PICTURE_SUFFIXES


def add_output(parser: ArgumentParser, verb: str) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        default=Path(f"rankfold-{verb}"),
        metavar="DIR",
        help="the folder to write to (default: %(default)s)",
    )
    if verb != "demo":
        parser.add_argument("--json", action="store_true", help="print summary.json, for programs")
    if verb not in ("demo", "apply"):
        about = "also write result.npz: the whole result, the input's rows included"
        parser.add_argument("--save-result", action="store_true", help=about)


def add_input(parser: ArgumentParser, **details: Any) -> None:
    """The input file, and how to read it where that cannot be found out."""
    parser.add_argument("input", type=Path, help="the data; - for standard input", **details)
    add = parser.add_argument_group("reading the file (all found out unless given)").add_argument
    add("--index", metavar="COLUMN", help="the column of row labels, by name or number from 1")
    add("--no-index", dest="index", action="store_const", const=False, help="there is none")
    add("--text", action="append", default=[], metavar="COLUMN", help="set a column aside")
    about = "what a column is: number, count, ordinal, category, label, unit or time"
    add("--kinds", action="append", default=[], type=kind, metavar="COLUMN=KIND", help=about)
    about = "a further word or number that marks a gap, as in --missing=-999"
    add("--missing", action="append", default=[], metavar="WORD", help=about)
    add("--keep-totals", action="store_true", help="take rows of totals as data")
    add("--header", action=BooleanOptionalAction, help="whether a row names the columns")
    add("--sep", metavar="MARK", help=r"what stands between the cells of a text file; \t for tabs")
    add("--decimal", metavar="MARK", help="the decimal mark: . or ,")
    add("--encoding", metavar="NAME", help="for text that is not Unicode or Windows-1252")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    add("--variable", metavar="NAME", help="the matrix of a .npz, .mat or Octave file")


def add_places(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("large inputs").add_mutually_exclusive_group().add_argument
    about = (
        "the memory to stay within, by streaming a .npy file or a clip "
        "(default: what is free; for a clip, 2 or what its frames need)"
    )
    add("--memory", type=float, metavar="GB", help=about)
    add("--scheduler", metavar="ADDRESS", help="work on the Dask cluster that has this scheduler")


def add_rating_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--columns",
        type=lambda text: text.split(","),
        metavar="USER,ITEM[,RATING[,TIME]]",
        help="the columns of ratings or of a log, by name or number from 1",
    )
    parser.add_argument(
        "--by",
        choices=["choice", "rating"],
        default="choice",
        help="rank items by the chance that they are chosen and liked (the default), or by rating",
    )
    parser.add_argument(
        "--top", type=int, default=10, metavar="N", help="recommendations a user (default: 10)"
    )
    parser.add_argument("--repeats", action="store_true", help="list items that a user has had too")


def add_program(parser: ArgumentParser, noise: str) -> None:
    """The settings of principal component pursuit."""
    parser.add_argument(
        "--noise",
        action=Setting,
        type=number_or_word,
        help=f"0 for an exact split, a bound on the residual's norm, or auto (default: {noise})",
    )
    parser.add_argument("--lam", action=Setting, type=float, help="the weight of the sparse part")
    parser.add_argument("--tol", action=Setting, type=float, help="the relative duality gap")


def add_ordered(parser: ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    switch: dict[str, Any] = {"action": Setting, "nargs": 0, "dest": "ordered"}
    about = "the table is a series (default: told from the dates and the data)"
    add("--ordered", **switch, const=True, help=about)
    add("--no-ordered", **switch, const=False, help="ignore its order, as a backtest may need")


def seed(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"must be a whole number of at least 0, not {text!r}")
    return int(text)


def add_horizon(parser: ArgumentParser) -> None:
    about = "the rows that a series' forecast.csv looks ahead (default: 1)"
    parser.add_argument("--horizon", type=int, default=1, metavar="N", help=about)


def add_seed(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--seed", dest="rng", action=Setting, type=seed, metavar="N", help="(default: 0)"
    )


def add_limits(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("limits (reaching one gives exit code 3)").add_argument
    add("--max-iter", action=Setting, type=int, metavar="N")
    add("--time-limit", action=Setting, type=float, metavar="SECONDS")
