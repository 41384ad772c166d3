"""The stress lab.

Running this suite also redraws docs/images/uniformity.png and docs/images/phase.png.
"""

import tempfile
from pathlib import Path

import rankfold as rf
from benchmarks.measure import Row, timed_python
from benchmarks.suites.pursuit import pyrpca

IMAGES = Path(__file__).parents[2] / "docs" / "images"
# Candès, Li, Ma and Wright (2011), Figure 1: the share corrupted at the edge, by rank / n.
PUBLISHED = {0.05: 0.33, 0.1: 0.23, 0.2: 0.10}


def default_experiment():
    """The whole command in a new process, as a user meets it, once its kernels are compiled."""
    rf.stress_test(sweep={"uniformity": [1, 100]}, trials=1, jobs=1)
    with tempfile.TemporaryDirectory() as out:
        seconds = timed_python("-m", "rankfold", "stress", "--save-result", "--out", out)
        result = rf.load(Path(out, "result.npz"))
    _save(result.plot()["error"], "uniformity.png")
    auto, nuclear = (result.results.query(f"method == {name!r}") for name in ("auto", "nuclear"))
    medians = nuclear.groupby("uniformity")["mse"].median()
    yield Row(
        "`rankfold stress`, with start-up and report",
        seconds,
        f"auto: MSE at most {auto['mse_determined'].max():.0e} on determined cells; nuclear: "
        f"{medians.iloc[-1]:.0e} when uniform, {medians.iloc[0]:.0e} at the least uniformity",
    )


def candes_boundary(n=400, trials=1):
    """The convex split and `pca` on random signs, as in their Figure 1."""
    sweep = {
        "rank": [round(n * step / 20) for step in range(1, 6)],
        "corrupted": [step / 20 for step in range(1, 14)],
    }
    # They add ±1 to a product of N(0, 1/n) factors, which is ±n on a product of N(0, 1) ones.
    problem = {"task": "separate", "rows": n, "columns": n, "magnitude": n, "trials": trials}
    ranks, shares = [round(n * part) for part in PUBLISHED], list(PUBLISHED.values())
    result = rf.stress_test(**problem, sweep=sweep, methods=["exact", "pca"])
    # Past half the cells, no convex solver recovers anything.
    some = {"rank": ranks, "corrupted": sweep["corrupted"][:10]}
    peer = rf.stress_test(**problem, sweep=some, methods={"pyrpca": pyrpca})

    figure = result.plot()["phase"]
    axes = figure.axes[0]
    axes.plot(ranks, shares, "o", color="black", mec="white", ms=7, label="Candès et al. (2011)")
    axes.legend(loc="upper right", fontsize=9, framealpha=1)
    _save(figure, "phase.png")

    convex = result.results.query("method == 'exact' and corrupted <= 0.5")
    for rank, published in zip(ranks, shares, strict=True):
        ours, theirs = (runs["seconds"][runs["rank"] == rank] for runs in (convex, peer.results))
        edges = result.boundary().loc[rank]
        yield Row(
            f"Edge of recovery, n = {n}, rank {rank}, {len(ours)} solves (paper: {published:.0%})",
            ours.sum(),
            f"{edges['exact']:.1%} corrupted; `pca` {edges['pca']:.1%}",
            "pyrpca",
            theirs.sum(),
            f"{peer.boundary()['pyrpca'][rank]:.1%} corrupted",
        )


def _save(figure, name):
    IMAGES.mkdir(exist_ok=True)
    figure.savefig(IMAGES / name, dpi=160)
