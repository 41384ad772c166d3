"""A report's first screens hold the answer, agree with the result, and cut nothing in silence."""

import html
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import rankfold as rf
from rankfold._cli import main
from rankfold._core.convergence import Convergence
from rankfold._core.labels import Labels
from rankfold._report import charts, matrices


def table_of(page, title):
    """The rows of the table under a heading."""
    body = page.split(f"{title}</h2>")[1].split("<tbody>")[1].split("</tbody>")[0]
    rows = body.split("<tr>")[1:]
    return [[html.unescape(cell) for cell in re.findall("<td.*?>(.*?)</td>", row)] for row in rows]


def amount(text):
    return float(text.replace(",", ""))


def page_of(result, folder):
    result.report(folder / "page.html")
    return (folder / "page.html").read_text("utf-8")


@pytest.fixture(scope="module")
def sales():
    rng = np.random.default_rng(0)
    size = rng.normal(size=(120, 1)) + 0.2 * rng.normal(size=(120, 4))
    names = ["revenue before tax, in euros", "margin", "visits", "staff cost"]
    frame = pd.DataFrame((size + 10) * [2.4e5, 0.01, 30, 900], columns=names)
    return frame.set_axis(pd.date_range("2021-03-01", periods=120, name="day"))


@pytest.fixture(scope="module")
def gappy(sales):
    return sales.mask(rf.lab.uniform_mask(sales.shape, 0.15))


@pytest.fixture(scope="module")
def filled(gappy):
    return rf.complete(gappy)


def test_each_column_has_its_gaps_and_its_error_in_its_own_units(gappy, filled, tmp_path):
    page, tested = page_of(filled, tmp_path), filled.validation.by_column
    assert "<h1>120 rows of revenue before tax, in euros, margin" in page
    rows = table_of(page, "by column")
    assert len(rows) == 4
    for name, _, gaps, error, baseline, _ in rows:
        assert int(gaps.split()[0]) == gappy[name].isna().sum()
        expected = tested.loc[name, ["error", "baseline_error"]].tolist()
        assert [amount(error), amount(baseline)] == pytest.approx(expected, rel=0.01)


def test_the_fills_on_the_page_are_those_of_the_gap_table(filled, tmp_path):
    page, gaps = page_of(filled, tmp_path), filled.gap_table().set_index(["row", "column"])
    rows = table_of(page, "The fills")
    assert len({row[1] for row in rows}) == 4
    for day, name, fill, reach in rows:
        value, low, high = gaps.loc[(pd.Timestamp(day), name), ["value", "low", "high"]]
        shown = [amount(text) for text in (fill, *reach.split(" to "))]
        assert shown == pytest.approx([value, low, high], abs=(high - low) / 19)
    assert f"Showing {len(rows)} of {len(gaps)} gaps" in page
    assert "gap_table()" in page
    assert not re.search(r"\de\+\d", page.split("<main>")[1].split("<img")[0])


def test_a_series_is_drawn_with_its_band_over_its_dates(gappy, filled):
    axes, name = filled.plot()["series"].axes[0], gappy.isna().sum().idxmax()
    lines = {line.get_label(): line.get_ydata() for line in axes.lines}
    np.testing.assert_array_equal(lines["known"], gappy[name])
    gaps = gappy[name].isna()
    np.testing.assert_allclose(lines["filled"][gaps], filled.filled[name][gaps])
    band = np.vstack([path.vertices for path in axes.collections[0].get_paths()])
    high = filled.interval(gappy.index[gaps], [name])[1]
    assert np.isin(high, band[:, 1]).all()
    assert axes.get_xticklabels()[0].get_text() == "2021-03-01"


def test_heat_maps_name_columns_whole_and_scale_unlike_ones(sales):
    shading = matrices.Shading.of(sales.to_numpy())
    labels = Labels(sales.index, sales.columns)
    axes = matrices.matrix_chart("Data", sales.to_numpy(), labels, shading)
    assert [name.get_text() for name in axes.get_xticklabels()] == list(sales.columns)
    spreads = axes.images[0].get_array().std(axis=0)
    assert spreads.max() < 2 * spreads.min()
    drawn = axes.figure.get_tightbbox()
    assert min(drawn.x0, drawn.y0) >= 0


def test_an_axis_writes_millions_plainly():
    axes = charts.chart("", "", "")
    axes.plot([0, 1], [2e6, 3e6])
    assert {"2M", "2.2M", "3M"} <= {tick.get_text() for tick in axes.get_yticklabels()}


def test_a_run_that_converged_by_another_rule_is_not_drawn_against_its_tolerance():
    run = Convergence(iterations=2, history=np.array([[1, 1], [2, 0.1]]), measure="change")
    for tolerance, lines in (1e-3, 1), (0.5, 2):
        (picture,) = charts.convergence_picture(replace(run, tolerance=tolerance))
        assert "It converged" in picture.caption
        assert "above" not in picture.caption
        assert len(picture.figure.axes[0].lines) == lines


def test_sample_recommendations_are_the_models_own(tmp_path):
    rng = np.random.default_rng(0)
    users = np.repeat(np.arange(1000, 1060), 6)
    items = [f"film {i}" for user in range(60) for i in user % 2 * 12 + rng.choice(12, 6, False)]
    fit = rf.complete(rf.Ratings(users, items))
    page = page_of(fit, tmp_path)
    for user, _, _, recommended in table_of(page, "Sample recommendations"):
        assert recommended.split(" · ") == list(fit.recommend(int(user), 5))
    recall = table_of(page, "Against popularity")[0]
    assert recall[1:] == [f"{fit.validation.recall:.1%}", f"{fit.validation.baseline_recall:.1%}"]


def test_cells_come_before_events_and_a_shortened_list_links_to_its_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = rf.lab.low_rank_matrix((200, 12), 2, factors="normal", noise=0.05)
    X[np.arange(20) * 7, np.arange(20) % 12] += 9
    X[190] = 40 * X[191]
    pd.DataFrame(X, columns=list("abcdefghijkl")).to_csv("desk.csv", index=False)
    assert main(["rpca", "desk.csv", "--out", "o"]) == 0
    page, flagged = (tmp_path / "o/report.html").read_text("utf-8"), pd.read_csv("o/outliers.csv")
    assert "<h1>desk.csv</h1>" in page
    assert page.index("Cells to check") < page.index("Events, which were left alone")
    assert table_of(page, "left alone")[0][0] == "192", "its line, under the header"
    assert re.search(rf'Showing 15 of {len(flagged)} cells.*\s.*href="./outliers.csv"', page)
    for name in re.findall('href="./(.*?)"', page):
        assert (tmp_path / "o" / name).exists()
    assert main(["apply", "o/model.npz", "desk.csv", "--out", "n"]) == 0
    page = (tmp_path / "n/report.html").read_text("utf-8")
    assert re.search('class="headline">Flagged .* 200 new rows', page)
    assert table_of(page, "Outliers")[0][0] == str(pd.read_csv("n/outliers.csv")["line"][0])


def test_a_picture_stands_beside_its_rebuilt_self(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "wall.png")
    assert main(["svd", str(tmp_path / "wall.png"), "--rank=2", "--out", str(tmp_path / "o")]) == 0
    answer = (tmp_path / "o/report.html").read_text("utf-8").split("<details>")[0]
    # They have no class of a chart, which a dark page would invert.
    assert re.findall(r'<img src="[^"]*" (.*)>', answer) == ['alt="original"', 'alt="rebuilt"']
    assert "PSNR" in answer


def test_a_model_without_its_rows_says_what_its_page_lacks(filled, tmp_path):
    filled.save(tmp_path / "model.npz", data=False)
    page = page_of(rf.load(tmp_path / "model.npz"), tmp_path)
    assert len(table_of(page, "by column")) == 4
    assert "saved without its data" in page
    assert "2021-" not in page


def test_a_stress_test_says_where_each_method_breaks():
    def brittle(X):
        return rf.complete(X, 1).filled if np.isnan(X).mean() < 0.25 else np.nan_to_num(X)

    lab = {"rows": 20, "columns": 20, "rank": 1, "mask": "uniform", "trials": 1, "jobs": 1}
    result = rf.stress_test(methods=[brittle, "mean"], sweep={"missing": [0.1, 0.3, 0.4]}, **lab)
    text = " ".join(result.describe())
    assert "brittle breaks at 30% missing and above" in text
    assert "mean is nowhere exact" in text


def test_the_covariance_model_names_empty_rows_and_no_rank(gappy):
    table = gappy.copy()
    table.iloc[2] = np.nan
    text = " ".join(rf.complete(table, method="covariance").describe())
    assert "Nothing is known of 1 row, filled with typical values: 2021-03-03." in text
    assert "rank" not in text
