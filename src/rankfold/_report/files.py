"""What each of the command's files holds, by its name without a suffix or a number."""

_CONTENTS = {
    "summary": "The sentences and figures of this page, and the settings, for a program to read.",
    "model": "The fitted model without your rows. rankfold apply uses it on new rows.",
    "result": "The model with your rows. In Python, rankfold.load opens it.",
    "filled": "Your data with its gaps filled, and all else as it came.",
    "gaps": "A line for each gap: its fill, and how far to trust that.",
    "accuracy": "Each column's error on hidden cells, with the model and without it.",
    "draw": "Your table with random likely values in its gaps. Analyse each draw, then pool them.",
    "recommendations": "Each user's best items, in order, with their scores.",
    "predictions": "A prediction for each pair of user and item that you gave.",
    "cleaned": "Your table with flagged numbers replaced and gaps filled, and all else as it came.",
    "outliers": "A line for each flagged cell, worst first, with what was expected there.",
    "events": "The rows and columns that are unusual as a whole.",
    "stale": "The runs of frozen values.",
    "shifts": "The groups of cells that moved together, and the jumps that lasted.",
    "low_rank": "Your data as rebuilt from its shared patterns alone.",
    "sparse": "What the shared patterns leave over in odd cells, and 0 elsewhere. Not the flags.",
    "scores": "How much of each component each row has.",
    "components": "Each column's weight in each component.",
    "singular_values": "Each component's strength, and its share of the data.",
    "factors": "The components themselves, from which the pixels can be rebuilt.",
    "covariance": "The covariance of each pair of columns.",
    "forecast": "The covariance that is expected of the rows to come.",
    "location": "The centre of each column.",
    "distances": "Every row's distance from the bulk of the data.",
    "blamed_cells": "For the 1,000 farthest rows, the cells most at odds with the rest of each.",
    "bad_cells": "The lone cells that were left out of their rows.",
    "dual": "The matrix that proves the lower bound, for anyone who wants to check it.",
    "background": "What stands still in each frame.",
    "foreground": "What moves in each frame.",
    "mask": "White where something moves, and black elsewhere.",
    "results": "A line for each method in each trial, with its error.",
}
# Names that mean something else beside these results.
_OWN = {
    ("Certificate", "model"): "The check's figures, without your rows. rankfold.load opens it.",
    ("StressResult", "model"): "The test's settings and scores. rankfold.load opens it.",
    ("RobustCovariance", "outliers"): "The flagged rows, farthest first, without their cells.",
    ("Decomposition", "scores"): "For each cell, how many times the usual noise it is off by.",
}


def contents(result: str, name: str) -> str:
    """
    >>> contents("Completion", "draw_12.xlsx") == _CONTENTS["draw"]
    True
    """
    stem = name.partition(".")[0].rstrip("_0123456789")
    return _OWN.get(
        (result, stem), _CONTENTS.get(stem, "One of this page's figures." * name.endswith(".png"))
    )
