"""The way from a verb to pictures and clips. It is loaded for `--help`, so it imports little."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from rankfold._core.errors import InputError

if TYPE_CHECKING:
    from rankfold._cli.output import Output
    from rankfold._core.result import Result


def add_mask(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("pictures").add_argument
    add("--mask", type=Path, metavar="PICTURE", help="white where the picture is damaged")


def run_svd(args: Namespace, out: Output) -> Result:
    from rankfold._cli import moving, still

    return (still.compress if _is_still(args.input) else moving.compress)(args, out)


def run_complete(args: Namespace, out: Output) -> Result:
    from rankfold._cli import still

    if not _is_still(args.input):
        raise InputError(f"{args.input} holds many frames, and complete repairs one picture.")
    return still.repair(args, out)


def run_rpca(args: Namespace, out: Output) -> Result:
    from rankfold._cli import moving

    if _is_still(args.input):
        raise InputError(f"{args.input} is one picture. rpca needs a video or a folder of frames.")
    return moving.separate(args, out)


def _is_still(path: Path) -> bool:
    from rankfold._files.media import images

    return not path.is_dir() and images.is_image(path) and images.count_pages(path) == 1
