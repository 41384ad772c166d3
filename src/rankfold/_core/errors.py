"""The errors and warnings that users see."""

import sys
import warnings


class InputError(ValueError):
    """The data, a file or a setting cannot be used. The message names the cause."""


class ConvergenceWarning(UserWarning):
    """A solver stopped short of its tolerance, and returned its best answer so far."""


class DataWarning(UserWarning):
    """The answer is right, but something about the data or the settings deserves a look."""


def missing_extra(job: str, extra: str) -> InputError:
    """The error for a job whose optional libraries are not installed."""
    return InputError(
        f'{job} needs the {extra} extra. In a checkout of rankfold, run: pip install ".[{extra}]"'
    )


def warn(message: str, category: type[Warning] = DataWarning) -> None:
    """Warn, pointing at the first caller outside the package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("rankfold."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
